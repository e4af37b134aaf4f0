// An opened card: a box with its members in rows, each row made from those above it. A member may be open in its turn.

const PAGE = 24; // members in a box at a time
const opened = new Map(); // for each open item, the page that it shows
const tiles = new Map(); // the elements that stand for items, in the place of Graphviz's or where it has none

function svgElement(tag, attributes) {
  const made = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function opener(isOpen, name, onclick) {
  const label = `${isOpen ? "Close" : "Open"} ${name}`;
  return Object.assign(button("opener", isOpen ? "−" : "+", onclick), { ariaLabel: label, title: label, ariaExpanded: isOpen });
}

function tile(item) {
  const title = element("span", "", element("b", "", item.name), item.formula && ` = ${item.formula}`, item.module && element("small", "", ` ${item.module}`));
  const heading = element("div", "heading", title, item.members.length > 0 && opener(opened.has(item), item.module || item.name, () => toggle(item)));
  const row = (word, shown) => isGiven(shown) && element("div", `row ${shown.hasNaN ? "bad" : ""}`, element("small", "", word), briefly(shown));
  const isNumber = item.kind === "constant" && !item.value.shape?.length;
  const made = opened.has(item)
    ? element("div", "tile open", heading, ...contents(item))
    : element("div", `tile ${item.kind}`, heading, !isNumber && row("value", item.value), row("grad", item.grad));
  made.classList.toggle("origin", item === parts[lesson.alarm?.part]);
  tiles.set(item, Object.assign(made, { item }));
  return made;
}

function contents(item) {
  const { members } = item, first = opened.get(item) * pageSize(item), shown = members.slice(first, first + pageSize(item));
  const turn = (by, text, ariaLabel, disabled) =>
    Object.assign(button("", text, () => turnPage(item, opened.get(item) + by)), { ariaLabel, disabled });
  const pager = shown.length < members.length && element("div", "pager",
    turn(-1, "‹", "Earlier members", !first),
    `${counted(first + 1)} to ${counted(first + shown.length)} of ${counted(members.length)}`,
    turn(1, "›", "Later members", first + shown.length === members.length));
  const arrows = arrowsAmong(shown);
  const body = element("div", "members", ...inRows(shown, arrows).map((row) => element("div", "rank", ...row.map(tile))));
  return [pager, Object.assign(body, { arrows })];
}

// A module is easier to follow in one piece than a stack is.
const pageSize = (item) => (item.kind === "folded" ? PAGE : 3 * PAGE);

function arrowsAmong(members) {
  const owners = new Map(members.flatMap((member) => nodesIn(member).map((node) => [node, member])));
  return members.flatMap((to) => {
    const sources = new Set(nodesIn(to).flatMap((node) => node.operands.map((operand) => owners.get(operand))));
    return [...sources].filter((from) => from && from !== to).map((from) => ({ from, to }));
  });
}

// Each member lies one row above the first that uses it. Members come after what they were made from.
function inRows(members, arrows) {
  const heights = new Map(members.map((member) => [member, 0]));
  for (const { from, to } of arrows.toReversed()) heights.set(from, Math.max(heights.get(from), heights.get(to) + 1));
  const levels = [...new Set(heights.values())].sort((a, b) => b - a);
  return levels.map((level) => members.filter((member) => heights.get(member) === level));
}

// Once the browser has placed the members. An arrow that skips rows swings out to the side, clear of them.
function drawArrows(body) {
  const place = (item) => {
    const { offsetLeft: left, offsetTop: top, offsetWidth: width, offsetHeight: height } = tiles.get(item);
    return { left, top, middle: left + width / 2, bottom: top + height, centre: top + Math.min(height / 2, 20) };
  };
  const paths = body.arrows.map(({ from, to }) => {
    const [a, b] = [place(from), place(to)];
    const between = [...body.children].filter((rank) => rank.offsetTop > a.bottom && rank.offsetTop + rank.offsetHeight < b.top);
    if (!between.length) {
      const x = b.middle + Math.max(-30, Math.min((a.middle - b.middle) / 4, 30)), y = (a.bottom + b.top) / 2;
      return `M${a.middle} ${a.bottom}C${a.middle} ${y} ${x} ${y} ${x} ${b.top - 5}v5m-3 -6l3 6l3 -6`;
    }
    const side = Math.min(a.left, b.left, ...between.map((rank) => rank.firstChild.offsetLeft)) - 10 - Math.min(2 * between.length, 12);
    const [start, end] = [a.bottom + 9, b.top - 11];
    return `M${a.middle} ${a.bottom}V${start}H${side}V${end}H${b.left + 14}V${b.top}m-3 -6l3 6l3 -6`;
  });
  body.append(svgElement("svg", {}));
  body.lastChild.append(svgElement("path", { d: paths.join("") }));
}
