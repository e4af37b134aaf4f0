// Numbers as a table or a heat map. What Python sends is a float, a stack's summary, or the place of an array in `bytes`.

const MOST_COLUMNS = 12;
const LONGEST_SIDE = 4096; // of a canvas
const STORED = {
  float32: Float32Array, float64: Float64Array, complex64: Float32Array, complex128: Float64Array,
  int64: BigInt64Array, uint64: BigUint64Array, bool: Uint8Array,
};
const HUES = { positive: [240, 140, 46], negative: [74, 155, 224], complex: [169, 139, 232] };
const bytes = ((text) => new Uint8Array(text.length).map((_, i) => text.charCodeAt(i)))(atob(lesson.bytes));
const product = (lengths) => lengths.reduce((a, b) => a * b, 1);
const isComplex = (shown) => Boolean(shown?.type?.startsWith("complex"));
const isGiven = (shown) => shown !== null && shown !== undefined;

// The same typesetting as in the picture: −0.25, 1.2e−5, ∞.
function typeset(x, digits) {
  const size = Math.abs(x);
  let text = size >= 10 ** (digits - 1) ? x.toFixed(0) : String(+x.toPrecision(digits));
  if (size && (size < 1e-3 || size >= 1e5)) text = (+x.toPrecision(Math.min(digits, 3))).toExponential().replace("+", "");
  return text.replace("Infinity", "∞").replaceAll("-", "−");
}

// The fewest digits that still tell this float32 from its neighbours.
const shortest = (x) => [6, 7, 8, 9].map((digits) => +x.toPrecision(digits)).find((y) => Math.fround(y) === x) ?? x;

class Numbers {
  constructor(shown) {
    const { shape = [], type = "float64", at, steps: strides, range } = typeof shown === "number" ? {} : shown;
    Object.assign(this, { shape, type, strides, range, isComplex: isComplex(shown) });
    this.lengths = shape.map((n, axis) => Math.ceil(n / (strides?.[axis] ?? 1)));
    this.size = product(this.lengths);
    this.data = at === undefined ? [shown] : new STORED[type](bytes.buffer, at, this.size * (1 + this.isComplex));
  }

  spelled(i, write) {
    if (this.type === "bool") return this.data[i] ? "True" : "False";
    if (this.type.includes("int")) return String(this.data[i]);
    if (!this.isComplex) return write(this.data[i]);
    const imaginary = write(this.data[2 * i + 1]);
    return `${write(this.data[2 * i])}${/^[-−]/.test(imaginary) ? "" : "+"}${imaginary}j`;
  }

  text(i) {
    return this.spelled(i, (x) => typeset(x, this.size === 1 && !this.isComplex ? 4 : 3));
  }

  exact(i) {
    return this.spelled(i, (x) => String(this.data instanceof Float32Array ? shortest(x) : x));
  }

  // The number that a colour stands for.
  level(i) {
    return this.isComplex ? Math.hypot(this.data[2 * i], this.data[2 * i + 1]) : Number(this.data[i]);
  }

  colour(i, scale, alarm) {
    const x = this.level(i);
    if (!Number.isFinite(x)) return alarm;
    if (!x || !scale) return [241, 243, 246];
    const strength = 0.12 + 0.78 * Math.sqrt(Math.min(Math.abs(x) / scale, 1));
    return HUES[this.isComplex ? "complex" : x > 0 ? "positive" : "negative"].map((c) => 255 - strength * (255 - c));
  }

  indexAt(i) {
    return this.lengths.map((n, axis) => (Math.floor(i / product(this.lengths.slice(axis + 1))) % n) * (this.strides?.[axis] ?? 1));
  }

  // Where the element with this index is kept, or null.
  find(index) {
    const kept = index.map((n, axis) => (n < 0 ? n + this.shape[axis] : n) / (this.strides?.[axis] ?? 1));
    const isKept = kept.length === this.shape.length && kept.every((n, axis) => Number.isInteger(n) && n >= 0 && n < this.lengths[axis]);
    return isKept ? kept.reduce((i, n, axis) => i * this.lengths[axis] + n, 0) : null;
  }

  get shapeText() {
    return `shape (${this.shape.join(", ")}${this.shape.length === 1 ? "," : ""})`;
  }
}

// A few characters, for a card.
function briefly(shown) {
  if (shown.summary) return shown.summary;
  const array = new Numbers(shown);
  return array.range ?? Array.from({ length: array.size }, (_, i) => array.text(i)).join(", ");
}

// All the numbers if there are at most `most`, and otherwise a heat map.
function numbers(shown, { isGradient = false, most = 48 } = {}) {
  if (!isGiven(shown)) return "?";
  if (shown.summary) return shown.summary;
  const array = new Numbers(shown), width = array.shape.at(-1) ?? 1;
  if (!array.size) return `${array.shapeText}: empty`;
  const isTable = !array.strides && array.size <= most && (width === array.size || width <= MOST_COLUMNS);
  return isTable ? table(array, width, isGradient) : heatMap(array, width);
}

function table(array, width, isGradient) {
  const cell = (i) => {
    const made = element("td", Number.isFinite(array.level(i)) ? "" : "bad", array.text(i));
    made.title = array.exact(i);
    if (isGradient) made.style.background = `rgb(${array.colour(i, lesson.scale, [253, 227, 234])})`;
    return made;
  };
  const row = (_, r) => element("tr", "", ...Array.from({ length: width }, (_, c) => cell(r * width + c)));
  const caption = array.shape.length > 2 && element("caption", "", array.shapeText);
  return element("table", "", caption, ...Array.from({ length: array.size / width }, row));
}

function heatMap(array, fullWidth) {
  let width = array.strides ? array.lengths.at(-1) : fullWidth;
  if (width === array.size || Math.max(width, array.size / width) > LONGEST_SIDE) width = Math.ceil(Math.sqrt(array.size));
  const height = Math.ceil(array.size / width), image = new ImageData(width, height);
  let scale = 0;
  for (let i = 0; i < array.size; i++) if (Number.isFinite(array.level(i))) scale = Math.max(scale, Math.abs(array.level(i)));
  for (let i = 0; i < array.size; i++) image.data.set([...array.colour(i, scale, [180, 18, 60]), 255], 4 * i);
  const canvas = Object.assign(element("canvas", ""), { width, height, role: "img", ariaLabel: `Heat map: ${array.range}` });
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.style.aspectRatio = Math.max(1, Math.min(width / height, 6));

  const index = Object.assign(element("input", ""), { ariaLabel: "Index of an element" }), output = element("output", "");
  const point = (i) => ([index.value, output.value] = [array.indexAt(i).join(", "), array.exact(i)]);
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
    const along = (offset, room, count) => Math.max(0, Math.min(Math.floor((offset / room) * count), count - 1));
    point(Math.min(along(offsetY, canvas.clientHeight, height) * width + along(offsetX, canvas.clientWidth, width), array.size - 1));
  };
  index.oninput = () => {
    const i = array.find((index.value.match(/-?\d+/g) ?? []).map(Number));
    output.value = i === null ? (array.strides ? "not in this page" : "no such element") : array.exact(i);
  };
  point(0);
  const thinned = array.strides && element("small", "", `To keep the page small, this is [${array.strides.map((n) => (n > 1 ? `::${n}` : ":")).join(", ")}].`);
  return element("div", "heat", canvas, element("small", "", `${array.shapeText}: ${array.range}`), thinned, element("label", "", "[", index, "] = ", output));
}
