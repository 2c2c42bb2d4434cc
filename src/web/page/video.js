// The camera's newest frame, with that frame's overlay. A stale frame is greyed out and has no overlay.

import { $, duration, element, setText } from "./dom.js";
import * as draw from "./draw.js";

// A source that has sent nothing for this long counts as down. The runtime's answers use the same threshold.
const STALE_S = 2.5;

// The frame on the canvas, with its `image`, and the time on this page's clock at which it was `captured`.
let shown = null;
let labels = new Map();
let sourceState = "running";
let hasOverlay = false;

function decodeBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function paint() {
  const canvas = $("video");
  const shownWidth = Math.min(canvas.clientWidth, (canvas.clientHeight * shown.image.width) / shown.image.height);
  const context = draw.picture(canvas, shown.image, Math.max(shownWidth, 100));
  if (!hasOverlay) return;
  const { motion, watches, tracks } = shown.overlay;
  draw.motion(context, motion);
  for (const track of tracks) draw.box(context, track.box, draw.FOUND, track.label);
  for (const watch of watches.filter((watch) => watch.box && !watch.ended)) {
    draw.box(context, watch.box, draw.FOUND, labels.get(watch.watch));
  }
}

function describe({ t, camera, object }) {
  const directions = [object.direction, object.range, object.spinning].filter((direction) => !["still", "unknown"].includes(direction));
  return `${t.toFixed(1)} s · camera ${camera.direction} · object ${directions.join(", ") || object.direction}`;
}

// Returns why the frame is stale, or "" if it is current.
function staleness(isConnected) {
  const age = shown ? (performance.now() - shown.captured) / 1e3 : 0;
  const cause = isConnected ? { ended: "The source has ended.", reconnecting: "The source is down." }[sourceState] : "No connection.";
  if (!shown) return cause ?? "No picture yet.";
  return cause || age > STALE_S ? `${cause ?? "No new picture."} This one is from ${duration(age)} ago.` : "";
}

// Returns whether the frame is current. A timer calls this too, since a runtime that hangs sends nothing.
export function refresh(isConnected, isNewFrame = false) {
  const stale = staleness(isConnected);
  const hadOverlay = hasOverlay;
  hasOverlay = !stale;
  if (shown && (isNewFrame || hasOverlay !== hadOverlay)) paint();
  $("video").classList.toggle("stale", Boolean(stale));
  $("stale").hidden = !stale;
  setText($("stale"), stale);
  setText($("motion"), stale ? "" : describe(shown.overlay.motion));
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
    const image = await createImageBitmap(new Blob([decodeBase64(frame.jpeg)]));
    shown?.image.close();
    shown = { image, overlay: frame.overlay, captured };
    $("video").dataset.frames = Number($("video").dataset.frames ?? 0) + 1;
  }
  refresh(true, Boolean(frame?.jpeg));
}

$("key").append(...draw.legend().map((parts) => element("li", {}, ...parts)));
