// Text from a query or an answer only ever goes into textContent or onto a canvas.

import * as draw from "./draw.js";

const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
// A watch that has said nothing for this long is not drawn.
const WATCH_MS = 1000;
// A little under the runtime's limit.
const LONGEST_TALK_MS = 29000;

const camera = Number(new URLSearchParams(location.search).get("camera")) || 0;
const base = `cameras/${camera}`;
// One for each tab, so that "it" means what this page was last shown.
const conversation = (sessionStorage.conversation ??= `page ${crypto.getRandomValues(new Uint32Array(2)).join("-")}`);
const plots = {
  motion: { canvas: $("motion-plot"), title: "Capture to motion", slots: 300, values: [] },
  answer: { canvas: $("query-plot"), title: "Query to answer", slots: 30, values: [] },
};
const watches = new Map();
let newest = null;
let asking = 0;
let shown = 0;

function element(tag, properties = {}, style = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.style, style);
  return made;
}

function timeline(answer) {
  const lanes = answer.objects.map((object) => ({
    title: `${object.label}, score ${object.score.toFixed(2)}${object.gone ? ", gone" : ""}`,
    spans: [object, ...object.other_appearances],
    best: object.best.t,
  }));
  if (answer.segment) lanes.push({ title: "Looked at", spans: [{ start: answer.segment[0], end: answer.segment[1] }] });
  if (answer.events.length) lanes.push({ title: "Movements", spans: answer.events });
  const spans = lanes.flatMap((lane) => lane.spans);
  if (!spans.length) return [];
  const end = Math.max(newest?.t ?? 0, ...spans.map((span) => span.end));
  const first = Math.min(...spans.map((span) => span.start));
  const start = Math.max(0, first - 0.1 * (end - first));
  const share = (seconds) => `${(99 * seconds) / Math.max(end - start, 1e-3)}%`;
  const rows = lanes.flatMap(({ title, spans, best }) => {
    const lane = element("div", { className: "lane" });
    for (const span of spans) {
      lane.append(element("div", {}, { left: share(span.start - start), width: share(span.end - span.start) }));
    }
    if (best !== undefined) lane.append(element("div", { className: "best" }, { left: share(best - start) }));
    return [element("p", { textContent: title }), lane];
  });
  const scale = element("div", { className: "scale" });
  scale.append(...[start, end].map((t) => element("span", { textContent: `${t.toFixed(1)} s` })));
  return [...rows, scale];
}

async function show(answer) {
  const turn = ++shown;
  $("answer").hidden = false;
  $("best").hidden = true;
  $("query").textContent = answer.query;
  $("reply").textContent = answer.text;
  $("warnings").replaceChildren(...answer.warnings.map((textContent) => element("li", { textContent })));
  $("timeline").replaceChildren(...timeline(answer));
  const step = ({ module, text, result, depth }) =>
    element("li", { textContent: `${module}${text ? ` “${text}”` : ""}: ${result}` }, { marginLeft: `${depth}em` });
  $("plan").replaceChildren(...(answer.plan.steps ?? []).map(step));

  const best = answer.pictures?.find((one) => one.t === answer.objects[0]?.best.t) ?? answer.pictures?.[0];
  if (!best) return;
  const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(best.jpeg), (byte) => byte.charCodeAt(0))]));
  if (turn !== shown) return;
  $("best").hidden = false;
  const pen = draw.picture($("best"), bitmap);
  for (const object of answer.objects.filter((one) => one.best.t === best.t)) {
    draw.box(pen, object.best.box, draw.FOUND, object.label);
  }
}

async function ask(route, body) {
  $("notice").textContent = "Thinking…";
  asking += 1;
  try {
    const response = await fetch(`${base}/${route}`, { method: "POST", body, headers: { "egosense-conversation": conversation } });
    if (!response.headers.get("content-type")?.includes("json")) throw new Error(await response.text());
    await show(await response.json());
    $("notice").textContent = "";
  } catch (error) {
    $("notice").textContent = `No answer came: ${error.message}`;
  } finally {
    asking -= 1;
  }
}

function state(text, isFault) {
  $("status").textContent = text;
  $("status").classList.toggle("fault", isFault);
}

const take = {
  motion(motion) {
    newest = motion;
    $("motion").textContent = `${motion.t.toFixed(1)} s · camera ${motion.camera.direction} · object ${motion.object.direction}`;
  },
  watch: (watch) => watches.set(watch.watch, { ...watch, at: performance.now() }),
  // Our own answers also come with their pictures, and those are shown.
  answer: (answer) => asking || answer.id === "page" || answer.transcript === $("query").textContent || show(answer),
  status({ source, state: doing, fault, memory_fault, backend_fault, ros_fault, ready, keyframes, dropped }) {
    const counts = ready ? `${keyframes} keyframes · ${dropped} frames dropped` : "loading the models";
    const trouble = fault ?? memory_fault ?? backend_fault ?? ros_fault;
    state(trouble ?? `${source} · ${doing} · ${counts}`, Boolean(trouble));
    for (const { canvas, title, slots, values } of Object.values(plots)) {
      canvas.previousElementSibling.textContent = `${title}: ${draw.plot(canvas, values, slots)}`;
    }
  },
};

function listen() {
  const messages = new EventSource(`${base}/messages`);
  messages.onerror = () => state("The runtime does not answer. Reconnecting…", true);
  messages.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    const plot = plots[message.type];
    if (plot) plot.values = [...plot.values, message.latency_ms].slice(-plot.slots);
    take[message.type]?.(message);
  };
}

async function play() {
  for (;;) {
    try {
      // This waits while the tab is hidden, so that the robot encodes nothing for it.
      await new Promise(requestAnimationFrame);
      const response = await fetch(`${base}/picture`);
      if (response.status === 204) continue;
      const bitmap = await createImageBitmap(await response.blob());
      const pen = draw.picture($("video"), bitmap);
      bitmap.close();
      if (newest) draw.motion(pen, newest);
      for (const [number, watch] of watches) {
        if (watch.ended || performance.now() - watch.at > WATCH_MS) watches.delete(number);
        else if (watch.box) draw.box(pen, watch.box, draw.FOUND);
      }
      $("video").dataset.frames = Number($("video").dataset.frames ?? 0) + 1;
    } catch {
      await pause(1000);
    }
  }
}

// Settles when the button is let go. It is null while the button is up.
let release = null;

async function talk() {
  if (release) return;
  const released = new Promise((resolve) => (release = resolve));
  let microphone;
  try {
    if (!navigator.mediaDevices) throw new Error("browsers allow it only on localhost or over HTTPS");
    microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
    const recorder = new MediaRecorder(microphone);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
    recorder.start();
    $("talk").setAttribute("aria-pressed", true);
    $("notice").textContent = "Listening…";
    await Promise.race([released, pause(LONGEST_TALK_MS)]);
    recorder.stop();
    const sound = await recorded;
    if (sound.size) ask("voice", sound);
    else $("notice").textContent = "Hold the button while you speak.";
  } catch (error) {
    $("notice").textContent = `The microphone cannot be used: ${error.message}`;
  } finally {
    microphone?.getTracks().forEach((track) => track.stop());
    $("talk").setAttribute("aria-pressed", false);
    release = null;
  }
}

$("ask").onsubmit = (event) => {
  event.preventDefault();
  ask("query", JSON.stringify({ text: $("text").value, id: "page", conversation }));
};
$("talk").onpointerdown = ({ pointerId }) => {
  // The text above the button wraps as it changes, which can move the button from under a finger.
  $("talk").setPointerCapture(pointerId);
  talk();
};
$("talk").onkeydown = ({ key, repeat }) => void (!repeat && [" ", "Enter"].includes(key) && talk());
for (const name of ["pointerup", "pointercancel", "keyup", "blur"]) {
  $("talk").addEventListener(name, () => release?.());
}
$("talk").oncontextmenu = (event) => event.preventDefault();
$("camera").onchange = () => (location.search = `camera=${$("camera").value}`);

listen();
play();
const names = await (await fetch("cameras")).json();
$("camera").append(...names.map((name, index) => new Option(name, index, false, index === camera)));
$("camera").hidden = names.length < 2;
document.title = `${names[camera]} · egosense`;
