"""`jit(trace_once=True)`: record one call for each kind of arguments, and from then on only replay it."""

from __future__ import annotations

import numbers
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.bindings import CHANGES_A_SETTING, KEEPS_A_VALUE, Argument, Bindings
from tinygrad_nn.compiler.frontend.cache import MOST_VARIANTS
from tinygrad_nn.compiler.frontend.capture import Obstacle
from tinygrad_nn.compiler.frontend.jitted import Function, Jitted
from tinygrad_nn.compiler.frontend.replay import OTHER_GRADIENTS, Replay, is_held_weakly
from tinygrad_nn.compiler.frontend.runner import collector_paused
from tinygrad_nn.compiler.frontend.source import MISS
from tinygrad_nn.compiler.frontend.stand_ins import StandIns, is_traced_array, write_back
from tinygrad_nn.compiler.frontend.trace import Trace
from tinygrad_nn.engine import Value, effects
from tinygrad_nn.engine.backlog import backlogs
from tinygrad_nn.engine.mode import Mode, thread
from tinygrad_nn.transforms.trees import flatten, unflatten

FAILURES = (IndexError, ValueError, ArithmeticError)  # what ops raise about the numbers that they are given
MOST_KINDS = 64  # of arguments, for one function


def _no_entry(mode: Mode, arguments: Any) -> Any:
    return MISS


class TracedOnce(Jitted):
    trace_once = True

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._replays: dict[Any, list[Replay] | str] = {}  # a string says why that kind of call can't be replayed
        self._watchers: dict[Any, list[Any]] = {}
        self._obstacle = ""
        self._latest: Any = _no_entry  # tried first, which spares sorting the arguments

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = thread.mode
        if mode.interpreter is not None:
            return self._function(*args, **kwargs)
        try:
            if not kwargs and (result := self._latest(mode, args)) is not MISS and result is not OTHER_GRADIENTS:
                self._cache.budget.hits += 1
                return result
        except FAILURES:  # nothing has changed, and the function itself knows how much to do before it raises
            result = None
        if not kwargs and result is None:
            return super().__call__(*args)
        self._latest = _no_entry
        leaves, structure = flatten((args, kwargs))
        first: dict[int, int] = {}  # the same array twice is another kind of call than two arrays
        key = (mode.recording, structure, *[_kind(leaf, first) for leaf in leaves])
        try:
            replays = self._replays.get(key, ())
        except TypeError:
            replays = "an argument can be neither traced nor told from others by its hash"
        if isinstance(replays, str):
            self._obstacle = replays
            return super().__call__(*args, **kwargs)
        is_flat = not kwargs and len(args) == len(leaves) and all(map(operator.is_, args, leaves))
        for replay in replays:
            if (result := self._replay(replay, leaves, is_flat)) is not MISS:
                return result
        if self._cache.budget.is_wary and not self._cache.budget.should_record(args):
            self._cache.calls_in_numpy += 1
            return self._function(*args, **kwargs)
        with collector_paused():
            result = self._trace(key, leaves, structure, args)
            if type(result) is Replay:  # run out here, where nothing of the trace still holds a node or an array
                if self._cache.budget.is_wary:
                    self._cache.budget.note(args, True)
                result = self._replay(result, leaves, is_flat)
        return super().__call__(*args, **kwargs) if result is MISS else result

    def _replay(self, replay: Replay, leaves: Sequence[Any], is_flat: bool) -> Any:
        result = MISS
        for entry in replay.entries:
            if (result := entry(thread.mode, leaves)) is not OTHER_GRADIENTS:
                break
        else:
            entry = replay.add_entry(leaves, self._cache)
            result = MISS if entry is None else entry(thread.mode, leaves)
        if result is MISS or result is OTHER_GRADIENTS:
            return MISS
        self._latest, self._cache.last_call = entry if is_flat else _no_entry, (entry,)
        self._cache.budget.hits += 1
        return result

    def _trace(self, key: Any, leaves: list[Any], structure: Any, args: Sequence[Any]) -> Any:
        """Call the function with stand-ins for its arguments. There are three outcomes:

        - a Replay, which has yet to run, so that the first call is a replay like any other;
        - the function's result, if it can't be replayed and its tape has been run instead;
        - MISS, if nothing has happened and the function has to be called with the real arguments.
        """
        trace, mode = Trace(self._cache, self._function, leaves), thread.mode
        recorder, stand_ins, replay = trace.recorder, trace.stand_ins, None
        handles = {id(leaf): stand_ins.for_argument(leaf) for leaf in leaves if isinstance(leaf, Value | np.ndarray)}
        traced = [handles[id(leaf)] if id(leaf) in handles else stand_ins.for_argument(leaf) for leaf in leaves]
        pairs = enumerate(zip(leaves, traced, strict=True))
        arguments = [Argument(at, leaf, given, given.node.order) for at, (leaf, given) in pairs if given is not leaf]
        was_in_transform, was_recording = mode.in_transform, mode.recording
        try:
            try:  # not `with`, whose exit Ctrl-C can skip
                backlogs.add(recorder)
                mode.interpreter, mode.in_transform = trace, True
                given_args, given_kwargs = unflatten(structure, traced)
                outputs, result_structure = flatten(self._function(*given_args, **given_kwargs))
            finally:
                mode.interpreter, mode.in_transform, recorder.is_busy = None, was_in_transform, True
            obstacle = _misled_by_stand_ins(trace, arguments, flatten((given_args, given_kwargs)), traced, structure)
            if obstacle:
                self._remember(key, leaves, obstacle)
                if recorder.obstacle and (trace.has_performed or trace.written()):
                    raise RuntimeError(
                        f"trace_once=True can't run this function, because {obstacle}. Use plain tn.jit."
                    )
                recorder.forget(trace.written().values(), trace.before)
                return MISS
            learned = self._learn(key, trace, arguments, outputs, leaves, result_structure)
            if learned is not None:
                recorder.forget(trace.written().values(), trace.before)
                replay = learned
        finally:
            mode.interpreter, mode.recording = None, was_recording
            if replay is None:
                effects.all_or_nothing(recorder.finish, args)
                for argument in arguments:
                    if argument.stand_in.node.order != argument.order:
                        write_back(argument.original, argument.stand_in)
        return replay or unflatten(result_structure, _for_caller(outputs, arguments, stand_ins))

    def _learn(
        self, key: Any, trace: Trace, arguments: list[Argument], outputs: list[Any], leaves: list[Any], structure: Any
    ) -> Replay | None:
        """A replay that is ready to run, or None if this call has to run from its tape."""
        try:
            if trace.recorder.obstacle:
                raise Obstacle(trace.recorder.obstacle)
            replay = Replay(trace, Bindings(trace, arguments, outputs), leaves, structure)
        except Obstacle as error:
            self._remember(key, leaves, str(error))
            return None
        if replay.add_entry(leaves, self._cache) is None:
            return None
        self._remember(key, leaves, replay)
        return replay

    def _remember(self, key: Any, leaves: list[Any], outcome: Replay | str) -> None:
        """Keep a replay for this kind of call, or the reason why there can be none."""
        if len(self._replays) >= MOST_KINDS:
            self._forget(next(iter(self._replays)))
        self._obstacle = outcome if isinstance(outcome, str) else ""
        if isinstance(outcome, Replay):
            earlier: Any = self._replays.get(key, [])
            self._replays[key] = [outcome, *earlier[: MOST_VARIANTS - 1]]
        elif outcome in (KEEPS_A_VALUE, CHANGES_A_SETTING) and key not in self._replays:
            self._replays[key] = []  # it may have been setting itself up, which happens only once
        else:
            self._replays[key] = outcome
        forget = weakref.WeakMethod(self._forget)
        on_death = lambda _: (method := forget()) and method(key)
        self._watchers[key] = [weakref.ref(leaf, on_death) for leaf in leaves if is_held_weakly(leaf)]

    def _forget(self, key: Any) -> None:
        self._replays.pop(key, None)
        self._watchers.pop(key, None)
        self._latest, self._cache.last_call = _no_entry, ()

    def _preface(self) -> str:
        return f"The function's Python runs on every call, because {self._obstacle}.\n\n" if self._obstacle else ""


def _for_caller(outputs: list[Any], arguments: list[Argument], stand_ins: StandIns) -> list[Any]:
    """The results of a traced call, with the caller's own arguments in the place of their stand-ins."""
    originals = {id(argument.stand_in): argument.original for argument in arguments}
    for output in outputs:
        view = output._view if isinstance(output, Value) else None
        if view is not None and type(original := originals.get(id(view.base))) is Value:
            view.base = original
    return [originals[id(each)] if id(each) in originals else stand_ins.for_caller(each) for each in outputs]


def _misled_by_stand_ins(trace: Trace, arguments: list[Argument], now: Any, leaves: list[Any], structure: Any) -> str:
    """Why the call did something else than it would have with the real arguments, which are `now` as it left them."""
    if now[1] != structure or any(map(operator.is_not, now[0], leaves)):
        return "it changes a list or a dict that it was given"
    return "it writes to a Value that it reaches in two ways" if trace.has_split_a_value(arguments) else ""


def _kind(leaf: Any, first: dict[int, int]) -> Any:
    """What must stay the same about an argument for a replay to be right."""
    if type(leaf) is float:
        return float
    if type(leaf) is Value:
        if leaf._view is not None and leaf._view.base.is_parameter:
            return []  # unhashable, so the function runs on every call: it may step the parameter and read on
        return Value, leaf.shape, leaf.dtype, leaf._view is None, first.setdefault(id(leaf), len(first))
    if (isinstance(leaf, Value) and leaf.is_parameter) or is_held_weakly(leaf) and not hasattr(leaf, "__array__"):
        return id(leaf)  # the function may also reach a parameter by other ways, as through its optimizer
    if is_traced_array(leaf):
        return type(leaf), leaf.shape, leaf.dtype, type(leaf) is np.ndarray and first.setdefault(id(leaf), len(first))
    if hasattr(leaf, "__array__") and not isinstance(leaf, numbers.Number | np.generic):
        return []  # a DataFrame or an array of objects
    return type(leaf), leaf
