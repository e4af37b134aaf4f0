// The editor of one neuron: a field for each weight that leads into it, and for its bias.

import { byId, element, short } from "./drawing.js";
import { on, server, state } from "./state.js";

const HEALTH = {
  dead: "Dead: it gives 0 for every training point, so no gradient passes through it.",
  saturated: "Saturated: most training points lie where its curve is flat, so little gradient passes through it.",
};
const dialog = byId("editor");
let opened = null;
let typedIn = null; // the field whose text has not been sent yet; all the others follow the training

export function unitName(layer, unit) {
  if (layer < state.settings.layers.length) return `Layer ${layer + 1}, neuron ${unit + 1}`;
  return state.scene.classes.length > 2 ? `Output for class ${state.scene.classes[unit]}` : "Output";
}

function sourceName(layer, source) {
  if (source === null) return "bias";
  return layer ? `neuron ${source + 1}` : state.catalogue.table.features.item.options[state.settings.features[source]];
}

export function editUnit(layer, unit, firstSource = 0) {
  const rows = [...state.frame.weights[layer][unit].keys(), null].map((source) => {
    const name = sourceName(layer, source);
    const input = element("input", { type: "number", step: 0.1, ariaLabel: name });
    input.oninput = () => (typedIn = input);
    input.onchange = input.onblur = () => {
      if (typedIn !== input) return;
      typedIn = null;
      server.send({ do: "edit", layer, unit, source, value: input.value });
    };
    const gradient = element("td");
    return {
      source,
      input,
      gradient,
      row: element("tr", {}, element("td", {}, name), element("td", {}, input), gradient),
    };
  });
  const tile = byId(`unit-${layer + 1}-${unit}`);
  opened = { layer, unit, rows, tile };
  tile.classList.add("selected");
  byId("editor-title").textContent = unitName(layer, unit);
  dialog.querySelector("tbody").replaceChildren(...rows.map(({ row }) => row));
  showNumbers();
  dialog.showModal();
  const { left, top } = tile.getBoundingClientRect();
  dialog.style.left = `${Math.max(8, left - dialog.offsetWidth - 14)}px`;
  dialog.style.top = `${Math.max(8, Math.min(top - 40, innerHeight - dialog.offsetHeight - 8))}px`;
  rows[firstSource].input.focus();
  rows[firstSource].input.select();
}

function showNumbers() {
  if (!opened) return;
  const { layer, unit, rows } = opened;
  const { weights, biases, gradients, biasGradients, health } = state.frame;
  byId("editor-health").textContent = HEALTH[health[layer]?.[unit]] ?? "";
  for (const { source, input, gradient } of rows) {
    const value = source === null ? biases[layer][unit] : weights[layer][unit][source];
    const text = value === null ? "" : String(+value.toPrecision(4));
    if (input !== typedIn && input.value !== text) {
      input.value = text;
      if (input === document.activeElement) input.select(); // so that typing replaces it
    }
    gradient.textContent = short(source === null ? biasGradients[layer][unit] : gradients[layer][unit][source]);
  }
}

function forget() {
  opened?.tile.classList.remove("selected");
  opened = typedIn = null;
}

dialog.onkeydown = ({ key }) => {
  if (key === "Escape") typedIn = null;
};
dialog.onclose = () => dialog.open || forget();
dialog.onpointerdown = ({ clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (clientX < left || clientX > right || clientY < top || clientY > bottom) dialog.close();
};
on("scene", () => {
  forget();
  dialog.close();
});
on("frame", showNumbers);
on("error", (message) => message && showNumbers());
