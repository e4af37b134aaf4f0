// The decision surface with the points on it. A click, or Enter at the cursor, explores a point or paints some.

import {
  blank,
  byId,
  colour,
  dot,
  element,
  FONT,
  heatMap,
  INK,
  MUTED,
  planes,
  signedColour,
  ticks,
} from "./drawing.js";
import { mapOf } from "./network.js";
import { endGesture, on, publish, server, set, state, update } from "./state.js";

const MARGIN = 16; // for the axes, to the left and below
const PIXELS = 256;
const BRUSH = 0.04; // its radius; like all places here, a fraction of the picture's side
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const canvas = byId("surface");
const heat = element("canvas");
let dots = element("canvas"); // the points, which are redrawn only when they change
let cursor = null;
let lastDab = null;
const dabs = []; // they gather here while the server is busy, and go to it as one change

const tool = () => document.querySelector("[name=tool]:checked").value;
const isPainted = () => state.settings.data === "painted";
const side = () => canvas.clientWidth - MARGIN;
const onCanvas = ([x, y]) => [MARGIN + x * side(), (1 - y) * side()];
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const isShown = (i) => state.settings.show_test === "1" || !state.scene.isTest[i];

function drawPoints() {
  if (!state.scene) return;
  const { places, answers, classes, isTest } = state.scene;
  dots = element("canvas", {
    width: canvas.clientWidth * devicePixelRatio,
    height: canvas.clientHeight * devicePixelRatio,
  });
  const context = dots.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const radius = (side() / 120) * (places.length > 1000 ? 0.7 : 1);
  for (let i = places.length - 1; i >= 0; i--) {
    if (!isShown(i)) continue;
    context.fillStyle = classes.length ? colour(answers[i]) : signedColour(answers[i]);
    context.strokeStyle = isTest[i] ? INK : classes.length ? "#fff" : "#171c2c38";
    dot(context, ...onCanvas(places[i]), radius);
    context.fill();
    context.stroke();
  }
  drawAxes(context);
  draw();
}

function drawAxes(context) {
  Object.assign(context, { font: FONT, textBaseline: "middle", textAlign: "left", fillStyle: MUTED });
  state.scene.bounds.forEach(([low, high], axis) => {
    context.save();
    context.translate(axis ? MARGIN / 2 - 2 : MARGIN, side() + (axis ? 0 : MARGIN / 2 + 2));
    context.rotate((-axis * Math.PI) / 2);
    const widest = Math.max(...ticks(low, high, 7).map((tick) => context.measureText(tick).width));
    for (const tick of ticks(low, high, Math.max(2, Math.min(7, side() / (widest + 6))))) {
      const { width } = context.measureText(tick);
      context.fillText(tick, Math.min((side() * (tick - low)) / (high - low) - width / 2, side() - width), 0);
    }
    context.restore();
  });
}

function draw() {
  const { frame, preview, settings, scene } = state;
  if (!frame) return;
  const { context, width, height } = blank(canvas);
  const { plane, tint } = preview ? mapOf(preview) : {};
  const style = { tint, isDiscrete: settings.discrete === "1", depth: scene.range ? 0.85 : 0.45 };
  heatMap(heat, plane ? [plane] : planes(frame.surface), PIXELS, style);
  context.save();
  context.beginPath();
  context.roundRect(MARGIN + 0.5, 0.5, side() - 1, side() - 1, 8);
  Object.assign(context, { strokeStyle: "#dfe3eb", lineWidth: 1 });
  context.stroke();
  context.clip();
  if (scene.rows.length) context.drawImage(heat, MARGIN, 0, side(), side());
  context.restore();
  context.drawImage(dots, 0, 0, width, height);
  drawCursor(context);
  byId("caption").textContent = caption();
}

function caption() {
  const { rows, counts } = state.scene;
  if (state.preview) return state.preview.name;
  if (!rows.length) return "Choose a colour, and drag here to paint points";
  if (tool() === "erase" && !isPainted()) return "Only painted points can be erased";
  if (tool() !== "explore" && !isPainted()) return "Painting leaves this data set. Undo comes back";
  if (cursor && tool() === "explore") return "Click a point to follow its backward pass";
  const total = counts.train + counts.test;
  return rows.length < total ? `${rows.length.toLocaleString("en")} of ${total.toLocaleString("en")} points drawn` : "";
}

function drawCursor(context) {
  if (!cursor) return;
  const ring = (place, radius) => {
    dot(context, ...onCanvas(place), radius);
    context.stroke();
  };
  Object.assign(context, { strokeStyle: INK, lineWidth: 1.5 });
  if (tool() !== "explore") return ring(cursor, BRUSH * side());
  const point = nearestPoint();
  if (canvas.matches(":focus-visible")) ring(cursor, 1.5);
  if (point !== null) ring(state.scene.places[point], 7);
  canvas.style.cursor = point === null ? "" : "pointer";
}

// The keyboard's cursor moves in steps, so it reaches any distance.
function nearestPoint() {
  let [nearest, reach] = [null, canvas.matches(":focus-visible") ? Infinity : BRUSH];
  state.scene.places.forEach((place, i) => {
    if (isShown(i) && distance(place, cursor) < reach) [nearest, reach] = [i, distance(place, cursor)];
  });
  return nearest;
}

function useTool() {
  if (tool() === "explore") {
    const point = nearestPoint();
    if (point === null) return;
    publish({ isPlaying: false });
    return server.send({ do: "explore", row: state.scene.rows[point] });
  }
  lastDab = cursor;
  if (tool() === "erase" && !isPainted()) return;
  const extent = state.catalogue.table.painted.item.coordinate.high;
  const inUnits = (part) => +(extent * Math.max(-1, Math.min(1, 2 * part - 1))).toFixed(2);
  if (tool() === "erase") {
    const centre = cursor.map(inUnits);
    dabs.push((points) => points.filter((point) => distance(point, centre) > 2 * extent * BRUSH));
  } else {
    const drops = [0, 1].map(() => [
      ...cursor.map((part) => inUnits(part + 1.4 * BRUSH * (Math.random() - 0.5))),
      +tool(),
    ]);
    dabs.push((points) => [...points, ...drops]);
  }
  const applied = (points) => dabs.splice(0).reduce((result, dab) => dab(result), points);
  if (dabs.length === 1) update("painted", applied, { data: "painted" });
}

function moveCursor(place) {
  cursor = place?.map((part) => Math.max(0, Math.min(1, part)));
  draw();
}

const placeOf = (event) => [(event.offsetX - MARGIN) / side(), 1 - event.offsetY / side()];
canvas.onpointerdown = (event) => {
  if (event.button || !state.scene) return;
  moveCursor(placeOf(event));
  if (tool() === "explore") return;
  canvas.setPointerCapture(event.pointerId);
  state.isPainting = true; // training waits, since each dab starts it over
  endGesture();
  useTool();
};
canvas.onclick = (event) => {
  if (!state.scene || tool() !== "explore") return; // on a click and not a press, since a finger may be scrolling
  moveCursor(placeOf(event));
  useTool();
};
canvas.onpointerenter = () => publish({ preview: null });
canvas.onpointermove = (event) => {
  moveCursor(placeOf(event));
  if (state.isPainting && distance(cursor, lastDab) > BRUSH / 2) useTool();
};
canvas.onpointerup = canvas.onpointercancel = () => (state.isPainting = false);
canvas.onpointerleave = canvas.onblur = () => moveCursor(null);
canvas.onfocus = () => moveCursor(cursor ?? [0.5, 0.5]);
canvas.onkeydown = (event) => {
  const move = MOVES[event.key];
  if (!move && event.key !== "Enter") return;
  event.preventDefault();
  moveCursor((cursor ?? [0.5, 0.5]).map((part, axis) => part + (move?.[axis] ?? 0) * (event.shiftKey ? 0.1 : 0.02)));
  if (!move) useTool();
};

byId("tools")
  .querySelectorAll("i")
  .forEach((swatch, index) => (swatch.style.background = colour(index)));
byId("tools").onchange = () => {
  canvas.style.cursor = "";
  draw();
};
byId("clear").onclick = () => {
  endGesture();
  set("painted", []);
  endGesture();
};

let shownData;
on("settings", ({ data, painted }) => {
  const choose = (value) => (document.querySelector(`[name=tool][value="${value}"]`).checked = true);
  if (data !== shownData && data !== "painted") choose("explore");
  if (data !== shownData && data === "painted" && !painted.length && tool() === "explore") choose(0);
  shownData = data;
  byId("clear").hidden = data !== "painted" || !painted.length;
  requestAnimationFrame(drawPoints);
});

on("scene", ({ classes, range, axes }) => {
  axes.forEach((name, axis) => (byId("axes").children[axis].textContent = name));
  const swatch = (name, index) => element("span", {}, element("i", { style: `background: ${colour(index)}` }), name);
  const scale = range && element("span", {}, range[0], element("i", { className: "scale" }), range[1]);
  byId("classes").replaceChildren(...(scale ? [scale] : classes.map(swatch)));
});
on("frame", draw);
on("preview", draw);
new ResizeObserver(drawPoints).observe(canvas);
