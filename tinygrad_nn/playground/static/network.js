// The diagram's columns of neurons, each a button that shows its heat map, and the buttons that reshape the network.

import { byId, element, heatMap, planes } from "./drawing.js";
import { drawEdges, placeEdges } from "./edges.js";
import { editUnit, unitName } from "./editor.js";
import { on, publish, state, update } from "./state.js";

const STEPPER_WIDTH = 66; // columns that are closer than this stack their buttons
const MAP_PIXELS = 40;
const DEPTH = 0.82; // of the colours
const MOVES = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
let tiles = []; // by column: all features, each hidden layer, the outputs

const table = () => state.catalogue.table;
const clamp = (number, low, high) => Math.max(low, Math.min(high, number));
const resized = (size, by) => clamp(size + by, table().layers.item.low, table().layers.item.high);

byId("add-layer").onclick = () =>
  update("layers", (sizes) => [...sizes, sizes.at(-1) ?? table().layers.item.default].slice(0, table().layers.most));
byId("remove-layer").onclick = () => update("layers", (sizes) => sizes.slice(0, -1));

function hiddenColumn(layer) {
  const button = (by, textContent, verb) =>
    element("button", {
      id: `${verb.toLowerCase()}-neuron-${layer}`,
      textContent,
      ariaLabel: `${verb} a neuron in layer ${layer + 1}`,
      onclick: () => update("layers", (sizes) => sizes.map((n, i) => (i === layer ? resized(n, by) : n))),
    });
  const stepper = element("div", { className: "stepper" }, button(-1, "−", "Remove"), element("span"), button(1, "+", "Add"));
  return element("div", { className: "column" }, stepper, element("div", { className: "units" }));
}

function tile(column, row, name, onclick) {
  const button = element("button", { id: `unit-${column}-${row}`, className: "unit", ariaLabel: name, onclick });
  button.tabIndex = row ? -1 : 0; // Tab goes from column to column, and the arrows do the rest
  button.append(element("canvas"));
  button.onpointerenter = () => publish({ preview: { column, row, name } });
  button.onfocus = () => button.matches(":focus-visible") && button.onpointerenter();
  button.onpointerleave = button.onblur = () => publish({ preview: null });
  button.onkeydown = (event) => {
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    const [across, down] = MOVES[event.key];
    const units = tiles[column + across] ?? tiles[column];
    units[clamp(row + down, 0, units.length - 1)].focus();
  };
  return button;
}

function featureTile([name, label], row) {
  const toggled = (names) => (names.includes(name) ? names.filter((other) => other !== name) : [...names, name]);
  const button = tile(0, row, label, () => update("features", toggled));
  button.dataset.feature = name;
  button.append(element("span", { textContent: label }));
  return button;
}

// The buttons that reshape the network outlive its runs: a click is lost if its button is replaced before it ends.
function showColumns(layers, neurons) {
  const columns = byId("columns").children;
  while (columns.length > layers.length + 2) columns[columns.length - 2].remove();
  while (columns.length < layers.length + 2) columns[columns.length - 1].before(hiddenColumn(columns.length - 2));
  layers.forEach((size, layer) => {
    const [remove, count, add] = columns[layer + 1].firstChild.children;
    count.textContent = size;
    [remove.ariaDisabled, add.ariaDisabled] = [-1, 1].map((by) => resized(size, by) === size);
  });
  neurons.forEach((units, layer) => columns[layer + 1].lastChild.replaceChildren(...units));
  const features = columns[0].lastChild;
  if (!features.children.length) features.append(...Object.entries(table().features.item.options).map(featureTile));
  for (const button of features.children) button.ariaPressed = state.settings.features.includes(button.dataset.feature);
  tiles = [[...features.children], ...neurons];
}

on("scene", (scene) => {
  const { layers } = state.settings;
  const focused = document.activeElement.id;
  state.preview = null;
  placeEdges([]); // the old ones have no weights in the new frame
  const neurons = state.frame.biases.map((biases, layer) =>
    biases.map((_, unit) => tile(layer + 1, unit, unitName(layer, unit), () => editUnit(layer, unit))),
  );
  showColumns(layers, neurons);
  byId("depth").textContent = `${layers.length} hidden layer${layers.length === 1 ? "" : "s"}`;
  byId("add-layer").ariaDisabled = layers.length === table().layers.most;
  byId("remove-layer").ariaDisabled = !layers.length;
  planes(scene.features).forEach((plane, row) =>
    heatMap(tiles[0][row].firstChild, [plane], MAP_PIXELS, { depth: DEPTH }),
  );
  layOut();
  if (focused) byId(focused)?.focus();
});

on("frame", (frame) => {
  [...frame.maps, frame.surface].forEach((maps, layer) =>
    planes(maps).forEach((plane, unit) => {
      const button = tiles[layer + 1][unit];
      heatMap(button.firstChild, [plane], MAP_PIXELS, { depth: DEPTH, tint: tintOf(layer + 1, unit) });
      const mark = frame.health[layer]?.[unit] ?? "";
      if (button.title === mark) return;
      button.title = mark;
      for (const kind of ["dead", "saturated"]) button.classList.toggle(kind, kind === mark);
    }),
  );
  drawEdges();
});

// Among several outputs, each has the colour of its class.
const tintOf = (column, row) => (column === tiles.length - 1 && tiles[column].length > 1 ? row : null);

export function mapOf({ column, row }) {
  const { scene, frame } = state;
  return { plane: planes([scene.features, ...frame.maps, frame.surface][column])[row], tint: tintOf(column, row) };
}

function layOut() {
  if (!tiles.length) return;
  const { clientWidth, classList, style } = byId("network");
  classList.toggle("tight", (clientWidth - 112) / (tiles.length - 1) < STEPPER_WIDTH);
  const pitch = Math.min(82, tiles[0][0].parentNode.clientHeight / Math.max(...tiles.map((units) => units.length)));
  const size = Math.floor(Math.min(0.72 * pitch, classList.contains("tight") ? 28 : 52, (0.45 * clientWidth) / tiles.length));
  style.setProperty("--tile", `${size}px`);
  style.setProperty("--gap", `${Math.floor(pitch - size)}px`);
  placeEdges([tiles[0].filter((button) => button.ariaPressed === "true"), ...tiles.slice(1)]);
}

new ResizeObserver(layOut).observe(byId("network"));
