// An object on the picture of its own keyframe. A click watches it.

import { duration, element, notify, sentence, write } from "./dom.js";
import * as draw from "./draw.js";
import * as link from "./link.js";

// Below this score, as in the runtime's words, a thing is more likely wrong than right.
export const LIKELY = 0.5;
// A close-up is this many times its box's size.
const AROUND = 1.6;
const RETRY_MS = 2000;

export const percent = (share) => `${Math.round(100 * share)}%`;

// Pictures are fetched as they come into view, since a long conversation has hundreds.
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
    const response = await link.get("keyframe", { t });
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

// A part of the picture around a box, with the shape of a card.
function closeUp([x0, y0, x1, y1], image) {
  const shape = ((3 / 4) * image.width) / image.height;
  const width = Math.max(AROUND * Math.max(x1 - x0, (y1 - y0) / shape), 0.15);
  const [across, down] = [Math.min(width, 1), Math.min(width * shape, 1)];
  const start = (centre, size) => Math.min(Math.max(centre - size / 2, 0), 1 - size);
  const [left, top] = [start((x0 + x1) / 2, across), start((y0 + y1) / 2, down)];
  return [left, top, left + across, top + down];
}

function drawObject(object, isCloseUp) {
  return (canvas, image, shownWidth) => {
    const part = isCloseUp ? closeUp(object.best.box, image) : [0, 0, 1, 1];
    const pen = draw.picture(canvas, image, shownWidth, part);
    const corners = object.best.box.map((at, index) => (at - part[index % 2]) / (part[(index % 2) + 2] - part[index % 2]));
    if (object.score < LIKELY) draw.doubtfulBox(pen, corners);
    else draw.box(pen, corners, draw.FOUND);
  };
}

// Such as "20 s ago". `refreshAges` keeps it true.
export function age(stampNs) {
  const time = element("time");
  time.dataset.stamp = stampNs;
  refreshAge(time);
  return time;
}

const refreshAge = (time) => write(time, `${duration(link.secondsSince(Number(time.dataset.stamp)))} ago`);
export const refreshAges = () => document.querySelectorAll("time").forEach(refreshAge);

function place({ where, place, position }) {
  const measured = place ?? position;
  const metres = measured && `at ${measured.point.map((value) => value.toFixed(1)).join(", ")} m in ${measured.frame}`;
  return [where, metres].filter(Boolean).join(", ");
}

function watch({ label, score, best }) {
  link.post("watch", JSON.stringify({ label, score, best })).catch((error) => notify(sentence(error.message), true));
}

const line = (className, ...parts) => element("span", { className }, ...parts);

// A card of the list of objects is `isListed`. It is a close-up, and follows its object as that is seen again.
export function fill(card, object, { isListed = false, showsRole = false }) {
  const { label, role, score, best, last_seen: last, gone } = object;
  const sighting = [best.t, ...best.box, score < LIKELY].join();
  if (card.dataset.sighting !== sighting) card.replaceChildren(keyframe(best.t, `The ${label}`, drawObject(object, isListed)));
  card.dataset.sighting = sighting;
  const caption = line(
    "caption",
    line("", element("strong", {}, label), showsRole && role && ` · ${role}`),
    place(object) && line("", place(object)),
    line("faint", "Seen ", age(best.stamp_ns)),
    isListed && last && last.t - best.t > 2 && line("faint", "Last ", age(last.stamp_ns)),
    score < LIKELY ? line("doubt", `Not sure: ${percent(score)}`) : line("faint", `Score ${percent(score)}`),
    gone && line("doubt", "No longer there"),
  );
  card.querySelector(".caption")?.remove();
  card.append(caption);
  card.title = `Watch this ${label}`;
  card.onclick = () => watch(object);
  return card;
}

export const emptyCard = () => element("button", { className: "card", type: "button" });
export const objectCard = (object, options = {}) => fill(emptyCard(), object, options);

// A keyframe that an answer in words rests on.
export function viewCard(t) {
  const picture = keyframe(t, "The picture that was looked at", draw.picture);
  return element("figure", { className: "card" }, picture, element("figcaption", { className: "caption" }, `Looked at the picture from ${t.toFixed(1)} s`));
}
