// The edges. They show either each weight, or the gradient that flows back through it.

import { blank, byId, colour, dot, element, short } from "./drawing.js";
import { editUnit } from "./editor.js";
import { on, state } from "./state.js";

const FEWEST_DECADES = 3, MOST_DECADES = 14; // of gradient that the edges' widths span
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
  const figure = (targets, layer) =>
    element("span", { style: `left: ${(boxes[layer][0].right + targets[0].left) / 2 - origin.left}px` });
  byId("figures").replaceChildren(...boxes.slice(1).map(figure));
  drawEdges();
}

const numberOf = (part, { layer, unit, source }) => state.frame[part][layer][unit][source];

// The scale runs from the largest gradient to below the weakest layer's, however far apart they are.
function gradientScale() {
  const { flows, meanFlows } = state.frame;
  const high = Math.max(...flows.flat(2)) || 1;
  const weakest = Math.min(...meanFlows.filter((size) => size > 0));
  return { high, decades: Math.max(FEWEST_DECADES, Math.min(Math.log10(high / weakest) + 1, MOST_DECADES)) };
}

function showFigures({ high, decades }) {
  const figure = (size) => (size ? size.toExponential(0).replace("+", "") : size === null ? "–" : "0");
  [...byId("figures").children].forEach((span, layer) => (span.textContent = figure(state.frame.meanFlows[layer])));
  byId("faintest").textContent = figure(high / 10 ** decades);
  byId("strongest").textContent = figure(high);
}

// From 0 to 1.
const weightStrength = (edge) => Math.tanh(Math.abs(numberOf("weights", edge)) / 2.5);
const gradientStrength = (edge, { high, decades }) =>
  Math.max(0, 1 + Math.log10(numberOf("flows", edge) / high) / decades);

export function drawEdges() {
  const { context } = blank(canvas);
  const showsWeights = state.settings.edges === "weights";
  const scale = showsWeights ? null : gradientScale();
  if (scale) showFigures(scale);
  const strengthOf = (edge) => (showsWeights ? weightStrength(edge) : gradientStrength(edge, scale));
  const chosen = state.preview && `unit-${state.preview.column}-${state.preview.row}`;
  const weakestFirst = edges.map((edge) => [strengthOf(edge), edge]).sort(([a], [b]) => a - b);
  for (const [strength, edge] of weakestFirst) {
    const isDimmed = hovered ? edge !== hovered : chosen && !edge.ends.includes(chosen);
    const emphasis = strength ** (showsWeights ? 1.4 : 2.6);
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
  const [weight, gradient, flow] = ["weights", "gradients", "flows"].map((part) => short(numberOf(part, hovered)));
  byId("tip").textContent = `weight ${weight}   gradient ${gradient}\nits mean size for one point ${flow}`;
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
