// What the pictures share: colours, heat maps, sharp canvases and the way numbers are written.

import { decode } from "./connection.js";

export const INK = "#171c2c";
export const MUTED = "#636c80";
export const FONT = `10px ${getComputedStyle(document.body).fontFamily}`;
export const PALETTE = [
  [43, 112, 228],
  [240, 138, 36],
  [22, 163, 122],
  [214, 51, 108],
  [132, 88, 220],
  [140, 98, 57],
  [20, 176, 208],
  [168, 170, 20],
  [90, 100, 120],
  [245, 140, 190],
];

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A class's colour, faded towards white as `strength` goes to 0.
export const colour = (index, strength = 1) =>
  `rgb(${PALETTE[index].map((c) => Math.round(255 + (c - 255) * strength))})`;
export const signedColour = (value) => colour(value > 0 ? 1 : 0, Math.min(1, Math.abs(value)));

export function short(number) {
  if (number === null) return "–";
  const size = Math.abs(number);
  if (size && (size < 0.001 || size >= 1e4)) return number.toExponential(1);
  return size < 1 ? number.toFixed(3) : number.toPrecision(4);
}

// Round numbers between two ends, about `count` of them.
export function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => +((first + i) * step).toPrecision(14));
}

// A cleared context that draws in CSS pixels, at the screen's own resolution.
export function blank(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return { context, width, height };
}

export function dot(context, x, y, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

// The server's square pictures, with levels from -127 to 127.
export function planes({ side, bytes }) {
  const levels = decode(bytes);
  const area = side * side;
  return Array.from({ length: levels.length / area }, (_, i) => levels.subarray(i * area, (i + 1) * area));
}

// Colours one plane by its sign (or in one class's `tint`), or several by which is highest. Levels are interpolated
// before they are coloured, which keeps a boundary smooth however coarse the planes are.
export function heatMap(canvas, layers, size, { depth = 1, isDiscrete = false, tint = null } = {}) {
  if (canvas.width !== size || canvas.height !== size) canvas.width = canvas.height = size;
  const side = Math.sqrt(layers[0].length);
  const image = new ImageData(size, size);
  const pixels = image.data;
  const isSigned = layers.length === 1 && tint === null;
  const scale = (side - 1) / size;
  for (let row = 0, at = 0; row < size; row++) {
    const y = (row + 0.5) * scale,
      top = y | 0,
      down = y - top;
    for (let column = 0; column < size; column++, at += 4) {
      const x = (column + 0.5) * scale,
        left = x | 0,
        across = x - left,
        corner = top * side + left;
      let best = -128,
        second = -127,
        winner = 0;
      for (let k = 0; k < layers.length; k++) {
        const plane = layers[k];
        const upper = plane[corner] + across * (plane[corner + 1] - plane[corner]);
        const lower = plane[corner + side] + across * (plane[corner + side + 1] - plane[corner + side]);
        const level = upper + down * (lower - upper);
        if (level > best) winner = k;
        second = Math.max(second, Math.min(best, level));
        best = Math.max(best, level);
      }
      const margin = isSigned ? Math.abs(best) / 127 : (best - second) / 254;
      const strength = depth * (!isDiscrete ? margin : tint === null || best > 0);
      const rgb = PALETTE[isSigned ? +(best > 0) : (tint ?? winner)];
      pixels[at] = 255 + (rgb[0] - 255) * strength;
      pixels[at + 1] = 255 + (rgb[1] - 255) * strength;
      pixels[at + 2] = 255 + (rgb[2] - 255) * strength;
      pixels[at + 3] = 255;
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}
