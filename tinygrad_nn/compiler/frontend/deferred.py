"""Running a tape that has been put off, and answering those who ask about it before then."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.cache import Cache
from tinygrad_nn.compiler.frontend.fallback import run_eagerly
from tinygrad_nn.compiler.frontend.policy import LONG_TAPE
from tinygrad_nn.compiler.frontend.preview import Preview
from tinygrad_nn.compiler.frontend.source import MISS
from tinygrad_nn.compiler.frontend.tape import Tape
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.backlog import Backlog, backlogs
from tinygrad_nn.engine.mode import Mode, interpreting
from tinygrad_nn.engine.node import Leaf, now
from tinygrad_nn.ops import Array

GAVE_UP = -1  # the length limit once the rest of a call runs eagerly. Even an empty tape is past it
TOO_LONG = (
    "numpy for every op: recording so many small ops would cost more than it saves. Use tn.scan, or trace_once=True"
)


class Deferred(Backlog):
    """The tape of one call. Only the calling thread adds to it, and it runs under that thread's lock."""

    __slots__ = (
        "cache", "mode", "tape", "start", "length_limit", "entries_run", "running", "is_busy", "has_effects",
        "has_stepped", "reads_lent_gradient", "reads_old_graph", "_preview", "_foreign_copies",
    )  # fmt: skip

    def __init__(self, cache: Cache, mode: Mode) -> None:
        self.cache, self.mode = cache, mode
        self.tape: Tape = []
        self.start = now()  # the nodes on the tape are younger
        self.length_limit: float = 2 * LONG_TAPE  # past this length, the recorder decides whether to go on
        self.entries_run: tuple[Any, ...] = ()  # for each run so far, its cache entry, or why it ran in NumPy
        self.running: Any = None  # the runner and the buffers, during a run
        self.is_busy = False  # the tape is being run or is half written, so a signal handler must leave it alone
        self.has_effects = False  # the tape changes gradients or parameters, so other threads must know of it
        self.has_stepped = False  # the tape has an optimizer's step, which may overwrite the weights that it read
        self.reads_lent_gradient = False  # the user holds a `.grad` array of one of its leaves, so effects can't wait
        self.reads_old_graph = False  # a backward pass needs more than the tape: an older graph, or a user's rule
        self._preview: Preview | None = None
        self._foreign_copies: tuple[tuple[Leaf | Value, Array, bytes], ...] = ()  # see `track_copy`

    def run(self, is_last: bool = False) -> None:
        """Compute what is wanted, and do the effects. `is_last` says that the function has returned."""
        with self.mode.lock:
            if self.is_busy and not is_last:
                return
            discards = is_last and self.has_stepped and not self.reads_old_graph
            try:
                self.is_busy = True
                if tape := self.tape:
                    signature = (discards, *tape[::2])
                    for entry in self.cache.entries.get(signature, ()):
                        if entry(self, tape) is not MISS:
                            break
                    else:
                        entry = self._run_anew(signature, tape, discards)
                    self.entries_run += (entry,)
                    self.cache.budget.hits += 1
            except BaseException:
                self._run_eagerly(discards=False)  # what comes before a bad index still happens, as it does eagerly
                raise
            finally:
                self.is_busy = self.has_effects = self.has_stepped = self.reads_old_graph = False
                self.tape, self._preview = [], None
                backlogs.discard(self)
                self.start = now()
            if self._foreign_copies:
                self._apply_foreign_writes()

    def _run_anew(self, signature: Any, tape: Tape, discards: bool) -> Any:
        entry = TOO_LONG if self.length_limit == GAVE_UP else self.cache.add_entry(signature, tape, discards)
        if isinstance(entry, str) or entry(self, tape) is MISS:
            self.cache.budget.hits -= 1
            self._run_eagerly(discards)
        return entry

    def _run_eagerly(self, discards: bool) -> None:
        tape, self.tape, self._preview = self.tape, [], None
        if tape:
            run_eagerly(tape, discards)

    def preview(self) -> Preview:
        """Call this with the lock held, and only if there is a tape."""
        if (preview := self._preview) is None or preview.length != len(self.tape):
            preview = self._preview = Preview(self.tape.copy(), self.running)
        return preview

    def value_of(self, node: Node) -> Array | None:
        """The array that a node on the tape is going to have."""
        with self.mode.lock:
            return self.preview().values.get(id(node)) if self.tape and node.order > self.start else None

    def foresee(self, subject: Any) -> Any:
        with self.mode.lock:
            if not isinstance(subject, Node):
                is_stepped = any(getattr(item, "state", None) is subject for item in self.tape[1::2])
                return self.preview().states[id(subject)] if is_stepped else None
            if not (subject.maker is self or self._concerns({subject.leaf})) or not self.tape:
                return None
            if (gradient := self.preview().gradients.get(id(subject.leaf or subject), MISS)) is MISS:
                return None
            if subject.leaf is None:
                return gradient
            copy = next((array for leaf, array, _ in self._foreign_copies if leaf is subject.leaf), None)
            if copy is None:
                copy = np.zeros(subject.value.shape, subject.value.dtype) if gradient is None else np.array(gradient)
                self.track_copy(subject.leaf, copy)
            return copy

    def track_copy(self, owner: Leaf | Value, array: Array) -> bool:
        """Another thread has been given this array as a leaf's gradient, or as a Value's data, and may write to it."""
        with self.mode.lock:
            self._foreign_copies += ((owner, array, array.tobytes()),) if self.tape else ()
            return bool(self.tape)

    def make_way(self, leaves: set[Any]) -> None:
        with self.mode.lock:
            if self._concerns(leaves):
                with interpreting(None):
                    self.run()

    def _concerns(self, leaves: set[Any]) -> bool:
        return any(node.leaf and node.leaf in leaves for item in self.tape[1::2] for node in item.inputs)

    def run_if_copies_changed(self) -> None:
        """Before the next effect: if another thread has written to its copy, that write comes first."""
        with self.mode.lock:
            if any(array.tobytes() != original for _, array, original in self._foreign_copies):
                with interpreting(None):
                    self.run()
            self._foreign_copies = ()

    def _apply_foreign_writes(self) -> None:
        """After a run: what other threads wrote to their copies takes the place of what the run computed."""
        copies, self._foreign_copies = self._foreign_copies, ()
        for owner, array, original in copies:
            if array.tobytes() == original:
                continue
            if isinstance(owner, Leaf):
                owner.set_gradient(array)
            else:
                owner.data = array
