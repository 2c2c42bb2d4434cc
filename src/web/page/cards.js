// Cards that show an object on its keyframe. Clicking one starts a watch on the object.

import * as api from "./api.js";
import { duration, element, notify, sentence, setText } from "./dom.js";
import * as draw from "./draw.js";

// Below this score an object is more likely wrong than right. The runtime's replies use the same threshold.
export const CONFIDENT_SCORE = 0.5;
// A close-up is this many times its box's size.
const CLOSE_UP_SCALE = 1.6;
const RETRY_MS = 2000;

export const percent = (share) => `${Math.round(100 * share)}%`;

// Pictures are loaded lazily, as they scroll into view, since a long conversation has hundreds.
const loaders = new WeakMap();
const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    loaders.get(target)().catch(() => setTimeout(() => target.isConnected && observer.observe(target), RETRY_MS));
  }
}, { rootMargin: "50%" });

function keyframe(t, label, drawOn) {
  const canvas = element("canvas", { width: 320, height: 180, role: "img", ariaLabel: label });
  loaders.set(canvas, async () => {
    const response = await api.get("keyframe", { t });
    if (response.status === 204) {
      canvas.replaceWith(element("span", { className: "faint lost" }, "Its picture is not in memory."));
      return;
    }
    const image = await createImageBitmap(await response.blob());
    drawOn(canvas, image, Math.max(canvas.clientWidth, 100));
    image.close();
  });
  observer.observe(canvas);
  return canvas;
}

// Returns a crop around the box, with a card's aspect ratio.
function closeUp([x0, y0, x1, y1], image) {
  const aspect = ((3 / 4) * image.width) / image.height;
  const width = Math.max(CLOSE_UP_SCALE * Math.max(x1 - x0, (y1 - y0) / aspect), 0.15);
  const [cropWidth, cropHeight] = [Math.min(width, 1), Math.min(width * aspect, 1)];
  const start = (centre, size) => Math.min(Math.max(centre - size / 2, 0), 1 - size);
  const [left, top] = [start((x0 + x1) / 2, cropWidth), start((y0 + y1) / 2, cropHeight)];
  return [left, top, left + cropWidth, top + cropHeight];
}

function drawObject(object, isCloseUp) {
  return (canvas, image, shownWidth) => {
    const crop = isCloseUp ? closeUp(object.best.box, image) : [0, 0, 1, 1];
    const context = draw.picture(canvas, image, shownWidth, crop);
    const corners = object.best.box.map((at, index) => (at - crop[index % 2]) / (crop[(index % 2) + 2] - crop[index % 2]));
    if (object.score < CONFIDENT_SCORE) draw.dashedBox(context, corners);
    else draw.box(context, corners, draw.FOUND);
  };
}

// Makes a <time> element such as "20 s ago", which `refreshAges` keeps up to date.
export function age(stampNs) {
  const time = element("time");
  time.dataset.stamp = stampNs;
  refreshAge(time);
  return time;
}

const refreshAge = (time) => setText(time, `${duration(api.secondsSince(Number(time.dataset.stamp)))} ago`);
export const refreshAges = () => document.querySelectorAll("time").forEach(refreshAge);

function describePlace({ where, place, position }) {
  const measured = place ?? position;
  const metres = measured && `at ${measured.point.map((value) => value.toFixed(1)).join(", ")} m in ${measured.frame}`;
  return [where, metres].filter(Boolean).join(", ");
}

function watch({ label, score, best }) {
  api.post("watch", JSON.stringify({ label, score, best })).catch((error) => notify(sentence(error.message), true));
}

const line = (className, ...parts) => element("span", { className }, ...parts);

// `isListed` marks a card in the list of objects, which shows a close-up and is updated when its object is seen again.
export function fillCard(card, object, { isListed = false, showsRole = false }) {
  const { label, role, score, best, last_seen: last, gone } = object;
  const sighting = [best.t, ...best.box, score < CONFIDENT_SCORE].join();
  if (card.dataset.sighting !== sighting) card.replaceChildren(keyframe(best.t, `The ${label}`, drawObject(object, isListed)));
  card.dataset.sighting = sighting;
  const caption = line(
    "caption",
    line("", element("strong", {}, label), showsRole && role && ` · ${role}`),
    describePlace(object) && line("", describePlace(object)),
    line("faint", "Seen ", age(best.stamp_ns)),
    isListed && last && last.t - best.t > 2 && line("faint", "Last ", age(last.stamp_ns)),
    score < CONFIDENT_SCORE ? line("doubt", `Not sure: ${percent(score)}`) : line("faint", `Score ${percent(score)}`),
    gone && line("doubt", "No longer there"),
  );
  card.querySelector(".caption")?.remove();
  card.append(caption);
  card.title = `Watch this ${label}`;
  card.onclick = () => watch(object);
  return card;
}

export const emptyCard = () => element("button", { className: "card", type: "button" });
export const objectCard = (object, options = {}) => fillCard(emptyCard(), object, options);

// A card for a keyframe on which a text answer was based.
export function keyframeCard(t) {
  const picture = keyframe(t, "The picture that was looked at", draw.picture);
  return element("figure", { className: "card" }, picture, element("figcaption", { className: "caption" }, `Looked at the picture from ${t.toFixed(1)} s`));
}
