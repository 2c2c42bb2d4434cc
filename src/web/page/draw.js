// Canvas drawing. Boxes are in fractions of the picture, and velocities in picture widths a second.

const CAMERA = "#6cc4ff";
const MOVER = "#ffc94d";
export const FOUND = "#5fd68a";
const DOUBT = "#ffb35c";
// An arrow's length is this many seconds of travel, clamped to these fractions of the picture's width.
const ARROW_S = 0.6;
const ARROW_LENGTH = [0.04, 0.4];
// The radius of the zoom and roll marks, as a fraction of the picture's shorter side.
const RADIUS = 0.14;
const PAN_DIRECTIONS = ["left", "right", "up", "down"];

// `pixelRatio` is the number of canvas pixels to one CSS pixel.
function styledContext(canvas, pixelRatio) {
  const style = { lineWidth: 3 * pixelRatio, lineCap: "round", lineJoin: "round", font: `${14 * pixelRatio}px system-ui`, textBaseline: "top" };
  return Object.assign(canvas.getContext("2d"), style);
}

// Draws a crop of `image` on a canvas that is about `shownWidth` CSS pixels wide, and returns its 2D context.
export function picture(canvas, image, shownWidth, [x0, y0, x1, y1] = [0, 0, 1, 1]) {
  const [width, height] = [(x1 - x0) * image.width, (y1 - y0) * image.height];
  const scale = Math.min(shownWidth * Math.max(devicePixelRatio, 2), Math.max(width, shownWidth)) / width;
  Object.assign(canvas, { width: Math.round(width * scale), height: Math.round(height * scale) });
  const context = styledContext(canvas, canvas.width / shownWidth);
  context.drawImage(image, x0 * image.width, y0 * image.height, width, height, 0, 0, canvas.width, canvas.height);
  return context;
}

export function box(context, [x0, y0, x1, y1], colour, label) {
  const { width, height } = context.canvas;
  context.strokeStyle = context.fillStyle = colour;
  context.strokeRect(x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height);
  if (!label) return;
  const [labelHeight, labelWidth] = [6 * context.lineWidth, context.measureText(label).width + 2 * context.lineWidth];
  const [left, top] = [Math.min(x0 * width, width - labelWidth), Math.max(0, y0 * height - labelHeight)];
  context.fillRect(left, top, labelWidth, labelHeight);
  context.fillStyle = "#000";
  context.fillText(label, left + context.lineWidth, top + context.lineWidth / 2);
}

export function dashedBox(context, corners) {
  context.setLineDash([3 * context.lineWidth, 3 * context.lineWidth]);
  box(context, corners, DOUBT);
  context.setLineDash([]);
}

// Strokes a path whose origin is `centre`, in fractions of the canvas, and whose x axis is rotated by `angle`.
function stroke(context, [x, y], angle, colour, path) {
  context.save();
  context.translate(x * context.canvas.width, y * context.canvas.height);
  context.rotate(angle);
  context.strokeStyle = colour;
  context.stroke(new Path2D(path));
  context.restore();
}

// The SVG path of an arrow along the x axis.
function arrowPath(context, from, to) {
  const head = Math.sign(to - from) * Math.min(0.4 * Math.abs(to - from), 5 * context.lineWidth);
  return `M${from} 0H${to}m${-head} ${-head}l${head} ${head}l${-head} ${head}`;
}

function arrow(context, centre, [vx, vy], colour) {
  const length = Math.min(Math.max(Math.hypot(vx, vy) * ARROW_S, ARROW_LENGTH[0]), ARROW_LENGTH[1]);
  stroke(context, centre, Math.atan2(vy, vx), colour, arrowPath(context, 0, length * context.canvas.width));
}

// Four diagonal arrows, which point outwards if `grows` and inwards otherwise.
function zoom(context, centre, radius, grows, colour) {
  const ends = [0.35 * radius, 1.25 * radius];
  const path = arrowPath(context, ...(grows ? ends : ends.reverse()));
  for (const quarter of [0.5, 1.5, 2.5, 3.5]) stroke(context, centre, (quarter * Math.PI) / 2, colour, path);
}

// Three quarters of a circle, which end in an arrowhead at the top.
function roll(context, centre, radius, isClockwise, colour) {
  const sign = isClockwise ? 1 : -1;
  const head = Math.min(0.4 * radius, 5 * context.lineWidth);
  const arc = `M${sign * radius} 0A${radius} ${radius} 0 1 ${Number(isClockwise)} 0 ${-radius}`;
  stroke(context, centre, 0, colour, `${arc}m${-sign * head} ${-head}l${sign * head} ${head}l${-sign * head} ${head}`);
}

function mark(context, centre, radius, direction, velocity, colour) {
  if (PAN_DIRECTIONS.includes(direction)) arrow(context, centre, velocity, colour);
  if (["forward", "nearer"].includes(direction)) zoom(context, centre, radius, true, colour);
  if (["backward", "farther"].includes(direction)) zoom(context, centre, radius, false, colour);
  if (direction.endsWith("clockwise")) roll(context, centre, radius, direction === "clockwise", colour);
}

export function motion(context, { camera, movers }) {
  const radius = RADIUS * Math.min(context.canvas.width, context.canvas.height);
  mark(context, [0.5, 0.5], radius, camera.direction, camera.velocity, CAMERA);
  for (const mover of movers.filter((mover) => mover.box)) {
    const [x0, y0, x1, y1] = mover.box;
    box(context, mover.box, MOVER);
    for (const direction of [mover.direction, mover.range, mover.spinning]) {
      mark(context, [(x0 + x1) / 2, (y0 + y1) / 2], 0.6 * radius, direction, mover.velocity, MOVER);
    }
  }
}

// Each mark's meaning, and how to draw it on a canvas of 44 pixels.
const LEGEND = {
  "Camera pans": (context) => stroke(context, [0.5, 0.5], 0, CAMERA, arrowPath(context, -18, 18)),
  "goes forward": (context) => zoom(context, [0.5, 0.5], 20, true, CAMERA),
  "goes back": (context) => zoom(context, [0.5, 0.5], 20, false, CAMERA),
  rolls: (context) => roll(context, [0.5, 0.55], 15, true, CAMERA),
  Mover: (context) => box(context, [0.15, 0.15, 0.85, 0.85], MOVER),
  Watched: (context) => box(context, [0.15, 0.15, 0.85, 0.85], FOUND),
};

// Returns a canvas and its meaning, for each mark.
export function legend() {
  return Object.entries(LEGEND).map(([meaning, drawOn]) => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 44, height: 44 });
    drawOn(styledContext(canvas, 1));
    return [canvas, meaning];
  });
}

// Draws a bar for each value, with the newest on the right. Returns their median and maximum as text.
export function plot(canvas, values, slots) {
  const context = canvas.getContext("2d");
  const sorted = [...values].sort((a, b) => a - b);
  const [worst, step] = [sorted.at(-1), canvas.width / slots];
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.fillStyle = CAMERA;
  values.forEach((value, index) => {
    const left = canvas.width - (values.length - index) * step;
    context.fillRect(left, canvas.height, step > 4 ? step - 2 : step, (-value / worst) * canvas.height);
  });
  return values.length ? `median ${sorted[sorted.length >> 1].toFixed(0)} ms, worst ${worst.toFixed(0)} ms` : "none yet";
}
