// Search, over every item whether it is drawn or not, and the notice of a NaN.

let found = [];

// A node that shows as a card or as a group is found there, and not a second time inside it.
const searchable = items.filter((item) => item.id || (!item.node.card && item.parent.node !== item.node));
const holds = (what) => (item) => item.node && (item.value[what] || item.grad?.[what]);
const SPECIAL = { nan: holds("hasNaN"), inf: holds("hasInfinity"), "∞": holds("hasInfinity") };
const origin = lesson.alarm && itemFor(parts[lesson.alarm.part]);

// Lower is better, and -1 is no match.
function rank(item, query) {
  item.words ??= [item.name, `${item.formula} ${item.module ?? ""} ${item.node?.op ?? ""}`].map((text) => text.toLowerCase());
  const [name, rest] = item.words, isSpecial = Object.hasOwn(SPECIAL, query) && Boolean(SPECIAL[query](item));
  return [name === query, isSpecial && item === origin, isSpecial, name.includes(query), rest.includes(query)].indexOf(true);
}

function search(text) {
  const query = text.trim().toLowerCase();
  const ranked = query ? searchable.map((item) => [rank(item, query), item]).filter(([place]) => place >= 0) : [];
  found = ranked.sort(([a, one], [b, other]) => a - b || !one.id - !other.id).map(([, item]) => item);
  Object.assign(state, { matches: new Set(found), selected: null });
  nextMatch(1);
}

function nextMatch(by) {
  const at = (found.indexOf(state.selected) + by + found.length) % found.length;
  byId("found").textContent = found.length ? `${counted(at + 1)} of ${counted(found.length)}` : byId("search").value && "no match";
  if (found.length && Object.hasOwn(SPECIAL, byId("search").value.trim().toLowerCase())) return jumpToNaN(found[at]);
  jumpTo(found[at] ?? null);
}

// A card shows its NaN only once the steps have reached it.
function jumpToNaN(item) {
  const isInValue = item.value.hasNaN || item.value.hasInfinity;
  if (item.id) state.position = Math.max(state.position, isInValue ? valueStep(item) : gradientStep(item));
  jumpTo(item);
}

function announceNaN() {
  const first = origin ?? searchable.find(SPECIAL.nan);
  if (!first) return;
  const text = origin
    ? `${lesson.alarm.text.replace(/here$/, "at")} ${line(origin)}.`
    : `There is a NaN in ${line(first)}. It reaches neither the result nor an input's gradient.`;
  byId("alarm").replaceChildren(element("span", "", text), button("", "Go to it", () => jumpToNaN(first)));
  byId("alarm").classList.toggle("harmless", !origin);
}
