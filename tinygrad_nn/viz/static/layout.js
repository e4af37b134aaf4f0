// Opening and closing in place. Graphviz laid the picture out once. When a card grows or a module shrinks, each axis is
// stretched or squeezed where that lies, so everything keeps its order and nothing overlaps.

const CLEARANCE = 7, SAMPLES = 16;
const closed = new Set(); // of the clusters' ids
const covers = new Map(); // the element that stands for each closed cluster
const graph = svg.querySelector("g");
graph.removeAttribute("transform");
graph.querySelector(":scope > polygon").remove(); // the white ground
const caption = svgElement("g", {});
caption.append(...graph.querySelectorAll(":scope > :not(g)"));
graph.append(caption);

const homes = new Map(); // where Graphviz put things

// In a frame that is not shown yet, as in a notebook's other tab, nothing has a size.
function whenMeasurable(start) {
  const observer = new ResizeObserver(() => {
    if (!stage.clientWidth) return;
    observer.disconnect();
    whenMeasurable(start);
  });
  if (!stage.clientWidth) return observer.observe(stage);
  for (const one of [graph, caption, ...svg.querySelectorAll(".node")]) homes.set(one, one.getBBox());
  for (const id of Object.keys(clusters)) { // the outline becomes a rectangle, which can be resized
    const [outline, ...words] = byId(id).children, heading = svgElement("g", {});
    const frame = svgElement("rect", { rx: 12, fill: outline.getAttribute("fill"), stroke: outline.getAttribute("stroke") });
    homes.set(frame, outline.getBBox());
    heading.append(...words);
    byId(id).replaceChildren(frame, heading);
    homes.set(heading, heading.getBBox());
    Object.assign(clusters[id], { frame, heading });
  }
  start();
}

const arrows = Object.values(cards).flatMap((card) => card.sources.map((from, i) => {
  const group = byId(`${card.id}_${i}`), [path, head, label] = ["path", "polygon", "text"].map((tag) => group.querySelector(tag));
  return { from, to: card.id, group, path, head, label, home: path.cloneNode(), tip: head.getAttribute("points") };
}));

// Clusters are listed outermost first.
const clustersAround = (id) => Object.keys(clusters).filter((key) => clusters[key].cards.includes(id));
const closedAround = (id) => (closed.size ? clustersAround(id).find((key) => closed.has(key)) : undefined);
const shownAs = (item) => (item.id && covers.get(closedAround(item.id))) || tiles.get(item) || byId(item.id);

// A function from old places to new ones along one axis, which gives each box the length that it now needs.
function stretch(boxes, start, length) {
  const spans = boxes.map(({ home, size }) => ({
    low: home[start] - CLEARANCE,
    high: home[start] + home[length] + CLEARANCE,
    rate: (size[length] + 2 * CLEARANCE) / (home[length] + 2 * CLEARANCE),
  }));
  const knots = [...new Set(spans.flatMap(({ low, high }) => [low, high]))].sort((a, b) => a - b);
  const rates = knots.map((knot) => Math.max(0, ...spans.filter(({ low, high }) => low <= knot && knot < high).map(({ rate }) => rate)) || 1);
  const moved = [knots[0]];
  for (let i = 1; i < knots.length; i++) moved.push(moved[i - 1] + rates[i - 1] * (knots[i] - knots[i - 1]));
  return (place) => {
    const i = knots.findLastIndex((knot) => knot <= place);
    return i < 0 ? place : moved[i] + rates[i] * (place - knots[i]);
  };
}

function arrange() {
  tiles.clear();
  covers.clear();
  const boxes = new Map(caption.children.length ? [["caption", { home: homes.get(caption), shown: caption }]] : []); // by the id of a card or a cluster
  const openClusters = [];
  for (const [id, cluster] of Object.entries(clusters)) {
    const around = clustersAround(cluster.cards[0]), outermost = around.slice(0, around.indexOf(id) + 1).find((key) => closed.has(key));
    byId(id).classList.toggle("gone", Boolean(outermost));
    if (!outermost) openClusters.push(id);
    if (outermost !== id) continue;
    const heading = element("div", "heading", element("b", "", cluster.title), opener(false, cluster.title, () => toggleCluster(id)));
    covers.set(id, element("div", "tile module", heading));
    boxes.set(id, { home: homes.get(cluster.frame), shown: covers.get(id) });
  }
  for (const card of Object.values(cards)) {
    const isCovered = Boolean(closedAround(card.id));
    byId(card.id).classList.toggle("gone", isCovered || opened.has(card));
    if (!isCovered) boxes.set(card.id, { home: homes.get(byId(card.id)), shown: opened.has(card) ? tile(card) : byId(card.id) });
  }
  overlay.replaceChildren(...[...boxes.values()].map(({ shown }) => shown).filter((shown) => shown instanceof HTMLElement));
  overlay.querySelectorAll(".members").forEach(drawArrows);
  for (const box of boxes.values()) box.size = box.shown.offsetWidth ? { width: box.shown.offsetWidth, height: box.shown.offsetHeight } : box.home;

  const headings = openClusters.map((id) => homes.get(clusters[id].heading)).map((home) => ({ home, size: home }));
  const [across, down] = [["x", "width"], ["y", "height"]].map((axis) => stretch([...boxes.values(), ...headings], ...axis));
  const moved = ({ x, y, width, height }) =>
    ({ x: across(x), y: down(y), width: across(x + width) - across(x), height: down(y + height) - down(y) });
  const shift = (one, from, to) => one.setAttribute("transform", `translate(${to.x - from.x} ${to.y - from.y})`);
  const pin = (one, x, y) => overlay.append(Object.assign(one, { style: `position: absolute; left: ${x}px; top: ${y}px` }));

  for (const id of openClusters) {
    const { frame, heading, title } = clusters[id], place = moved(homes.get(frame));
    for (const [name, value] of Object.entries(place)) frame.setAttribute(name, value);
    shift(heading, homes.get(frame), place);
    pin(opener(true, title, () => toggleCluster(id)), place.x + place.width - 14, place.y - 6);
  }
  for (const [id, box] of boxes) {
    const { home, size: { width, height }, shown } = box;
    const room = moved({ x: home.x - CLEARANCE, y: home.y - CLEARANCE, width: home.width + 2 * CLEARANCE, height: home.height + 2 * CLEARANCE });
    const place = (box.place = { x: room.x + (room.width - width) / 2, y: room.y + (room.height - height) / 2, width, height });
    if (shown instanceof HTMLElement) pin(shown, place.x, place.y);
    else shift(shown, home, place);
    if (cards[id]?.members.length && !opened.has(cards[id])) pin(opener(false, cards[id].module || cards[id].name, () => toggle(cards[id])), place.x + width - 12, place.y - 8);
  }
  for (const arrow of arrows) {
    const [from, to] = [arrow.from, arrow.to].map((id) => boxes.get(closedAround(id) ?? id));
    arrow.group.classList.toggle("gone", from === to);
    if (from !== to) route(arrow, from, to, ({ x, y }) => ({ x: across(x), y: down(y) }));
  }
  camera.whole = moved(homes.get(graph));
}

// An arrow follows its old course through the stretched plane, from the rim of one box to the rim of the other.
function route(arrow, { place: from, home: oldFrom }, { place: to, home: oldTo }, move) {
  const { path, head, label, home, tip } = arrow;
  if (label) {
    const old = { x: +label.getAttribute("x"), y: +label.getAttribute("y") }, now = move(old);
    label.setAttribute("transform", `translate(${now.x - old.x} ${now.y - old.y})`);
  }
  if (!tiles.size && !covers.size) {
    path.setAttribute("d", home.getAttribute("d"));
    return head.setAttribute("points", tip);
  }
  arrow.course ??= Array.from({ length: SAMPLES + 1 }, (_, i) => home.getPointAtLength((home.getTotalLength() * i) / SAMPLES));
  const centre = (box) => ({ x: box.x + box.width / 2, y: box.y + box.height / 2 });
  const reach = (box, { x, y }) => Math.max(Math.abs(x - centre(box).x) / (box.width / 2), Math.abs(y - centre(box).y) / (box.height / 2));
  const rim = (box, point) => {
    const { x, y } = centre(box), part = 1 / reach(box, point);
    return { x: x + (point.x - x) * part, y: y + (point.y - y) * part };
  };
  const isClear = (point) => [from, to].every((box) => reach({ x: box.x - 9, y: box.y - 9, width: box.width + 18, height: box.height + 18 }, point) > 1);
  const course = arrow.course.filter((point) => [oldFrom, oldTo].every((box) => reach(box, point) > 1)).map(move).filter(isClear);
  const start = rim(from, course[0] ?? centre(to)), end = rim(to, course.at(-1) ?? centre(from)), last = course.at(-1) ?? start;
  const angle = Math.atan2(last.y - end.y, last.x - end.x);
  const back = (turn) => `${end.x + 8 * Math.cos(angle + turn)},${end.y + 8 * Math.sin(angle + turn)}`;
  path.setAttribute("d", `M${[start, ...course].map(({ x, y }) => `${x},${y}`).join(" ")} ${back(0)}`);
  head.setAttribute("points", `${end.x},${end.y} ${back(0.33)} ${back(-0.33)}`);
}
