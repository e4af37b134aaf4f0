// What the page knows, and the requests that change it. Every number in here came from the server.

import { Connection } from "./connection.js";

// A reply holds some of: catalogue, settings, losses, query, scene, history, frame, lesson, file, error.
export const state = { isOffline: false, isPlaying: false, isPainting: false, preview: null };
const listeners = [];

// Calls `listener` with that part of each reply that has it.
export const on = (part, listener) => listeners.push([part, listener]);

export function publish(parts) {
  Object.assign(state, parts);
  for (const [part, listener] of listeners) if (part in parts) listener(parts[part]);
}

export const server = new Connection(
  (reply) => publish({ error: null, ...reply }),
  (reason) =>
    publish({ isOffline: true, error: reason || "The playground's server has stopped. Start it again, then reload this page." }),
);

// Changes to one setting in quick succession are one gesture, which Undo takes back as a whole.
const PAUSE = 1000; // milliseconds
let gesture = { number: 0 };

export const endGesture = () => (gesture = { number: gesture.number });

function gestureFor(name) {
  const goesOn = name === gesture.name && (state.isPainting || performance.now() - gesture.time < PAUSE);
  gesture = { name, number: gesture.number + !goesOn, time: performance.now() };
  return gesture.number;
}

const asText = (value) => (Array.isArray(value) ? value.map((item) => [item].flat().join("_")).join() : String(value));

export const set = (name, value) =>
  server.send({ do: "change", settings: { [name]: asText(value) }, gesture: gestureFor(name) }, name);

// Changes a setting by a function of its value, which stays right however fast the clicks come.
export function update(name, change, others = {}) {
  const request = { do: "change", gesture: gestureFor(name) };
  server.send(() => ({ ...request, settings: { ...others, [name]: asText(change(state.settings[name])) } }));
}
