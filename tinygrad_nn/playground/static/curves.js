// The train and test loss: as numbers, and as curves on a logarithmic scale.

import { blank, byId, FONT, INK, MUTED, short, ticks } from "./drawing.js";
import { on, state } from "./state.js";

const MOST_KEPT = 1000;
const SMALLEST = 1e-6;
const COLOURS = { train: INK, test: "#d6336c" };
const curves = new Map(); // of each run that Undo or Redo can bring back
let curve = { samples: [] };

on("scene", ({ number }) => {
  const { past, future } = state.history;
  for (const run of curves.keys()) if (![number, ...past, ...future].includes(run)) curves.delete(run);
  curve = curves.get(number) ?? { samples: [], spacing: 1 }; // in epochs; it doubles whenever the samples get too many
  curves.set(number, curve);
});

on("frame", (frame) => {
  for (const part of ["train", "test"]) {
    const { loss, accuracy } = frame[part];
    byId(`${part}-loss`).textContent = short(loss);
    byId(`${part}-accuracy`).textContent = accuracy === null || loss === null ? "" : `${Math.floor(100 * accuracy)}%`;
  }
  const { samples, spacing } = curve;
  if (samples.length > 1 && samples.at(-1).epoch - samples.at(-2).epoch < spacing) samples.pop();
  samples.push({ epoch: frame.epoch, train: frame.train.loss, test: frame.test.loss });
  if (samples.length > MOST_KEPT) Object.assign(curve, { samples: samples.filter((_, i) => i % 2 === 0), spacing: 2 * spacing });
  draw();
});

function draw() {
  const { samples } = curve;
  const { context, width, height } = blank(byId("curves"));
  const power = (loss) => Math.log10(Math.max(loss, SMALLEST));
  const powers = samples
    .flatMap(({ train, test }) => [train, test])
    .filter((loss) => loss !== null)
    .map(power);
  const low = Math.floor(Math.min(-1, ...powers));
  const high = Math.max(0, ...powers);
  const epochs = Math.max(10, samples.at(-1)?.epoch ?? 0);
  const x = (epoch) => 32 + ((width - 36) * epoch) / epochs;
  const y = (exponent) => 7 + ((height - 23) * (high - exponent)) / (high - low);

  Object.assign(context, { font: FONT, textAlign: "right", textBaseline: "middle", lineJoin: "round" });
  for (const exponent of ticks(low, high, Math.max(2, height / 22)).filter(Number.isInteger)) {
    context.fillStyle = "#eceef3";
    context.fillRect(x(0), Math.round(y(exponent)), width - 36, 1);
    context.fillStyle = MUTED;
    context.fillText(Math.abs(exponent) > 3 ? `1e${exponent}` : Number(`1e${exponent}`), 27, y(exponent));
  }
  context.textAlign = "center";
  for (const epoch of ticks(0, epochs, 6)) context.fillText(epoch, Math.min(x(epoch), width - 14), height - 5);

  for (const [part, strokeStyle] of Object.entries(COLOURS)) {
    Object.assign(context, { strokeStyle, lineWidth: 1.5 });
    context.beginPath();
    for (const sample of samples) if (sample[part] !== null) context.lineTo(x(sample.epoch), y(power(sample[part])));
    context.stroke();
  }
}

new ResizeObserver(draw).observe(byId("curves"));
