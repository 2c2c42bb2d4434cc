// The query form: typed text, example buttons and push-to-talk.

import * as api from "./api.js";
import { $, element, notify, reconcile, sentence, sleep } from "./dom.js";

// A recording below the minimum cannot hold a word. The maximum is a little under the runtime's limit.
const MIN_RECORDING_MS = 400;
const MAX_RECORDING_MS = 29000;
const EXAMPLES = {
  demo: ["Find something to kick around", "Where is the clock?", "Which way did the ball go?", "Tell me when you see a ball"],
  other: ["What do you see?", "Which way is the camera moving?", "Tell me when you see a person"],
};

let maxCharacters = Infinity;

// Returns whether the runtime accepted the request.
async function send(route, body) {
  notify("");
  try {
    await api.post(route, body);
    return true;
  } catch (error) {
    notify(`Not sent. ${sentence(error.message)}`, true);
    return false;
  }
}

const ask = (text) => send("query", JSON.stringify({ text }));

// Returns whether the text fits, and shows a notice if it does not.
function checkLength() {
  const length = [...$("text").value].length;
  const fits = length <= maxCharacters;
  $("text").setAttribute("aria-invalid", !fits);
  notify(fits ? "" : `${length} characters; the limit is ${maxCharacters}.`, !fits);
  return fits;
}

export function update({ status, most_characters: limit }) {
  maxCharacters = limit;
  const example = (text) => element("button", { type: "button", onclick: () => ask(text) }, text);
  reconcile($("examples"), status.source === "demo:" ? EXAMPLES.demo : EXAMPLES.other, String, example);
}

// The function that ends the recording, or null while the button is up.
let release = null;

// Records until `released` resolves. Returns the audio, or null if it is too short to hold a word.
async function record(microphone, released) {
  const recorder = new MediaRecorder(microphone);
  const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
  const start = performance.now();
  recorder.start();
  $("talk").setAttribute("aria-pressed", true);
  notify("Listening…");
  await Promise.race([released, sleep(MAX_RECORDING_MS)]);
  const isLongEnough = performance.now() - start >= MIN_RECORDING_MS;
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
