// The form controls. Each one's `name` is a setting, whose options and limits come from the server.

import { blank, byId, colour, dot, element, INK, signedColour } from "./drawing.js";
import { endGesture, on, server, set, state } from "./state.js";

const controls = () => [...document.querySelectorAll("[name]")].filter(({ name }) => name in state.settings);
const span = (numbers) => [Math.min(...numbers), Math.max(...numbers)];
const fraction = (number, [low, high]) => (high > low ? (number - low) / (high - low) : 0.5);

on("catalogue", ({ table, thumbnails }) => {
  byId("datasets").replaceChildren();
  for (const [value, title] of Object.entries(table.data.options)) {
    if (value === "own" && !thumbnails.own) continue;
    const canvas = element("canvas");
    const input = element("input", { type: "radio", name: "data", value, ariaLabel: title });
    const label = element("label", { title }, input, canvas);
    if (value === "painted" || value === "own") Object.assign(label, { className: "wide" }).append(title);
    byId("datasets").append(label);
    if (value === "painted") drawBrush(canvas);
    else drawThumbnail(canvas, thumbnails[value]);
  }
  for (const control of controls()) {
    const { low, high } = table[control.name];
    if (low !== undefined) Object.assign(control, { min: low, max: high });
    control[control.type === "range" ? "oninput" : "onchange"] = () => {
      if (control.type !== "range") endGesture();
      set(control.name, control.type === "checkbox" ? +control.checked : control.value);
    };
  }
});

function drawThumbnail(canvas, { X, y, task }) {
  const { context, width } = blank(canvas);
  const [across, down, heights] = [X.map((point) => point[0]), X.map((point) => point[1]), y].map(span);
  X.forEach(([x1, x2], i) => {
    context.fillStyle = task === "regression" ? signedColour(3 * fraction(y[i], heights) - 1.5) : colour(y[i]);
    const [left, top] = [fraction(x1, across), 1 - fraction(x2, down)].map((part) => width * (0.14 + 0.72 * part));
    dot(context, left, top, width / (task === "regression" ? 17 : 40));
    context.fill();
  });
}

function drawBrush(canvas) {
  const { context, width } = blank(canvas);
  context.scale(width / 40, width / 40);
  Object.assign(context, { strokeStyle: INK, fillStyle: colour(1), lineWidth: 1.5, lineJoin: "round" });
  context.stroke(new Path2D("M17 21L28 9.5q3.5-1 2.5 2.5L20 24z"));
  context.fill(new Path2D("M15.5 22.5l3.2 3.2Q18 32 9 30.5q2.5-1.5 2.7-4t3.8-4z"));
}

function optionsOf(select, value) {
  if (select.dataset.steps) {
    const steps = new Set([...select.dataset.steps.split(" ").map(Number), value]); // a URL may hold any value
    return [...steps].sort((a, b) => a - b).map((step) => [step, `${step}${select.dataset.unit ?? ""}`]);
  }
  const options = Object.entries(state.catalogue.table[select.name].options);
  return options.filter(([name]) => select.name !== "loss" || state.losses.includes(name));
}

function show(control, value) {
  if (control.type === "radio") control.checked = control.value === value;
  else if (control.type === "checkbox") control.checked = value === "1";
  else if (control.type === "select-one") {
    const options = optionsOf(control, value).map(([name, label]) => new Option(label, name));
    const values = (list) => [...list].map((option) => option.value).join();
    if (values(options) !== values(control.options)) control.replaceChildren(...options);
    control.value = value;
  } else if (!server.isWaiting(control.name)) control.value = value;
  if (control.type === "range") {
    control.nextElementSibling.value = `${value}${control.dataset.unit ?? ""}`;
    control.style.setProperty("--filled", `${100 * fraction(value, [+control.min, +control.max])}%`);
    control.disabled = control.name !== "test" && ["own", "painted"].includes(state.settings.data);
  }
}

function showSettings() {
  const { settings, catalogue } = state;
  if (!settings) return;
  for (const control of controls()) show(control, settings[control.name]);
  const task = catalogue.thumbnails[settings.data]?.task ?? "classification";
  byId("data-name").textContent = `${catalogue.table.data.options[settings.data]} · ${task}`;
  document.body.dataset.edges = settings.edges;
}

on("settings", showSettings);
on("error", (message) => message && showSettings()); // a refused value gives way to the one in force
