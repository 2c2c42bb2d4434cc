// What goes on the canvases. Boxes are fractions of the picture, and speeds are in its widths a second.

const CAMERA = "#6cc4ff";
const MOVER = "#ffc94d";
export const FOUND = "#5fd68a";
const DOUBT = "#ffb35c";
// An arrow is as long as this many seconds of travel, within these shares of the picture's width.
const ARROW_S = 0.6;
const ARROW_LENGTH = [0.04, 0.4];
// Of the marks for zoom and roll, as a share of the picture's shorter side.
const RADIUS = 0.14;
const SIDEWAYS = ["left", "right", "up", "down"];

// `unit` is how many of the canvas's pixels make one of the screen's.
function penFor(canvas, unit) {
  const style = { lineWidth: 3 * unit, lineCap: "round", lineJoin: "round", font: `${14 * unit}px system-ui`, textBaseline: "top" };
  return Object.assign(canvas.getContext("2d"), style);
}

// Shows the `part` of a picture, on a canvas that is about `shownWidth` wide on the screen.
export function picture(canvas, image, shownWidth, [x0, y0, x1, y1] = [0, 0, 1, 1]) {
  const [width, height] = [(x1 - x0) * image.width, (y1 - y0) * image.height];
  const scale = Math.min(shownWidth * Math.max(devicePixelRatio, 2), Math.max(width, shownWidth)) / width;
  Object.assign(canvas, { width: Math.round(width * scale), height: Math.round(height * scale) });
  const pen = penFor(canvas, canvas.width / shownWidth);
  pen.drawImage(image, x0 * image.width, y0 * image.height, width, height, 0, 0, canvas.width, canvas.height);
  return pen;
}

export function box(pen, [x0, y0, x1, y1], colour, label) {
  const { width, height } = pen.canvas;
  pen.strokeStyle = pen.fillStyle = colour;
  pen.strokeRect(x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height);
  if (!label) return;
  const [line, room] = [6 * pen.lineWidth, pen.measureText(label).width + 2 * pen.lineWidth];
  const [left, top] = [Math.min(x0 * width, width - room), Math.max(0, y0 * height - line)];
  pen.fillRect(left, top, room, line);
  pen.fillStyle = "#000";
  pen.fillText(label, left + pen.lineWidth, top + pen.lineWidth / 2);
}

export function doubtfulBox(pen, corners) {
  pen.setLineDash([3 * pen.lineWidth, 3 * pen.lineWidth]);
  box(pen, corners, DOUBT);
  pen.setLineDash([]);
}

// Strokes a path whose origin is `centre`, in fractions of the canvas, and whose x axis is turned by `angle`.
function stroke(pen, [x, y], angle, colour, path) {
  pen.save();
  pen.translate(x * pen.canvas.width, y * pen.canvas.height);
  pen.rotate(angle);
  pen.strokeStyle = colour;
  pen.stroke(new Path2D(path));
  pen.restore();
}

// Along the x axis.
function arrowPath(pen, from, to) {
  const head = Math.sign(to - from) * Math.min(0.4 * Math.abs(to - from), 5 * pen.lineWidth);
  return `M${from} 0H${to}m${-head} ${-head}l${head} ${head}l${-head} ${head}`;
}

function arrow(pen, centre, [vx, vy], colour) {
  const length = Math.min(Math.max(Math.hypot(vx, vy) * ARROW_S, ARROW_LENGTH[0]), ARROW_LENGTH[1]);
  stroke(pen, centre, Math.atan2(vy, vx), colour, arrowPath(pen, 0, length * pen.canvas.width));
}

// Four arrows, which go outwards for what grows.
function zoom(pen, centre, radius, grows, colour) {
  const ends = [0.35 * radius, 1.25 * radius];
  const path = arrowPath(pen, ...(grows ? ends : ends.reverse()));
  for (const quarter of [0.5, 1.5, 2.5, 3.5]) stroke(pen, centre, (quarter * Math.PI) / 2, colour, path);
}

// Three quarters of a circle, which end in an arrowhead at the top.
function roll(pen, centre, radius, isClockwise, colour) {
  const sign = isClockwise ? 1 : -1;
  const head = Math.min(0.4 * radius, 5 * pen.lineWidth);
  const arc = `M${sign * radius} 0A${radius} ${radius} 0 1 ${Number(isClockwise)} 0 ${-radius}`;
  stroke(pen, centre, 0, colour, `${arc}m${-sign * head} ${-head}l${sign * head} ${head}l${-sign * head} ${head}`);
}

function mark(pen, centre, radius, direction, velocity, colour) {
  if (SIDEWAYS.includes(direction)) arrow(pen, centre, velocity, colour);
  if (["forward", "nearer"].includes(direction)) zoom(pen, centre, radius, true, colour);
  if (["backward", "farther"].includes(direction)) zoom(pen, centre, radius, false, colour);
  if (direction.endsWith("clockwise")) roll(pen, centre, radius, direction === "clockwise", colour);
}

export function motion(pen, { camera, movers }) {
  const radius = RADIUS * Math.min(pen.canvas.width, pen.canvas.height);
  mark(pen, [0.5, 0.5], radius, camera.direction, camera.velocity, CAMERA);
  for (const mover of movers.filter((one) => one.box)) {
    const [x0, y0, x1, y1] = mover.box;
    box(pen, mover.box, MOVER);
    for (const direction of [mover.direction, mover.range, mover.spinning]) {
      mark(pen, [(x0 + x1) / 2, (y0 + y1) / 2], 0.6 * radius, direction, mover.velocity, MOVER);
    }
  }
}

// Each mark's meaning, and how to draw it on a canvas of 44 pixels.
const KEY = {
  "Camera pans": (pen) => stroke(pen, [0.5, 0.5], 0, CAMERA, arrowPath(pen, -18, 18)),
  "goes forward": (pen) => zoom(pen, [0.5, 0.5], 20, true, CAMERA),
  "goes back": (pen) => zoom(pen, [0.5, 0.5], 20, false, CAMERA),
  rolls: (pen) => roll(pen, [0.5, 0.55], 15, true, CAMERA),
  Mover: (pen) => box(pen, [0.15, 0.15, 0.85, 0.85], MOVER),
  Watched: (pen) => box(pen, [0.15, 0.15, 0.85, 0.85], FOUND),
};

// Gives a canvas and its meaning, for each mark.
export function key() {
  return Object.entries(KEY).map(([meaning, drawOn]) => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 44, height: 44 });
    drawOn(penFor(canvas, 1));
    return [canvas, meaning];
  });
}

// One bar for each value, the newest on the right. It gives their median and their worst, in words.
export function plot(canvas, values, slots) {
  const pen = canvas.getContext("2d");
  const sorted = [...values].sort((a, b) => a - b);
  const [worst, step] = [sorted.at(-1), canvas.width / slots];
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = CAMERA;
  values.forEach((value, index) => {
    const left = canvas.width - (values.length - index) * step;
    pen.fillRect(left, canvas.height, step > 4 ? step - 2 : step, (-value / worst) * canvas.height);
  });
  return values.length ? `median ${sorted[sorted.length >> 1].toFixed(0)} ms, worst ${worst.toFixed(0)} ms` : "none yet";
}
