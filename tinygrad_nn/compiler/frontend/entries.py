"""The cache entry for a tape: `entry(recorder, tape)` runs it, or returns MISS.

An entry is found by the tape's lines, which settle every op, shape and dtype. Its guards check the rest: how the items
are wired, which results are still held, and which leaves have a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import attrgetter, gt, itemgetter
from typing import Any

from tinygrad_nn import ops
from tinygrad_nn.compiler.frontend.launch import Launch, leave_gradients_to_redo
from tinygrad_nn.compiler.frontend.lines import MEASURED, UPDATED, Line
from tinygrad_nn.compiler.frontend.runner import Runner
from tinygrad_nn.compiler.frontend.script import Script
from tinygrad_nn.compiler.frontend.source import Source, as_tuple
from tinygrad_nn.engine.discarding import DISCARDED, NO_HISTORY, discard_outdated
from tinygrad_nn.engine.node import NO_PARAMS
from tinygrad_nn.engine.refcounts import ONLY_A_LOCAL, UNSHARED, references

LONGEST_UNROLLED = 150  # items; the guards of a longer tape go through whole lists at once


def wanted_slots(script: Script, held: Sequence[int], discards: bool, expects_backward: bool) -> tuple[int, ...]:
    """The results to store. An effect's can't be recomputed, so a graph that is kept needs those too."""
    wanted = {slot for slot in held if not script.lines[slot].op.has_several}
    wanted.update(slot for slot, line in script.results() if not discards and line.op in (UPDATED, MEASURED))
    if expects_backward and not script.effects and any(script.lines[slot].requires_grad for slot in held):
        wanted.update(slot for slot, line in script.results() if _is_worth_keeping(line))
    return tuple(sorted(wanted))


def _is_worth_keeping(line: Line) -> bool:
    return line.is_costly and line.requires_grad and not line.op.has_several


def tape_entry(runner: Runner, held: Sequence[int], discards: bool) -> Any:
    """If the entry `discards`, results lose their graphs, and so the parameters can be updated in place."""
    return _Entry(runner, set(held), discards).launch.function()


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    return itemgetter(*positions) if len(positions) > 1 else lambda items: tuple([items[at] for at in positions])


class _Entry:
    def __init__(self, runner: Runner, held: set[int], discards: bool) -> None:
        self.runner, self.script, self.held, self.discards = runner, runner.script, held, discards
        self.source = Source("run_tape", "recorder, tape")
        self.launch = Launch(self.source, runner)
        self.is_long = len(self.script.lines) > LONGEST_UNROLLED
        self.names: dict[int, str] = {}
        self._guard_lists() if self.is_long else self._guard_items()
        self._guard_effects()
        self._run(self._guard_leaves())

    def node(self, slot: int) -> str:
        return self.names.get(slot) or f"nodes[{slot}]"

    def nodes(self, slots: Iterable[int]) -> str:
        """A tuple."""
        if self.is_long:
            return f"{self.source.constant(_picker(list(slots)), 'pick')}(nodes)"
        return as_tuple(map(self.node, slots))

    def _guard_items(self) -> None:
        source, script, names = self.source, self.script, self.names
        for slot, line in enumerate(script.lines):
            names[slot] = source.new_name(line.op.name if type(line) is Line else line.__name__.lower())
        source.add(f"{', '.join(f'_, {name}' for name in names.values())} = tape")
        for slot, args in enumerate(script.args):
            inputs, new = f"{names[slot]}.inputs", [arg for arg in args if arg not in names]
            if slot in script.effects and new:
                source.guard(f"len({inputs}) == {len(args)}")
            if len(set(new)) == len(args):
                names.update({arg: source.new_name("input") for arg in new})
                source.add(f"{as_tuple(map(self.node, args))} = {inputs}")
                continue
            names.update({arg: source.local("input", f"{inputs}[{args.index(arg)}]") for arg in dict.fromkeys(new)})
            source.guard(f"{inputs} == {as_tuple(map(self.node, args))}")
        for slot, _ in script.results():
            explained = ONLY_A_LOCAL + script.references_from_tape[slot]  # any more, and the caller holds it
            source.guard(f"{source.references(names[slot])} {'>' if slot in self.held else '=='} {explained}")
        # The tape's own result in the place of an input would add a reference, which shows unless it is held anyway.
        like_held = {(script.lines[slot].shape, script.lines[slot].dtype) for slot in self.held}
        for slot, given in script.inputs.items():
            if given[:2] in like_held:
                source.guard(f"type({names[slot]}.value) is not {source.constant(Line)}")

    def _guard_lists(self) -> None:
        source, script = self.source, self.script
        wiring, first = list(chain.from_iterable(script.args)), dict[int, int]()
        for position, slot in enumerate(wiring):
            first.setdefault(slot, position)
        source.add("nodes = tape[1::2]", "read = tuple([source for item in nodes for source in item.inputs])")
        source.guard(
            f"len(read) == {len(wiring)}", *[f"len(nodes[{s}].inputs) == {len(script.args[s])}" for s in script.effects]
        )
        source.add(f"nodes += {source.constant(_picker([first[slot] for slot in script.inputs]), 'pick')}(read)")
        source.guard(f"{self.nodes(wiring)} == read")
        source.add("del read")
        slots, from_tape = range(len(script.lines)), script.references_from_tape
        limits = [float("inf") if slot in script.effects else UNSHARED + from_tape[slot] for slot in slots]
        counts = f"map({source.constant(references)}, nodes)"
        are_held = f"[*map({source.constant(gt)}, {counts}, {source.constant(limits, 'explained')})]"
        source.guard(f"{are_held} == {source.constant([slot in self.held for slot in slots], 'held')}")
        values = f"map({source.constant(attrgetter('value'), 'value_of')}, nodes[{len(slots)}:])"
        source.guard(f"{source.constant(Line)} not in map(type, {values})")

    def _guard_effects(self) -> None:
        source, script = self.source, self.script
        for slot, rule in script.effects.items():
            if rule is not None:
                source.guard(f"{self.node(slot)}.rule == {source.constant(rule, 'rule')}")
        for slot, first in script.state_of.items():
            earlier = [other for other in script.states if other < slot]
            source.guard(*[f"{self.node(slot)}.state is {'not ' * (s != first)}{self.node(s)}.state" for s in earlier])
        described = {arg for slot, _ in script.results() for arg in script.args[slot]}
        for slot, (shape, dtype, requires_grad, _) in script.inputs.items():
            if slot not in described:
                node = self.node(slot)
                is_alike = f"{node}.value.shape == {shape} and {node}.value.dtype == {source.constant(dtype, 'dtype')}"
                source.guard(is_alike, f"{node}.requires_grad is {requires_grad}")

    def _guard_leaves(self) -> dict[int, str]:
        source, script = self.source, self.script
        leaves = {number: source.local("leaf", f"{self.node(slot)}.leaf") for number, slot in script.leaves.items()}
        if leaves:
            source.guard(f"len({{None, {', '.join(leaves.values())}}}) == {len(leaves) + 1}")
        replaced = {script.args[slot][-1] for slot, line in script.results() if line.op is ops.assign}
        for slot, given in script.inputs.items():
            node = self.node(slot)
            if given.leaf in leaves:
                source.guard(*[f"{node}.leaf is {leaves[given.leaf]}"] * (script.leaves[given.leaf] != slot))
            elif given.requires_grad and slot in script.differentiated:
                source.guard(f"{node}.leaf is None and not {node}.inputs")
            elif slot in replaced:
                source.guard(f"{node}.leaf is {'not ' * (given.leaf is not None)}None")
        for condition in self.launch.guard_gradients(leaves):
            source.guard(condition)
        return leaves

    def _run(self, leaves: dict[int, str]) -> None:
        source, script, runner, launch = self.source, self.script, self.runner, self.launch
        with_graph = [slot for slot in sorted(self.held) if script.lines[slot].requires_grad and not self.discards]
        if script.passes and with_graph:
            ends = [slot for slot, given in script.inputs.items() if given.requires_grad and given.leaf is not None]
            source.add(source.call(discard_outdated, self.nodes(with_graph), self.nodes(ends), "tape[1::2]"))
        launch.allocate()
        parameters = {}
        for update in dict.fromkeys(update for update, _ in script.in_place.values()):
            parameters[update] = [source.new_name("parameter") for _ in script.parameters_of(update)]
            source.add(f"{as_tuple(parameters[update])} = {self.node(update)}.parameters")
        for slot, (update, at) in script.in_place.items():
            if slot in runner.overwritten or slot in runner.replaced:
                self.names[slot] = self.names.get(slot) or source.local("input", self.node(slot))
                holders = None if with_graph else script.references_from_tape[slot] + self.is_long
                launch.own(self.names[slot], holders, slot in runner.overwritten)
            if slot in runner.replaced:
                launch.commit.append(f"{self.node(slot)}.value = {launch.result(runner.replaced[slot])}")
            parameter = parameters[update][at]
            launch.commit.append(f"if {parameter}._node is {self.node(update)}: {parameter}._node = {self.node(slot)}")
        launch.gather(self._arrays(), leaves, [f"{self.node(slot)}.state" for slot in script.states])
        for slot, position in runner.values.items():
            launch.commit += self._delivery(slot, launch.result(position))
        for slot, position in runner.adjoints.items():
            launch.commit.append(f"{self.node(slot)}.adjoint = {launch.result(position)}")
        launch.commit.append("recorder.tape = []")
        source.add(f"recorder.running = {source.constant(runner, 'runner')}, buffers")
        with source.block("try"):
            launch.run()
        launch.finish(["recorder.running = None"])
        if runner.unkept and with_graph:
            passes = as_tuple(map(self.nodes, script.passes))
            source.add(source.call(leave_gradients_to_redo, self.nodes(runner.unkept), passes))

    def _arrays(self) -> list[str]:
        """The arrays of the runner's inputs."""
        if not self.is_long:
            return [f"{self.node(slot)}.value" for slot in self.runner.inputs]
        value_of = self.source.constant(attrgetter("value"), "value_of")
        self.source.add(f"arrays = [*map({value_of}, {self.nodes(self.runner.inputs)})]")
        self.source.add(*[f"arrays[{at}] = {self.node(slot)}.value" for slot, at in self.runner.overwritten.items()])
        return ["*arrays"]

    def _delivery(self, slot: int, array: str) -> list[str]:
        """Give a node its array, and drop what it no longer needs of its graph."""
        node, constant = self.node(slot), self.source.constant
        settings = {"value": array}
        if self.script.leaf_of(slot) is not None:
            settings |= {"op": "None", "inputs": "()"}
        elif not self.script.lines[slot].requires_grad:
            settings |= {"inputs": "()"}
        elif self.discards:
            settings |= {"op": constant(DISCARDED, "DISCARDED"), "inputs": constant(NO_HISTORY, "NO_HISTORY")}
            settings |= {"params": constant(NO_PARAMS, "NO_PARAMS")}
        if "inputs" in settings:
            settings |= {"scope": "None", "maker": "None"}
        return [f"{node}.{name} = {setting}" for name, setting in settings.items()]
