// The camera: the point of the picture that is at the middle of the stage, and pixels for each of its units.

const LEGIBLE = 0.85, LARGEST_FIT = 1.7;
const stage = byId("stage"), svg = stage.querySelector("svg"), overlay = byId("overlay");
const camera = { x: 0, y: 0, scale: 1, isMoved: false, whole: null };

function aim(changes) {
  Object.assign(camera, changes);
  const width = stage.clientWidth / camera.scale, height = stage.clientHeight / camera.scale;
  const left = camera.x - width / 2, top = camera.y - height / 2;
  svg.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
  overlay.style.transform = `scale(${camera.scale}) translate(${-left}px, ${-top}px)`;
}

function fit() {
  const { x, y, width, height } = camera.whole;
  const scale = Math.min(0.96 * stage.clientWidth / width, 0.96 * stage.clientHeight / height, LARGEST_FIT);
  if (scale > 0) aim({ x: x + width / 2, y: y + height / 2, scale, isMoved: false });
}

function pointAt(clientX, clientY) {
  const frame = stage.getBoundingClientRect();
  return {
    x: camera.x + (clientX - frame.left - frame.width / 2) / camera.scale,
    y: camera.y + (clientY - frame.top - frame.height / 2) / camera.scale,
  };
}

function zoom(factor, about = camera) {
  const scale = Math.max(0.02, Math.min(camera.scale * factor, 8)), kept = camera.scale / scale;
  aim({ x: about.x + (camera.x - about.x) * kept, y: about.y + (camera.y - about.y) * kept, scale, isMoved: true });
}

// Where some elements are on the screen, and the scale at which they would just fill the stage.
function extent(elements) {
  const frame = stage.getBoundingClientRect(), boxes = elements.map((one) => one.getBoundingClientRect());
  const [left, top] = ["left", "top"].map((side) => Math.min(...boxes.map((box) => box[side])));
  const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...boxes.map((box) => box[side])));
  return {
    centre: pointAt((left + right) / 2, (top + bottom) / 2),
    room: 0.9 * camera.scale * Math.min(frame.width / (right - left), frame.height / (bottom - top)),
    isInView: left >= frame.left && right <= frame.right && top >= frame.top && bottom <= frame.bottom,
  };
}

// Bring elements into view, large enough to read unless the reader has chosen the zoom.
function reveal(elements) {
  if (!elements.length || !stage.clientHeight) return;
  const { centre, room, isInView } = extent(elements);
  const scale = camera.isMoved || camera.scale >= LEGIBLE ? camera.scale : Math.max(camera.scale, Math.min(1, room));
  if (isInView && scale === camera.scale) return;
  if (scale > room && elements.length > 1) return reveal(elements.slice(1));
  aim({ ...centre, scale });
}

// Make one element large enough to read, whatever the zoom was.
function zoomTo(target) {
  const { centre, room, isInView } = extent([target]);
  if (room > 0 && !(isInView && camera.scale >= LEGIBLE)) aim({ ...centre, scale: Math.min(Math.max(camera.scale, 1), room) });
}

// One pointer drags, two pinch, and one that has stayed in place is a click.
function followPointers(onClick) {
  const pointers = new Map();
  let clicked = null;
  const grip = () => {
    const [a, b = a] = pointers.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, spread: Math.hypot(a.x - b.x, a.y - b.y) };
  };
  stage.addEventListener("pointerdown", (event) => {
    if (event.button || (event.target.closest("button") && !pointers.size)) return;
    clicked = pointers.size ? null : event.target;
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    stage.setPointerCapture(event.pointerId);
  });
  stage.addEventListener("pointermove", ({ pointerId, pointerType, clientX: x, clientY: y }) => {
    const last = pointers.get(pointerId);
    if (!last || (clicked && Math.hypot(x - last.x, y - last.y) < (pointerType === "touch" ? 10 : 4))) return;
    const before = grip();
    pointers.set(pointerId, { x, y });
    const after = grip();
    clicked = null;
    aim({ x: camera.x - (after.x - before.x) / camera.scale, y: camera.y - (after.y - before.y) / camera.scale, isMoved: true });
    if (before.spread && after.spread) zoom(after.spread / before.spread, pointAt(after.x, after.y));
  });
  stage.addEventListener("pointerup", ({ pointerId }) => pointers.delete(pointerId) && clicked && onClick(clicked));
  stage.addEventListener("pointercancel", ({ pointerId }) => pointers.delete(pointerId));
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002; // a touchpad's pinch comes with ctrlKey
    zoom(Math.exp(-event.deltaY * rate), pointAt(event.clientX, event.clientY));
  }, { passive: false });
  new ResizeObserver(() => (camera.isMoved ? aim({}) : fit())).observe(stage);
}
