// The camera's newest frame, with the marks of that frame alone. One that is no longer the present is greyed, and has none.

import { $, duration, element, write } from "./dom.js";
import * as draw from "./draw.js";

// As for the runtime's answers, a source that has sent nothing for this long is down.
const STALE_S = 2.5;

// The frame on the canvas, with its `image`, and the time on this page's clock at which it was `captured`.
let shown = null;
let labels = new Map();
let sourceState = "running";
let hasMarks = false;

function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function paint() {
  const canvas = $("video");
  const shownWidth = Math.min(canvas.clientWidth, (canvas.clientHeight * shown.image.width) / shown.image.height);
  const pen = draw.picture(canvas, shown.image, Math.max(shownWidth, 100));
  if (!hasMarks) return;
  const { motion, watches, tracks } = shown.overlay;
  draw.motion(pen, motion);
  for (const track of tracks) draw.box(pen, track.box, draw.FOUND, track.label);
  for (const watch of watches.filter((one) => one.box && !one.ended)) {
    draw.box(pen, watch.box, draw.FOUND, labels.get(watch.watch));
  }
}

function describe({ t, camera, object }) {
  const ways = [object.direction, object.range, object.spinning].filter((way) => !["still", "unknown"].includes(way));
  return `${t.toFixed(1)} s · camera ${camera.direction} · object ${ways.join(", ") || object.direction}`;
}

// Why the canvas does not show the present, if it does not.
function staleness(isConnected) {
  const age = shown ? (performance.now() - shown.captured) / 1e3 : 0;
  const cause = isConnected ? { ended: "The source has ended.", reconnecting: "The source is down." }[sourceState] : "No connection.";
  if (!shown) return cause ?? "No picture yet.";
  return cause || age > STALE_S ? `${cause ?? "No new picture."} This one is from ${duration(age)} ago.` : "";
}

// Says whether the canvas shows the present. It is called as time passes too, since a runtime that hangs sends nothing.
export function refresh(isConnected, isNewFrame = false) {
  const stale = staleness(isConnected);
  const hadMarks = hasMarks;
  hasMarks = !stale;
  if (shown && (isNewFrame || hasMarks !== hadMarks)) paint();
  $("video").classList.toggle("stale", Boolean(stale));
  $("stale").hidden = !stale;
  write($("stale"), stale);
  write($("motion"), stale ? "" : describe(shown.overlay.motion));
  return !stale;
}

export function clear() {
  shown?.image.close();
  shown = null;
  $("video").getContext("2d").reset();
}

export async function update({ frame, status, watches }) {
  sourceState = status.state;
  labels = new Map(watches.map(({ watch, label }) => [watch, label]));
  if (!frame) clear();
  if (frame?.jpeg) {
    const captured = performance.now() - 1e3 * frame.age_s;
    const image = await createImageBitmap(new Blob([decode(frame.jpeg)]));
    shown?.image.close();
    shown = { image, overlay: frame.overlay, captured };
    $("video").dataset.frames = Number($("video").dataset.frames ?? 0) + 1;
  }
  refresh(true, Boolean(frame?.jpeg));
}

$("key").append(...draw.key().map((parts) => element("li", {}, ...parts)));
