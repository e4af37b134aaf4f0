// Stepping, selecting and opening, and the controls that ask for them.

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

function showPartialSum(cell, sum) {
  const { x, y, width, height } = cell.getBBox();
  const text = svgElement("text", { class: "partial", x: x + width / 2, y: y + height / 2 });
  text.textContent = isGiven(sum) && product(sum.shape ?? []) === 1 ? `${briefly(sum)}…` : "adding…";
  cell.after(text);
}

const cardsOfStep = () => [steps[state.position].card, steps[state.position].to].filter(Boolean).map((id) => cards[id]);

function render() {
  const { position, selected, matches } = state, step = steps[position];
  const { isKnown, used, complete, partial } = stateAt(position);
  svg.querySelectorAll(".partial").forEach((text) => text.remove());
  for (const [id, card] of Object.entries(cards)) {
    byId(id).classList.toggle("later", !isKnown(id));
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
  const visible = [...Object.values(cards), ...tiles.keys()];
  const marked = { current: cardsOfStep(), selected: [selected], match: visible.filter((item) => matches.has(item)) };
  for (const [name, chosen] of Object.entries(marked)) {
    stage.querySelectorAll(`:is(.node, .tile).${name}`).forEach((one) => one.classList.remove(name));
    for (const item of chosen) if (item) shownAs(item)?.classList.add(name);
  }
  document.body.classList.toggle("backward", seedStep >= 0 && position >= seedStep);
  byId("step").replaceChildren(...stepPanels[step.phase](step));
  byId("selection").replaceChildren(...(selected ? [selectionPanel(selected)] : []));
  byId("slider").value = position;
  byId("counter").textContent = `step ${position} of ${steps.length - 1}`;
  byId("first").disabled = byId("previous").disabled = position === 0;
  byId("next").disabled = byId("last").disabled = position === steps.length - 1;
}

function go(target) {
  state.position = Math.max(0, Math.min(target, steps.length - 1));
  render();
  byId("step").parentNode.scrollTop = 0;
  reveal(cardsOfStep().map(shownAs));
}

function select(item) {
  state.selected = item;
  render();
  const panel = byId("selection").parentNode;
  if (item) panel.scrollTop = byId("selection").offsetTop - panel.offsetTop;
}

function rearrange(target) {
  arrange();
  render();
  zoomTo(target());
}

let openedOnTheWay = []; // by the last jump; they close again at the next one

function toggle(item) {
  openedOnTheWay = [];
  if (!opened.delete(item)) opened.set(item, 0);
  openAround(item);
  rearrange(() => shownAs(item));
}

function turnPage(item, page) {
  opened.set(item, page);
  rearrange(() => shownAs(item));
}

function toggleCluster(id) {
  if (!closed.delete(id)) closed.add(id);
  rearrange(() => covers.get(id) ?? clusters[id].frame);
}

// Returns the items that this opened.
function openAround(item) {
  const path = [...ancestors(item), item], newly = ancestors(item).filter((holder) => !opened.has(holder));
  path.slice(1).forEach((member, i) => opened.set(path[i], Math.floor(path[i].members.indexOf(member) / pageSize(path[i]))));
  for (const id of clustersAround(path[0].id)) closed.delete(id);
  return newly;
}

function jumpTo(item) {
  const wasPlain = !opened.size && !closed.size;
  for (const holder of openedOnTheWay) opened.delete(holder);
  openedOnTheWay = item ? openAround(item) : [];
  if (!wasPlain || opened.size) arrange();
  select(item);
  if (item) zoomTo(shownAs(item));
}

// Each button, with its key and what it does.
const controls = {
  first: ["Home", () => go(0)],
  previous: ["ArrowLeft", () => go(state.position - 1)],
  next: ["ArrowRight", () => go(state.position + 1)],
  backward: ["b", () => seedStep >= 0 && go(seedStep)],
  last: ["End", () => go(steps.length)],
  "zoom-out": ["-", () => zoom(0.8)],
  "zoom-in": ["+", () => zoom(1.25)],
  fit: ["f", fit],
};
for (const [id, [, action]] of Object.entries(controls)) byId(id).addEventListener("click", action);
const KEYS = new Map([
  ...Object.values(controls).map(([key, action]) => [key.toLowerCase(), action]),
  ["/", () => byId("search").select()],
  ["o", () => state.selected?.members.length && toggle(state.selected)],
]);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=range])")) {
    if (event.key === "Enter" && event.target === byId("search")) nextMatch(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") {
      event.preventDefault(); // which would empty the search box, but leave its matches marked
      event.target.blur();
    }
    return;
  }
  if (!KEYS.has(event.key.toLowerCase())) return;
  event.preventDefault();
  KEYS.get(event.key.toLowerCase())();
});

byId("search").addEventListener("input", ({ target }) => search(target.value));
byId("slider").max = steps.length - 1;
byId("slider").addEventListener("input", ({ target }) => go(Number(target.value)));
byId("backward").disabled = seedStep < 0;
announceNaN();
render();
whenMeasurable(() => {
  followPointers((target) => select(target.closest(".tile")?.item ?? cards[target.closest(".node")?.id] ?? null));
  arrange();
  fit();
});
