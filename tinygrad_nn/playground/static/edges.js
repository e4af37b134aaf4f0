// The edges. They show either each weight, or the gradient that flows back through it.

import { blank, byId, colour, dot, short } from "./drawing.js";
import { editUnit } from "./editor.js";
import { on, state } from "./state.js";

const DECADES = 5; // of gradient below 1 that an edge's width spans
const canvas = byId("edges");
let edges = [];
let hovered = null;

// `columns` holds the buttons that the edges run between.
export function placeEdges(columns) {
  const origin = canvas.getBoundingClientRect();
  const boxes = columns.map((units) => units.map((unit) => unit.getBoundingClientRect()));
  edges = boxes.slice(1).flatMap((targets, layer) =>
    targets.flatMap((to, unit) =>
      boxes[layer].map((from, source) => {
        const [x0, x1] = [from.right - origin.left, to.left - origin.left];
        const port = (box, i, count) => box.top - origin.top + box.height * (0.25 + (0.5 * (i + 0.5)) / count);
        const [y0, y1] = [port(from, unit, targets.length), port(to, source, boxes[layer].length)];
        const middle = (x0 + x1) / 2;
        const path = new Path2D(`M${x0} ${y0}C${middle} ${y0} ${middle} ${y1} ${x1} ${y1}`);
        const pointAt = (t) => [x0 + (x1 - x0) * t * (1.5 - 1.5 * t + t * t), y0 + (y1 - y0) * t * t * (3 - 2 * t)];
        const ends = [columns[layer][source].id, columns[layer + 1][unit].id];
        return { layer, unit, source, path, pointAt, ends };
      }),
    ),
  );
  hovered = null;
  drawEdges();
}

const numberOf = (part, { layer, unit, source }) => state.frame[part][layer][unit][source];

// From 0 to 1. The scales are fixed, so that a gradient that vanishes is seen to.
function strengthOf(edge) {
  if (state.settings.edges === "weights") return Math.tanh(Math.abs(numberOf("weights", edge)) / 2.5);
  return Math.max(0, Math.min(1, 1 + Math.log10(Math.abs(numberOf("gradients", edge))) / DECADES));
}

export function drawEdges() {
  const { context } = blank(canvas);
  const showsWeights = state.settings.edges === "weights";
  const chosen = state.preview && `unit-${state.preview.column}-${state.preview.row}`;
  const weakestFirst = edges.map((edge) => [strengthOf(edge), edge]).sort(([a], [b]) => a - b);
  for (const [strength, edge] of weakestFirst) {
    const isDimmed = hovered ? edge !== hovered : chosen && !edge.ends.includes(chosen);
    const emphasis = strength ** (showsWeights ? 1.4 : 1.8);
    const opacity = edge === hovered ? 1 : Math.min(0.9, 0.25 + 0.9 * emphasis) * (isDimmed ? 0.3 : 1);
    context.strokeStyle = !strength ? "#a9b1c2" : showsWeights ? colour(+(numberOf("weights", edge) > 0)) : "#6b3fd4";
    context.lineWidth = 0.7 + (showsWeights ? 3.3 : 5) * emphasis;
    context.globalAlpha = showsWeights || !strength ? opacity : 0.7 * opacity;
    context.stroke(edge.path);
    if (showsWeights || !strength) continue;
    const progress = (performance.now() / 1600 + 0.17 * edge.unit + 0.38 * edge.source) % 1;
    Object.assign(context, { globalAlpha: opacity, fillStyle: context.strokeStyle });
    dot(context, ...edge.pointAt(1 - progress), 1 + 0.6 * context.lineWidth); // a bead runs back towards the inputs
    context.fill();
  }
  showTip();
}

function showTip() {
  byId("tip").hidden = !hovered;
  if (!hovered) return;
  const [weight, gradient] = ["weights", "gradients"].map((part) => short(numberOf(part, hovered)));
  byId("tip").textContent = `weight ${weight}   gradient ${gradient}`;
}

function edgeAt({ offsetX, offsetY }) {
  const context = canvas.getContext("2d");
  for (const reach of [2, 5, 10]) {
    context.lineWidth = reach;
    const found = edges.find(({ path }) =>
      context.isPointInStroke(path, offsetX * devicePixelRatio, offsetY * devicePixelRatio),
    );
    if (found) return found;
  }
  return null;
}

function hover(edge) {
  if (edge === hovered) return;
  hovered = edge;
  canvas.style.cursor = edge ? "pointer" : "";
  drawEdges();
}

canvas.onpointermove = (event) => {
  Object.assign(byId("tip").style, { left: `${event.offsetX}px`, top: `${event.offsetY}px` });
  hover(edgeAt(event));
};
canvas.onpointerleave = () => hover(null);
canvas.onclick = (event) => {
  const edge = edgeAt(event);
  if (edge) editUnit(edge.layer, edge.unit, edge.source);
};

on("preview", drawEdges);
on("settings", () => requestAnimationFrame(drawEdges)); // by then, the edges are those of the new network
