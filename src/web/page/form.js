// Asking: by text, by an example, or by holding the talk button.

import { $, element, notify, pause, reconcile, sentence } from "./dom.js";
import * as link from "./link.js";

// No word is said in less than the first. The second is a little under the runtime's limit.
const SHORTEST_TALK_MS = 400;
const LONGEST_TALK_MS = 29000;
const EXAMPLES = {
  demo: ["Find something to kick around", "Where is the clock?", "Which way did the ball go?", "Tell me when you see a ball"],
  other: ["What do you see?", "Which way is the camera moving?", "Tell me when you see a person"],
};

let mostCharacters = Infinity;

// Says whether the runtime took it.
async function send(route, body) {
  notify("");
  try {
    await link.post(route, body);
    return true;
  } catch (error) {
    notify(`Not sent. ${sentence(error.message)}`, true);
    return false;
  }
}

const ask = (text) => send("query", JSON.stringify({ text }));

// Says so if the text is too long.
function checkLength() {
  const length = [...$("text").value].length;
  const fits = length <= mostCharacters;
  $("text").setAttribute("aria-invalid", !fits);
  notify(fits ? "" : `${length} characters; the limit is ${mostCharacters}.`, !fits);
  return fits;
}

export function update({ status, most_characters: most }) {
  mostCharacters = most;
  const example = (text) => element("button", { type: "button", onclick: () => ask(text) }, text);
  reconcile($("examples"), status.source === "demo:" ? EXAMPLES.demo : EXAMPLES.other, String, example);
}

// Ends the recording. It is null while the button is up.
let release = null;

// Gives what was said until `released`, or null if that was too short to hold a word.
async function record(microphone, released) {
  const recorder = new MediaRecorder(microphone);
  const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
  const start = performance.now();
  recorder.start();
  $("talk").setAttribute("aria-pressed", true);
  notify("Listening…");
  await Promise.race([released, pause(LONGEST_TALK_MS)]);
  const isLongEnough = performance.now() - start >= SHORTEST_TALK_MS;
  recorder.stop();
  const sound = await recorded;
  return isLongEnough && sound.size ? sound : null;
}

async function talk() {
  if (release) return;
  const released = new Promise((resolve) => (release = resolve));
  let microphone;
  try {
    if (!navigator.mediaDevices) throw new Error("browsers allow it only on localhost or over HTTPS");
    microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
    const sound = await record(microphone, released);
    if (sound) send("voice", sound);
    else notify("Hold the button while you speak.");
  } catch (error) {
    notify(`The microphone cannot be used: ${error.message}`, true);
  } finally {
    microphone?.getTracks().forEach((track) => track.stop());
    $("talk").setAttribute("aria-pressed", false);
    release = null;
  }
}

$("text").oninput = checkLength;
$("ask").onsubmit = async (event) => {
  event.preventDefault();
  const text = $("text").value;
  if (!checkLength()) return;
  $("text").value = "";
  if (!(await ask(text))) $("text").value ||= text;
};
$("talk").onpointerdown = ({ pointerId }) => {
  $("talk").setPointerCapture(pointerId);
  talk();
};
$("talk").onkeydown = ({ key, repeat }) => void (!repeat && [" ", "Enter"].includes(key) && talk());
for (const name of ["pointerup", "pointercancel", "keyup", "blur"]) {
  $("talk").addEventListener(name, () => release?.());
}
$("talk").oncontextmenu = (event) => event.preventDefault();
