// Play, step and reset, the URL, exports and notices. While it plays, each frame drawn asks for the next one.

import "./controls.js";
import "./curves.js";
import "./network.js";
import "./surface.js";
import { decode } from "./connection.js";
import { byId, element } from "./drawing.js";
import { on, publish, server, state, update } from "./state.js";

function requestFrame() {
  if (!state.isPlaying) return;
  if (server.isIdle && !state.isPainting) server.send({ do: "play" });
  nextFrame = requestAnimationFrame(requestFrame);
}

let nextFrame;
on("isPlaying", (isPlaying) => {
  byId("play").ariaPressed = isPlaying;
  cancelAnimationFrame(nextFrame);
  requestFrame();
});

const pause = () => publish({ isPlaying: false });
const togglePlay = () => publish({ isPlaying: !state.isPlaying });
const pauseAnd = (action) => () => {
  pause();
  server.send({ do: action });
};
const SHORTCUTS = {
  " ": togglePlay,
  s: pauseAnd("step"),
  r: pauseAnd("reset"),
  g: () => update("edges", (shown) => (shown === "weights" ? "gradients" : "weights")),
};

byId("play").onclick = togglePlay;
byId("step").onclick = SHORTCUTS.s;
byId("reset").onclick = byId("recover").onclick = SHORTCUTS.r;
byId("script").onclick = pauseAnd("script");
byId("weights").onclick = pauseAnd("weights");
byId("dismiss").onclick = () => (byId("error").hidden = true);

addEventListener("keydown", (event) => {
  const shortcut = SHORTCUTS[event.key.toLowerCase()];
  const takesKey = event.key === " " ? "button, select, [type=checkbox], dialog" : "select, dialog";
  if (!shortcut || event.ctrlKey || event.metaKey || event.altKey || event.target.closest(takesKey)) return;
  event.preventDefault();
  shortcut();
});
// A button that was clicked with the mouse lets go of the focus, or Space would press it again.
addEventListener("click", (event) => event.detail && event.target.closest("main button, header button")?.blur());

on("frame", (frame) => {
  byId("epoch").textContent = frame.epoch.toLocaleString("en");
  byId("diverged").hidden = !frame.hasDiverged;
  if (frame.hasDiverged) pause();
});

on("settings", () => (byId("error").hidden = true));
on("error", (message) => {
  pause();
  byId("error").hidden = false;
  byId("error").firstChild.textContent = message;
});

on("file", ({ name, bytes }) => {
  const href = URL.createObjectURL(new Blob([decode(bytes)]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

// Keys pressed inside the lesson's frame never reach this page, so the frame reports Escape.
const REPORT_ESCAPE = `<script>addEventListener("keydown", (event) =>
  event.key === "Escape" && event.target.type !== "search" && parent.postMessage("close", "*"))</script>`;
const lessonFrame = byId("lesson").querySelector("iframe");
on("lesson", ({ title, html }) => {
  byId("lesson-title").textContent = title;
  lessonFrame.onload = () => lessonFrame.focus();
  lessonFrame.srcdoc = html + REPORT_ESCAPE;
  byId("lesson").showModal();
});
addEventListener("message", (event) => event.source === lessonFrame.contentWindow && byId("lesson").close());

let addressTimer; // browsers refuse a page that rewrites its address many times a second
on("query", (query) => {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#${query}`), 100);
});

function openAddress() {
  clearTimeout(addressTimer);
  server.send({ do: "open", query: location.hash.slice(1) });
}
addEventListener("hashchange", openAddress);
openAddress();
