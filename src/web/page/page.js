// The entry point. It passes the runtime's updates to each part of the page, and shows the runtime's status.

import * as api from "./api.js";
import { refreshAges } from "./cards.js";
import * as conversation from "./conversation.js";
import { $, duration, element, notify, plural, reconcile, setText } from "./dom.js";
import * as draw from "./draw.js";
import * as form from "./form.js";
import * as memory from "./memory.js";
import * as standing from "./standing.js";
import * as video from "./video.js";

// A runtime sends an update at least three times a second. After this long with none, it counts as disconnected.
const DISCONNECT_MS = 3000;
const TICK_MS = 500;
// The number of bars in each plot.
const PLOT_BARS = { motion: 300, query: 30 };

// The last update, when it came, and why the last request failed if it did.
let latest = null;
let receivedAt = performance.now();
let failure = null;

function statusLine({ status, fps }) {
  const { source, state, ready, keyframes, pending, pending_s: behind, dropped } = status;
  const lag = pending ? `${duration(behind)} behind (${pending} waiting)` : "up to date";
  const memoryStatus = ready ? `${plural(keyframes, "keyframe")}, memory ${lag}` : "loading the models";
  return `${state} · ${fps.toFixed(0)} frames/s, ${dropped} dropped · ${memoryStatus} · ${source}`;
}

function plot(name, title, values) {
  const canvas = $(`${name}-plot`);
  setText(canvas.previousElementSibling, `${title}: ${draw.plot(canvas, values.slice(-PLOT_BARS[name]), PLOT_BARS[name])}`);
}

// Redraws whatever changes with time alone, or would change too fast to read if it were redrawn at each update.
function tick() {
  const silence = performance.now() - receivedAt;
  const isConnected = !failure && silence < DISCONNECT_MS;
  const lost = `the runtime does not answer${failure ? ` (${failure})` : ""}. Reconnecting…`;
  reconcile($("faults"), isConnected ? (latest?.faults ?? []) : [lost], String, (fault) => element("li", {}, `Fault: ${fault}`));
  if (!isConnected) setText($("status"), `No answer for ${duration(silence / 1e3)}`, true);
  else setText($("status"), latest ? statusLine(latest) : "Connecting…", latest?.faults.length > 0);
  const isCurrent = video.refresh(isConnected);
  refreshAges();
  if (!latest) return;
  standing.update(latest, isCurrent);
  plot("motion", "Capture to motion", latest.latencies);
  plot("query", "Query to answer", conversation.latencies());
}

function chooseCamera(index) {
  api.selectCamera(index);
  $("camera").value = index;
  document.title = `${$("camera").selectedOptions[0].text} · egosense`;
}

// The URL names the camera, so that a reload keeps it.
function cameras(names) {
  if (names.join() !== [...$("camera").options].map((option) => option.text).join()) {
    $("camera").replaceChildren(...names.map((name, index) => new Option(name, index)));
  }
  $("camera").hidden = names.length < 2;
  const wanted = new URLSearchParams(location.search).get("camera") ?? "0";
  const index = names.findIndex((name, index) => wanted === String(index) || wanted === name);
  if (index < 0) {
    notify(`There is no camera ${wanted}. This is ${names[0]}.`, true);
    history.replaceState(null, "", location.pathname);
  }
  chooseCamera(Math.max(index, 0));
}

function reset({ isRestart }) {
  latest = null;
  video.clear();
  conversation.clear();
  standing.clear();
  memory.restart();
  if (isRestart) notify("The runtime was started again, with a new conversation.");
}

async function update(message) {
  const isFirst = !latest || failure;
  latest = message;
  receivedAt = performance.now();
  failure = null;
  if (message.turns.some((turn) => "erased" in turn)) memory.restart();
  form.update(message);
  conversation.update(message);
  await video.update(message);
  if (isFirst) tick();
}

$("camera").onchange = () => {
  history.replaceState(null, "", `?camera=${$("camera").value}`);
  chooseCamera(Number($("camera").value));
  notify("");
  reset({ isRestart: false });
};
setInterval(tick, TICK_MS);
api.pollUpdates({ cameras, reset, update, failure: (error) => (failure = error.message) });
