// Shows the steps that the engine worked out. There is no arithmetic on values or gradients here.
"use strict";

const byId = (id) => document.getElementById(id);
const { cards, steps } = JSON.parse(byId("lesson").textContent);
const svg = document.querySelector("#stage svg");
const root = steps.findLast((step) => step.phase !== "backward").card ?? Object.keys(cards)[0];
const seedStep = steps.findIndex((step) => step.phase === "seed");
let position = 0;
let selected = null;

// The side panel. Text goes in as text nodes, never as markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child));
  return made;
}

function numbers(shown) {
  if (!shown) return "?";
  if (shown.summary) return shown.summary;
  const cell = ({ text, exact, colour }) => {
    const made = element("td", "", text);
    made.title = exact;
    if (colour) made.style.background = colour;
    return made;
  };
  return element("table", "", ...shown.rows.map((row) => element("tr", "", ...row.map(cell))));
}

const term = (above, shown, below, look = "") =>
  element("div", `term ${look}`, element("small", "", above), numbers(shown), below && element("small", "", below));
const sign = (text) => element("span", "sign", text);
const equation = (...parts) => element("div", "equation", ...parts);
const note = (text) => element("p", "", text);
const block = (kicker, title, ...rest) => element("div", "", element("h2", "", kicker), element("h3", "", title), ...rest);
const line = ({ name, formula }) => (formula ? `${name} = ${formula}` : name);
const isStack = (id) => cards[id].kind === "folded";
const slope = (of, by) => (isStack(of) || isStack(by) ? "" : `∂${cards[of].name}/∂${cards[by].name}`);

const panels = {
  start: () => [
    block("Start", "Only the inputs are known",
      note("Press Next or → to compute one op at a time. The backward pass then sends the gradient back along each arrow."),
      note("Drag to pan, scroll to zoom, and click a node to see its numbers."),
      seedStep < 0 && note("There is no backward pass here: the result depends on nothing that needs a gradient.")),
  ],
  forward: ({ card }) => [
    block("Forward pass", line(cards[card]),
      equation(...cards[card].sources.slice(0, 8).map((id) => term(cards[id].name, cards[id].value)),
        cards[card].sources.length > 8 && sign("…"), sign("→"), term(cards[card].name, cards[card].value, "", "new"))),
  ],
  seed: ({ card }) => [
    block("Backward pass", `Start at ${cards[card].name}`,
      equation(term("gradient", cards[card].grad, slope(card, card), "new")),
      note(cards[card].grad.rows?.flat().length === 1
        ? "The derivative of the result with respect to itself is 1."
        : "The result has several elements. Each starts at 1, so these are the gradients of their sum.")),
  ],
  backward: (step) => [chainRule(step), accumulation(step)],
};

function chainRule(step) {
  const { card, to, local, contribution } = step;
  const kicker = "Backward pass";
  if (!contribution) {
    return block(kicker, `From ${cards[card].name} to ${cards[to].name}`,
      note("This arrow stands for many. Raise max_nodes, or explore a smaller graph, to see the arithmetic of each."));
  }
  const middle = local
    ? [sign("×"), term("local", local, slope(card, to), "local"), sign("=")]
    : [sign("→"), element("div", "term", element("small", "", "derivative of"), cards[card].formula), sign("→")];
  return block(kicker, line(cards[card]),
    equation(term("upstream", cards[card].grad, slope(root, card), "upstream"), ...middle,
      term("contribution", contribution, `to ${cards[to].name}`, "new contribution")),
    step.isSummed && note(`${cards[to].name} was broadcast, so the products are summed back to its shape.`),
    step.isDropped && note("A later op dropped the elements whose slope is not finite, so they contribute 0."));
}

function accumulation({ to, remaining, sum }) {
  const arrived = steps.slice(0, position + 1).filter((step) => step.to === to);
  const parts = arrived.slice(-6).flatMap((step, i, shown) => [
    sign("+"), term(`from ${cards[step.card].name}`, step.contribution, "", i === shown.length - 1 ? "new" : ""),
  ]).slice(arrived.length > 6 ? 0 : 1);
  const uses = arrived.length + remaining;
  const ending = position === steps.length - 1 && note("That was the last step: every gradient is complete.");
  if (uses === 1 && sum) return element("div", "", note(`${cards[to].name} is used once, so this is its whole gradient.`), ending);
  const total = remaining ? term("so far", sum, "", "waiting total") : term("gradient", cards[to].grad, slope(root, to), "total");
  const adding = uses > 1 ? [arrived.length > 6 && sign("…"), ...parts, sign("=")] : [];
  return block(uses > 1 ? "Contributions add up" : "Result", `Gradient of ${cards[to].name}`,
    equation(...adding, total),
    uses > 1 && note(`${cards[to].name} is used ${uses} times. ` + (remaining ? `Still to come: ${remaining}.` : "Its gradient is the sum over all of them.")),
    ending);
}

// The state of the graph after each step.

function stateAt(last) {
  const computed = new Set(), used = new Set(), complete = new Set(), partial = new Map();
  for (const step of steps.slice(0, last + 1)) {
    if (step.phase === "forward") computed.add(step.card);
    if (step.phase === "seed") complete.add(step.card);
    if (step.phase !== "backward") continue;
    used.add(`${step.card}_${step.position}`);
    if (step.remaining) partial.set(step.to, step.sum);
    else complete.add(step.to);
  }
  return { isKnown: (id) => !cards[id].isComputed || computed.has(id), used, complete, partial };
}

function showPartialSum(part, sum) {
  const box = part.getBBox();
  const text = document.createElementNS(svg.namespaceURI, "text");
  const cells = sum?.rows?.flat() ?? [];
  text.setAttribute("class", "partial");
  text.setAttribute("x", box.x + box.width / 2);
  text.setAttribute("y", box.y + box.height / 2);
  text.textContent = cells.length === 1 ? `${cells[0].text}…` : "adding…";
  part.after(text);
}

function render() {
  const step = steps[position];
  const { isKnown, used, complete, partial } = stateAt(position);
  svg.querySelectorAll(".partial").forEach((text) => text.remove());
  for (const [id, card] of Object.entries(cards)) {
    byId(id).classList.toggle("later", !isKnown(id));
    byId(id).classList.toggle("current", id === step.card || id === step.to);
    byId(id).classList.toggle("selected", id === selected);
    byId(`a_${id}_value`)?.classList.toggle("unknown", !isKnown(id));
    byId(`a_${id}_grad`)?.classList.toggle("unknown", !complete.has(id));
    if (partial.has(id) && !complete.has(id)) showPartialSum(byId(`a_${id}_grad`), partial.get(id));
    card.sources.forEach((_, i) => {
      const arrow = byId(`${id}_${i}`).classList;
      arrow.toggle("later", !isKnown(id));
      arrow.toggle("used", used.has(`${id}_${i}`));
      arrow.toggle("current", id === step.card && (step.phase === "forward" || step.position === i));
    });
  }
  document.body.classList.toggle("backward", seedStep >= 0 && position >= seedStep);
  byId("step").replaceChildren(...panels[step.phase](step));
  byId("selection").replaceChildren(...(selected ? [block("Selected", line(cards[selected]), equation(
    term("value", isKnown(selected) && cards[selected].value, "", "value"),
    cards[selected].grad && term("gradient", complete.has(selected) && cards[selected].grad, slope(root, selected), "grad"),
  ))] : []));
  byId("slider").value = position;
  byId("counter").textContent = `step ${position} of ${steps.length - 1}`;
  byId("first").disabled = byId("previous").disabled = position === 0;
  byId("next").disabled = byId("last").disabled = position === steps.length - 1;
}

function go(target) {
  position = Math.max(0, Math.min(target, steps.length - 1));
  render();
  reveal([steps[position].card, steps[position].to].filter(Boolean));
}

// The camera: the point of the picture that is at the middle of the stage, and pixels for each of its units.

const LEGIBLE = 0.85, LARGEST_FIT = 1.7;
const { width: wholeWidth, height: wholeHeight } = svg.viewBox.baseVal;
const camera = { x: 0, y: 0, scale: 1, isMoved: false };

function aim(changes) {
  Object.assign(camera, changes);
  const width = svg.clientWidth / camera.scale, height = svg.clientHeight / camera.scale;
  svg.setAttribute("viewBox", `${camera.x - width / 2} ${camera.y - height / 2} ${width} ${height}`);
}

function fit() {
  const scale = Math.min(0.96 * svg.clientWidth / wholeWidth, 0.96 * svg.clientHeight / wholeHeight, LARGEST_FIT);
  if (scale > 0) aim({ x: wholeWidth / 2, y: wholeHeight / 2, scale, isMoved: false });
}

function pointAt(clientX, clientY) {
  const stage = svg.getBoundingClientRect();
  return {
    x: camera.x + (clientX - stage.left - stage.width / 2) / camera.scale,
    y: camera.y + (clientY - stage.top - stage.height / 2) / camera.scale,
  };
}

function zoom(factor, about = camera) {
  const scale = Math.max(0.02, Math.min(camera.scale * factor, 8)), kept = camera.scale / scale;
  aim({ x: about.x + (camera.x - about.x) * kept, y: about.y + (camera.y - about.y) * kept, scale, isMoved: true });
}

// Bring nodes into view, large enough to read unless the reader has chosen the zoom.
function reveal(ids) {
  if (!ids.length) return;
  const stage = svg.getBoundingClientRect(), boxes = ids.map((id) => byId(id).getBoundingClientRect());
  const [left, top] = ["left", "top"].map((side) => Math.min(...boxes.map((box) => box[side])));
  const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...boxes.map((box) => box[side])));
  const room = 0.9 * camera.scale * Math.min(stage.width / (right - left), stage.height / (bottom - top));
  const scale = camera.isMoved || camera.scale >= LEGIBLE ? camera.scale : Math.max(camera.scale, Math.min(1, room));
  const isInView = left >= stage.left && right <= stage.right && top >= stage.top && bottom <= stage.bottom;
  if (isInView && scale === camera.scale) return;
  if (scale > room && ids.length > 1) return reveal(ids.slice(1));
  aim({ ...pointAt((left + right) / 2, (top + bottom) / 2), scale });
}

let drag = null;
svg.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, from: { ...camera }, node: event.target.closest(".node"), isClick: true };
  svg.setPointerCapture(event.pointerId);
});
svg.addEventListener("pointermove", (event) => {
  if (!drag) return;
  const dx = event.clientX - drag.x, dy = event.clientY - drag.y;
  drag.isClick &&= Math.hypot(dx, dy) < 4;
  if (!drag.isClick) aim({ x: drag.from.x - dx / camera.scale, y: drag.from.y - dy / camera.scale, isMoved: true });
});
svg.addEventListener("pointerup", () => {
  if (drag?.isClick) select(drag.node?.id ?? null);
  drag = null;
});
svg.addEventListener("pointercancel", () => { drag = null; });
svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), pointAt(event.clientX, event.clientY));
}, { passive: false });
new ResizeObserver(() => (camera.isMoved ? aim({}) : fit())).observe(byId("stage"));

// Selection and search.

let matches = [];

function select(id) {
  selected = id;
  render();
}

function nextMatch() {
  const at = (matches.indexOf(selected) + 1) % matches.length;
  byId("found").textContent = matches.length ? `${at + 1} of ${matches.length}` : byId("search").value && "no match";
  select(matches[at] ?? null);
  if (selected) reveal([selected]);
}

byId("search").addEventListener("input", ({ target }) => {
  const query = target.value.trim().toLowerCase();
  const rank = ({ name, formula, keywords }) =>
    [name.toLowerCase() === query, name.toLowerCase().includes(query), `${formula} ${keywords}`.toLowerCase().includes(query)].indexOf(true);
  matches = Object.keys(cards).filter((id) => query && rank(cards[id]) >= 0).sort((a, b) => rank(cards[a]) - rank(cards[b]));
  for (const id of Object.keys(cards)) byId(id).classList.toggle("match", matches.includes(id));
  selected = null;
  nextMatch();
});

// Each button, with its key and what it does.

const controls = {
  first: ["Home", () => go(0)],
  previous: ["ArrowLeft", () => go(position - 1)],
  next: ["ArrowRight", () => go(position + 1)],
  backward: ["b", () => seedStep >= 0 && go(seedStep)],
  last: ["End", () => go(steps.length)],
  "zoom-out": ["-", () => zoom(0.8)],
  "zoom-in": ["+", () => zoom(1.25)],
  fit: ["f", fit],
};
for (const [id, [, action]] of Object.entries(controls)) byId(id).addEventListener("click", action);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === byId("search")) {
    if (event.key === "Enter") nextMatch();
    if (event.key === "Escape") {
      event.preventDefault(); // which would empty the box, but leave its matches marked
      event.target.blur();
    }
    return;
  }
  const action = event.key === "/"
    ? () => byId("search").select()
    : Object.values(controls).find(([key]) => key.toLowerCase() === event.key.toLowerCase())?.[1];
  if (!action) return;
  event.preventDefault();
  action();
});

byId("slider").max = steps.length - 1;
byId("slider").addEventListener("input", ({ target }) => go(Number(target.value)));
byId("backward").disabled = seedStep < 0;
fit();
render();
