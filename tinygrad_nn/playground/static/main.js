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

function togglePlay() {
  publish({ isPlaying: !state.isPlaying });
  if (state.isPlaying) byId("stage").scrollIntoView({ block: "nearest" }); // on a small screen it may be out of sight
}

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
for (const action of ["undo", "redo", "script", "weights"]) byId(action).onclick = pauseAnd(action);
byId("dismiss").onclick = () => publish({ error: null });
addEventListener("input", () => publish({ error: null })); // the reader is correcting what was refused

// Space works the control that has the focus, but only if the keyboard led there.
let isByKeyboard = false;
addEventListener("pointerdown", () => (isByKeyboard = false));

function shortcutFor({ key, target, ctrlKey, metaKey, altKey, shiftKey }) {
  if (state.isOffline || altKey || target.closest("dialog")) return null;
  if (ctrlKey || metaKey) {
    const action = { z: shiftKey ? "redo" : "undo", y: ctrlKey && "redo" }[key.toLowerCase()];
    return action && pauseAnd(action);
  }
  return key === " " && isByKeyboard && target.closest("button, select, [type=checkbox]") ? null : SHORTCUTS[key.toLowerCase()];
}

addEventListener("keydown", (event) => {
  isByKeyboard ||= event.key === "Tab" || event.key.startsWith("Arrow");
  const shortcut = event.key && shortcutFor(event);
  if (!shortcut) return;
  event.preventDefault(); // or a menu that has the focus would pick the option that starts with this letter
  shortcut();
});
addEventListener("keyup", (event) => event.key === " " && shortcutFor(event) && event.preventDefault()); // Firefox clicks now

on("history", ({ past, future }) => {
  byId("undo").disabled = !past.length;
  byId("redo").disabled = !future.length;
});

on("frame", (frame) => {
  byId("epoch").textContent = frame.epoch.toLocaleString("en");
  byId("diverged").hidden = !frame.hasDiverged;
  if (frame.hasDiverged) pause();
});

on("error", (message) => {
  byId("error").hidden = !message;
  if (!message) return;
  byId("error").firstChild.textContent = message;
  pause();
});

on("isOffline", () => {
  byId("offline").hidden = false;
  byId("editor").close();
  document.querySelector("main").inert = true;
  for (const control of document.querySelectorAll("header :is(button, select), #recover")) control.disabled = true;
});

on("file", ({ name, bytes }) => {
  const href = URL.createObjectURL(new Blob([decode(bytes)]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

// Keys pressed inside the lesson's frame never reach this page, so the frame reports Escape.
const REPORT_ESCAPE = `<script>addEventListener("keydown", (event) =>
  event.key === "Escape" && !event.defaultPrevented && parent.postMessage("close", "*"))</script>`;
const lessonFrame = byId("lesson").querySelector("iframe");
on("lesson", ({ title, scaling, html }) => {
  byId("lesson-title").textContent = title;
  byId("scaling").textContent = scaling;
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
