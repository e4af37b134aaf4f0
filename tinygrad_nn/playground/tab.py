"""One browser tab's side of the conversation. Each request is JSON that names what to `do`, and gets one reply."""

from __future__ import annotations

import base64
import dataclasses
import inspect
import json
import time
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlencode

import tinygrad_nn as tn
from tinygrad_nn.playground import data
from tinygrad_nn.playground.frames import Json, Scene
from tinygrad_nn.playground.history import History, Moment
from tinygrad_nn.playground.run import Edit, Run
from tinygrad_nn.playground.script import script
from tinygrad_nn.playground.settings import (
    DEFAULTS,
    LOSSES_OF_TASK,
    PACE,
    TABLE,
    VIEW,
    WEIGHT,
    Number,
    Refusal,
    Settings,
    as_text,
    parse,
    quoted,
)
from tinygrad_nn.playground.weights import weights
from tinygrad_nn.playground.wording import point_scaling, point_title

ACTIONS = ["open", "change", "play", "step", "reset", "undo", "redo", "edit", "explore", "script", "weights"]
FRAME_SECONDS = 0.025  # a frame starts no further epoch after this long
THUMBNAIL_POINTS = 240


class Tab:
    def __init__(self, own: data.Dataset | None = None) -> None:
        self.own = own
        self.defaults = self._with_suitable_loss(DEFAULTS | {"data": "own"} if own else DEFAULTS)
        self.settings = self.defaults
        self.scene: Scene
        self.frame: Json = {}
        self.history = History()
        self._scene_numbers = count()

    @property
    def run(self) -> Run:
        return self.scene.run

    def answer(self, message: str | bytes) -> Json:
        """The reply to a request. One that is refused changes nothing, and its reply has an `error`."""
        try:
            action, arguments = self._read(message)
            return action(**arguments)
        except Refusal as refusal:
            return {"error": str(refusal)}

    def _read(self, message: str | bytes) -> tuple[Any, Json]:
        try:
            arguments = dict(json.loads(message))
            name = arguments.pop("do", None)
            action = {name: getattr(self, name) for name in ACTIONS}[name]
            inspect.signature(action).bind(**arguments)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise Refusal(f"A request is a JSON object whose 'do' is one of {', '.join(ACTIONS)}: {error}") from error
        if name != "open" and not self.frame:
            raise Refusal("The first request must be 'open'.")
        return action, arguments

    def open(self, query: str = "") -> Json:
        """Start from the settings in a URL. One that is wrong keeps its default, and spoils no other."""
        settings, errors = self.defaults, []
        pairs = dict(parse_qsl(str(query), keep_blank_values=True))
        for name in sorted(pairs, key=lambda name: name != "data"):  # the data set decides which losses there are
            try:
                settings = self._changed(settings, {name: pairs[name]})
            except Refusal as refusal:
                errors.append(str(refusal))
        if self.frame:
            self.history.keep(self._now)
        reply = {"catalogue": self._catalogue(), **self._start(settings)}
        return reply | {"error": f"Part of the address was left out. {' '.join(errors[:3])}"} if errors else reply

    def change(self, settings: Json, gesture: Any = None) -> Json:
        if not isinstance(settings, dict):
            raise Refusal("The settings must be an object of names and values.")
        changed = self._changed(self.settings, settings)
        if any(changed[name] != self.settings[name] for name in TABLE if name not in PACE + VIEW):
            self.history.keep(self._now, gesture)
            return self._start(changed)
        self.settings = changed
        return self._settings_reply()

    def _changed(self, settings: Settings, changes: Json) -> Settings:
        settings = settings | {name: parse(name, text) for name, text in changes.items()}
        if settings["data"] == "own" and self.own is None:
            raise Refusal("This playground was started without data of your own. Pass it with playground.launch(X, y).")
        suited = self._with_suitable_loss(settings)
        if "loss" in changes and suited["loss"] != settings["loss"]:
            task = self._task(settings["data"])
            raise Refusal(
                f"A loss for {task} is one of {', '.join(LOSSES_OF_TASK[task])}, not {quoted(settings['loss'])}."
            )
        return suited

    def _with_suitable_loss(self, settings: Settings) -> Settings:
        losses = LOSSES_OF_TASK[self._task(settings["data"])]
        return settings if settings["loss"] in losses else settings | {"loss": losses[0]}

    def _task(self, name: str) -> str:
        source = self.own if name == "own" else data.PRESETS.get(name)
        return "regression" if source and not source.classes else "classification"

    def _dataset(self, settings: Settings) -> data.Dataset:
        if preset := data.PRESETS.get(settings["data"]):
            return preset.generate(settings["points"], settings["noise"], settings["seed"])
        return self.own if self.own and settings["data"] == "own" else data.painted(settings["painted"])

    def reset(self) -> Json:
        if self.run.log:
            self.history.keep(self._now)
        return self._start(self.settings)

    def undo(self) -> Json:
        return self._resume(self.history.undo(self._now))

    def redo(self) -> Json:
        return self._resume(self.history.redo(self._now))

    @property
    def _now(self) -> Moment:
        return Moment(self.settings, self.scene)

    def _start(self, settings: Settings) -> Json:
        return self._enter(settings, Scene(Run(settings, self._dataset(settings)), next(self._scene_numbers)))

    def _resume(self, moment: Moment) -> Json:
        return self._enter(moment.settings | {name: self.settings[name] for name in VIEW}, moment.scene)

    def _enter(self, settings: Settings, scene: Scene) -> Json:
        self.settings, self.scene = settings, scene
        reply = {"scene": scene.as_json(), "history": self.history.as_json()}
        return self._settings_reply() | reply | self._frame_reply()

    def step(self) -> Json:
        return self._train(1)

    def play(self) -> Json:
        return self._train(self.settings["speed"])

    def _train(self, epochs: int) -> Json:
        self._require_points()
        if not self.frame["hasDiverged"]:
            deadline = time.perf_counter() + FRAME_SECONDS
            for _ in range(epochs):
                self.run.train_epoch({name: self.settings[name] for name in PACE})
                if time.perf_counter() > deadline:
                    break
        return self._frame_reply()

    def edit(self, layer: Any, unit: Any, value: Any, source: Any = None) -> Json:
        layer = _index("The layer", layer, len(self.run.model.layers))
        units, sources = self.run.model.layers[layer].weight.shape
        source = None if source is None else _index("The input", source, sources)
        self.run.edit(Edit(layer, _index("The unit", unit, units), source, WEIGHT.parse(str(value))))
        return self._frame_reply()

    def explore(self, row: Any) -> Json:
        self._require_points()
        row = _index("The row", row, len(self.run.X))
        words = {"title": point_title(self.run, row), "scaling": point_scaling(self.run, row)}
        return {"lesson": {**words, "html": tn.explore(self.run.sample_loss(row))}}

    def script(self) -> Json:
        self._require_points()
        return _file("playground_run.py", script(self.run).encode())

    def weights(self) -> Json:
        return _file("playground_weights.safetensors", weights(self.run))

    def _require_points(self) -> None:
        if not len(self.run.X):
            raise Refusal("There are no points yet. Choose a colour, and paint some on the output.")

    def _frame_reply(self) -> Json:
        self.frame = self.scene.frame()
        return {"frame": self.frame}

    def _settings_reply(self) -> Json:
        """The URL always names the data and the loss, whose defaults depend on how the playground was started."""
        named = {
            name: as_text(value)
            for name, value in self.settings.items()
            if name in ("data", "loss") or value != self.defaults[name]
        }
        losses = LOSSES_OF_TASK[self._task(self.settings["data"])]
        return {"settings": self.settings, "query": urlencode(named, safe=","), "losses": losses}

    def _catalogue(self) -> Json:
        """What the page builds its controls from."""
        thumbnails = {}
        for name in [*data.PRESETS, *["own"] * bool(self.own)]:
            dataset = self._dataset(DEFAULTS | {"data": name, "noise": 10, "points": THUMBNAIL_POINTS})
            rows = slice(None, None, max(1, len(dataset.X) // THUMBNAIL_POINTS))
            thumbnails[name] = {"X": dataset.X[rows].tolist(), "y": dataset.y[rows].tolist(), "task": self._task(name)}
        table = {name: dataclasses.asdict(setting) for name, setting in TABLE.items()}
        return {"table": table, "thumbnails": thumbnails}


def _index(label: str, value: Any, length: int) -> int:
    return Number(label, 0, 0, length - 1, is_whole=True).parse(str(value))


def _file(name: str, content: bytes) -> Json:
    return {"file": {"name": name, "bytes": base64.b64encode(content).decode()}}
