// What the page knows, and the requests that change it. Every number in here came from the server.

import { Connection } from "./connection.js";

// A reply holds some of: catalogue, settings, losses, query, scene, frame, lesson, file, error.
export const state = { isPlaying: false, isPainting: false, preview: null };
const listeners = [];

// Calls `listener` with that part of each reply that has it.
export const on = (part, listener) => listeners.push([part, listener]);

export function publish(parts) {
  Object.assign(state, parts);
  for (const [part, listener] of listeners) if (part in parts) listener(parts[part]);
}

export const server = new Connection(publish, (reason) =>
  publish({ error: reason || "The playground's server has stopped. Start it again, then reload this page." }),
);

const asText = (value) => (Array.isArray(value) ? value.map((item) => [item].flat().join("_")).join() : String(value));

export const set = (name, value) => server.send({ do: "change", settings: { [name]: asText(value) } }, name);

// Changes a setting by a function of its value, which stays right however fast the clicks come.
export function update(name, change) {
  server.send(() => ({ do: "change", settings: { [name]: asText(change(state.settings[name])) } }));
}
