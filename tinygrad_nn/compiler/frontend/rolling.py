"""A Python loop leaves the same lines on the tape over and over. They are acted out once, as the body of a scan.

This comes before any backward pass, so neither that nor the compiler ever sees the loop written out.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain, count, groupby
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.forwarding import forwarded
from tinygrad_nn.compiler.frontend.lines import MEASURED, UPDATED, Line, kind_of
from tinygrad_nn.compiler.ir.tracing import Tracer, infer, probe, requires_grad, term_of
from tinygrad_nn.compiler.loops import repeats, scan
from tinygrad_nn.compiler.loops.repeats import Carried, Local, Outside, Repeat, Trace
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.engine.value import apply, handle
from tinygrad_nn.engine.writing import watched
from tinygrad_nn.transforms.boundary import as_value
from tinygrad_nn.transforms.outlines import Outline

LONGEST_SCALAR_TURN = 500  # more is likely to be a network of scalars for each sample, which a tape does in vectors
OPS_FOR_EACH_STACK = 16  # layers that each have weights of their own are no loop: the weights would be copied
SMALL = 64  # elements that are cheap to stack

_NEVER_ROLLED = (UPDATED, MEASURED, ops.assign, watched)
_MOVING = (ops.slice, ops.put_slice, ops.embed)  # as in x[i], their settings may change from turn to turn


class RollingTracer(Tracer):
    """It also rolls the loops among the ops that a transform differentiates."""

    def redo(self, outline: Outline, operands: list[Value]) -> list[Node]:
        """The outputs of the outlined ops."""
        steps = list(filter(None, outline.steps))
        nodes: list[Any] = [*[None] * len(steps), *[operand.node for operand in operands]]
        for_steps, for_operands = count(), count(len(steps))
        slots = [next(for_steps if step else for_operands) for step in chain([None] * outline.inputs, outline.steps)]
        args = [tuple(map(slots.__getitem__, sources)) for _, _, sources in steps]
        kinds = [node and kind_of(node.value, node.requires_grad) for node in nodes]
        lines: list[Line] = []
        known: dict[Any, Line] = {}
        for slot, (op, settings, _) in enumerate(steps):
            if (line := known.get(key := (op, settings, *map(kinds.__getitem__, args[slot])))) is None:
                inputs = [nodes[arg] or Node(lines[arg], lines[arg].requires_grad) for arg in args[slot]]
                spec = infer(op, inputs, params := dict(settings)) or probe(op, inputs, params)
                line = known[key] = Line(op, params, spec, requires_grad(op, inputs, spec))
            lines.append(line)
            kinds[slot] = line.kind

        def act(slot: int, line: Line, inputs: Sequence[Node]) -> None:
            nodes[slot] = apply(line.op, list(map(handle, inputs)), line.params).node

        outputs = [slots[number] for number in outline.outputs]
        Roller(lines, args, nodes, outputs).act_out(act)
        return [nodes[slot] for slot in outputs]


class Roller:
    """Acts out `lines`, which read the slots in `args`. `nodes` has a place for each line, and then the inputs.

    Of the slots within a loop, only those that are `wanted` or read later get nodes. Those `apart` stay outside.
    """

    def __init__(
        self,
        lines: Sequence[Any],
        args: Sequence[tuple[int, ...]],
        nodes: list[Any],
        wanted: Collection[int],
        apart: Collection[int] = (),
    ) -> None:
        self.lines, self.args = forwarded(lines, args, apart) if len(lines) >= repeats.FEWEST_OPS else (lines, args)
        self.nodes, self.wanted = nodes, wanted
        self.repeats = list(self._trace(apart).repeats(range(len(lines)), self._is_worthwhile))

    def act_out(self, act: Callable[[int, Any, Sequence[Node]], None]) -> None:
        """`act(slot, line, inputs)` does one line outside the loops."""

        def act_each(slots: Iterable[int]) -> None:
            for slot in slots:
                line, inputs = self.lines[slot], tuple(map(self.nodes.__getitem__, self.args[slot]))
                is_stacking = (
                    self.repeats and type(line) is Line and line.op is ops.concatenate and not line.params["axis"]
                )
                act(slot, line, _merged(inputs) if is_stacking else inputs)

        done = 0
        for repeat in self.repeats:
            act_each(range(done, repeat.start))
            act_each(repeat.slots_at(repeat.before))
            self._scan(repeat)
            after = set(range(repeat.period)) - repeat.before - repeat.sources.keys()
            act_each(repeat.slots_at(after - self._fill_rows(repeat, after)))
            done = repeat.slots.stop
        act_each(range(done, len(self.lines)))

    def _trace(self, apart: Collection[int]) -> Trace:
        numbers: dict[Any, int] = {}
        identity_of = {line: at for at, line in enumerate(dict.fromkeys(self.lines))}
        line_kinds = [
            -1
            if type(line) is not Line or line.is_known or line.op in _NEVER_ROLLED
            else numbers.setdefault((line.op, line.kind) if line.op in _MOVING else line, len(numbers))
            for line in identity_of
        ]
        identities = np.fromiter(map(identity_of.__getitem__, self.lines), int)
        kinds = np.array(line_kinds, int)[identities]
        kinds[list(apart)] = -1
        return Trace(kinds, identities, self.args, self._bytes)

    def _spec(self, slot: int) -> Any:
        return self.lines[slot] if slot < len(self.lines) else self.nodes[slot].value

    def _bytes(self, slot: int) -> float:
        spec = self._spec(slot)
        return math.inf if spec.dtype.kind == "V" else math.prod(spec.shape) * spec.dtype.itemsize

    def _is_worthwhile(self, repeat: Repeat) -> bool:
        sources, spec = set(chain.from_iterable(repeat.sources.values())), self._spec
        sequences = [x.slots for x in sources if type(x) is Outside and len(set(x.slots)) > 1]
        carried = [x.firsts[0] for x in sources if type(x) is Carried]
        read_later = [repeat.start + position for position in self._read_later(repeat)]
        if any(spec(slot).dtype.kind == "V" for slot in [*carried, *read_later, *(slots[0] for slots in sequences)]):
            return False
        costly = sum(self._is_weight(slots[-1]) for slots in sequences)
        is_of_scalars = not any(spec(repeat.start + position).shape for position in repeat.sources)
        longest = LONGEST_SCALAR_TURN if is_of_scalars else math.inf
        return bool(carried or sequences) and OPS_FOR_EACH_STACK * costly <= repeat.period <= longest

    def _is_weight(self, slot: int) -> bool:
        """Whether it is given rather than computed, and either large or in need of a gradient."""
        made = self.lines[slot] if slot < len(self.lines) else self.nodes[slot]
        return made.op in (None, watched) and (made.requires_grad or math.prod(self._spec(slot).shape) > SMALL)

    def _fill_rows(self, repeat: Repeat, positions: Collection[int]) -> set[int]:
        """Do at once the writes at `positions` that fill an array row by row. Gives the positions of those."""
        done: set[int] = set()
        for position in sorted(positions, reverse=True):
            slot, writes = repeat.slots[position - repeat.period], []
            while slot in repeat.slots and self.lines[slot].op is ops.put_slice and position not in done:
                writes.append(slot)
                slot = self.args[slot][0]
            each = len(writes) // repeat.turns
            columns = [writes[::-1][at::each] for at in range(each)]
            rows = [self._rows_of(column, repeat) for column in columns]
            parts = {self.lines[column[0]].params["ranges"][1:] for column in columns}
            are_apart = len(parts) == each and all(type(index) is int for part in parts for index in part)
            can_reorder = columns and None not in rows and (are_apart or len(set(rows)) == 1)
            if can_reorder and self.nodes[slot] and self._read_once.issuperset(writes[1:]):
                array = handle(self.nodes[slot])
                for column, span in zip(columns, rows, strict=True):
                    with recording((line := self.lines[column[0]]).requires_grad):
                        values = _stacked([self.nodes[self.args[write][1]] for write in column])
                        array = ops.put_slice(array, values, ranges=(span, *line.params["ranges"][1:]))
                    done.add((column[0] - repeat.start) % repeat.period)
                self.nodes[writes[0]] = array.node
        return done

    def _rows_of(self, writes: list[int], repeat: Repeat) -> range | None:
        """The rows, if in each turn one of `writes` puts a value that is at hand in the same part of the next row."""
        places = [self.lines[slot].params["ranges"] for slot in writes]
        if writes != list(repeat.slots[writes[0] - repeat.start :: repeat.period]) or type(places[0][0]) is not int:
            return None
        rows = range(places[0][0], places[0][0] + repeat.turns)
        is_regular = places == [(row, *places[0][1:]) for row in rows]
        return rows if is_regular and all(self.nodes[self.args[slot][1]] for slot in writes) else None

    @cached_property
    def _read_once(self) -> set[int]:
        """The slots that only one line reads."""
        readers = Counter(chain.from_iterable(self.args))
        return {slot for slot, uses in readers.items() if uses == 1}.difference(self.wanted)

    def _read_later(self, repeat: Repeat) -> dict[int, set[int]]:
        """For each position of the body, the turns whose result something else needs."""
        args, slots, period = self.args, repeat.slots, repeat.period
        others = [args[slots.start + at : slots.stop : period] for at in range(period) if at not in repeat.sources]
        found = defaultdict(set)
        for slot in {*self.wanted, *chain.from_iterable(chain(args[slots.stop :], *others))}:
            if slot in slots and (slot - slots.start) % period in repeat.sources:
                found[(slot - slots.start) % period].add((slot - slots.start) // period)
        return found

    @recording(True)
    def _scan(self, repeat: Repeat) -> None:
        lines, last = self.lines[repeat.start : repeat.start + repeat.period], repeat.turns - 1
        sources = dict.fromkeys(chain.from_iterable(repeat.sources.values()))
        # A result from n turns ago passes through n carries.
        chains = [x for x in sources if type(x) is Carried]
        links = {Carried(x.position, x.firsts[at:]): None for x in chains for at in range(len(x.firsts))}
        init: dict[Any, Any] = {link: handle(self.nodes[link.firsts[0]]) for link in links}
        at_the_end: dict[Any, Any] = {(link.position, repeat.turns - len(link.firsts)): link for link in links}
        read_later, stacked = self._read_later(repeat), []
        for position, turns in read_later.items():
            if (missing := {turn for turn in turns if (position, turn) not in at_the_end}) == {last}:
                link = at_the_end[position, last] = Carried(position, ())
                init[link] = as_value(np.zeros(lines[position].shape, lines[position].dtype))
            elif missing:
                stacked.append(position)
        outside = {x: [self.nodes[slot] for slot in x.slots] for x in sources if type(x) is Outside}
        fixed = {x: handle(nodes[0]) for x, nodes in outside.items() if _are_the_same(nodes)}

        def turn(carry: dict[Any, Value], row: dict[Any, Value]) -> tuple[Any, Any]:
            known: dict[Any, Value] = {**fixed, **carry, **row}
            for position, operands in repeat.sources.items():
                line = lines[position]
                with recording(line.requires_grad):
                    known[Local(position)] = apply(line.op, [known[x] for x in operands], line.params)
            following = {
                x: known[Carried(x.position, x.firsts[1:]) if x.firsts[1:] else Local(x.position)] for x in carry
            }
            return following, {position: known[Local(position)] for position in stacked}

        xs = {x: _stacked(nodes) for x, nodes in outside.items() if x not in fixed}
        carry, stacks = scan(turn, init, xs, length=repeat.turns)
        carry = {link: x if lines[link.position].requires_grad else x.detach() for link, x in carry.items()}
        stacks = {position: x if lines[position].requires_grad else x.detach() for position, x in stacks.items()}
        for position, turns in read_later.items():
            for at in turns:
                result = stacks[position][at] if position in stacks else carry[at_the_end[position, at]]
                self.nodes[repeat.start + at * repeat.period + position] = result.node


def _stacked(nodes: Sequence[Node]) -> Value:
    constants = [term_of(node).value for node in nodes]
    if all(constant is not None for constant in constants) and not any(node.requires_grad for node in nodes):
        return as_value(np.array(constants, nodes[0].value.dtype))
    parts = _merged([ops.reshape(handle(node), shape=(1, *node.value.shape)).node for node in nodes])
    return ops.concatenate(*map(handle, parts), axis=0)


@recording(True)
def _merged(parts: Sequence[Node]) -> list[Node]:
    """Nodes with the same concatenation along the first axis, with one slice for each run of rows of an array."""
    merged: list[Node] = []
    for whole, run in groupby(((_row(part), part) for part in parts), lambda pair: pair[0][0]):
        places, members = zip(*run, strict=True)
        at = [index for _, index in places]
        step = at[1] - at[0] if whole and len(at) > 1 else 0
        if step and list(rows := range(at[0], at[-1] + np.sign(step), step)) == at:
            merged.append(ops.slice(handle(whole), ranges=(rows, *map(range, whole.value.shape[1:]))).node)
        else:
            merged += members
    return merged


def _row(part: Node) -> tuple[Any, int]:
    """The node of which `part` is one row with its first axis kept, if there is one, and which row."""
    if part.op is not ops.reshape or (row := part.inputs[0]).op is not ops.slice:
        return None, 0
    whole, (index, *rest) = row.inputs[0], row.params["ranges"]
    is_row = isinstance(index, int) and rest == list(map(range, whole.value.shape[1:]))
    fits = part.value.shape == (1, *row.value.shape) and part.requires_grad == whole.requires_grad
    return (whole, index) if is_row and fits else (None, 0)


def _are_the_same(nodes: Sequence[Node]) -> bool:
    """Whether they are one node, or equal constants."""
    if len(set(nodes)) == 1:
        return True
    constants = [None if node.requires_grad else term_of(node).value for node in nodes]
    return len({node if x is None else x.tobytes() for node, x in zip(nodes, constants, strict=True)}) == 1
