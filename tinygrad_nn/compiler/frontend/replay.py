"""The cache entry of a whole traced call: `entry(mode, arguments)` gives the function's result, or MISS."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from tinygrad_nn.compiler.frontend.bindings import Bindings, Result
from tinygrad_nn.compiler.frontend.cache import MOST_VARIANTS, Cache
from tinygrad_nn.compiler.frontend.guards import (
    guard_attributes,
    guard_like,
    guard_mode,
    guard_module,
    modules_within,
    same,
)
from tinygrad_nn.compiler.frontend.launch import Launch
from tinygrad_nn.compiler.frontend.replayed import Graph, Overwriting, claimed
from tinygrad_nn.compiler.frontend.runner import Runner
from tinygrad_nn.compiler.frontend.source import Source, as_tuple
from tinygrad_nn.compiler.frontend.stand_ins import is_traced_array
from tinygrad_nn.compiler.frontend.trace import Trace
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.arrays import own_array
from tinygrad_nn.engine.backlog import backlogs, make_way
from tinygrad_nn.engine.discarding import DISCARDED, NO_HISTORY
from tinygrad_nn.engine.effects import gradient_of
from tinygrad_nn.engine.node import Leaf
from tinygrad_nn.engine.value import handle
from tinygrad_nn.transforms.trees import LEAF, unflatten

OTHER_GRADIENTS: Any = object()  # what an entry returns if all is as it expects, but which leaves have a gradient


def is_held_weakly(argument: Any) -> bool:
    """Whether it is told from others by identity. A trace must not keep such an argument, a model say, alive."""
    kind = type(argument)
    return kind.__hash__ is object.__hash__ and kind.__weakrefoffset__ != 0 and not isinstance(argument, Value)


class Replay:
    """What a trace leaves behind. It has an entry for each set of leaves that have a gradient when it is called."""

    def __init__(self, trace: Trace, bindings: Bindings, arguments: Sequence[Any], structure: Any) -> None:
        """`structure` is that of the results."""
        self.bindings, self.script, self.structure = bindings, bindings.script, structure
        self.entries: list[Any] = []
        self.source = source = Source("replay", "mode, arguments")
        self.objects: dict[int, str] = {}
        self._values: list[str] = []  # the arguments that are Values
        source.guard(f"len(arguments) == {len(arguments)}")
        guard_mode(source, "mode", trace.recorder.mode)
        self.arguments = [source.new_name("argument") for _ in arguments]
        source.add(f"{as_tuple(self.arguments)} = arguments")
        with source.guards():
            for name, argument in zip(self.arguments, arguments, strict=True):
                self._guard_argument(name, argument)
            owners = [each for each in arguments if is_held_weakly(each) and type(getattr(each, "__dict__", 0)) is dict]
            modules = modules_within([*trace.modules.values(), *owners])
            for owner in (modules | {id(owner): owner for owner in owners}).values():
                (guard_module if id(owner) in modules else guard_attributes)(source, owner)
            trace.guard_observed(source, self._expression_of, modules)
        self._bind_cells(arguments)
        self.arrays = {slot: self._array(self.arguments[at], arguments[at]) for slot, at in bindings.arrays.items()}

    def add_entry(self, arguments: Sequence[Any], cache: Cache) -> Any:
        """An entry for the gradients as they are now, or None if compiling it is unlikely to pay."""
        bindings, script = self.bindings, self.script
        handles = {
            cell.slot: arguments[cell.handle] if type(cell.handle) is int else cell.handle for cell in bindings.cells
        }
        accumulated = {
            leaf: handles[slot]
            for leaf, slot in script.leaves.items()
            if leaf not in script.cleared_first and slot in handles
        }
        with_gradient = [leaf for leaf, value in accumulated.items() if gradient_of(value) is not None]
        numbers = {slot: array for slot, array in bindings.constants.items() if not array.ndim}  # built into the code
        if (runner := cache.find_runner(script, bindings.wanted, with_gradient, numbers)) is None:
            return None
        entry = cache.adopt(_Entry(self, runner, cache).launch.function())
        self.entries = [entry, *self.entries[: MOST_VARIANTS - 1]]
        return entry

    def _expression_of(self, thing: Any) -> str:
        return self.objects.get(id(thing)) or self.source.constant(thing)

    def _guard_argument(self, name: str, argument: Any) -> None:
        source = self.source
        if isinstance(argument, Value | np.ndarray) and id(argument) in self.objects:
            return source.guard(f"{name} is {self.objects[id(argument)]}")
        source.guard(f"type({name}) is {source.constant(type(argument))}")
        if type(argument) is Value:
            others = self._values
            source.guard(
                f"({name}._view is None) is {argument._view is None}", *[f"{name} is not {other}" for other in others]
            )
            self.objects[id(argument)], self._values = name, [*others, name]
        elif type(argument) is np.ndarray:
            self.objects[id(argument)] = name
        if type(argument) is Value or is_traced_array(argument):
            guard_like(source, name, argument)
        elif is_held_weakly(argument):
            source.guard(f"{name} is {source.constant(weakref.ref(argument), 'reference')}()")
            self.objects[id(argument)] = name
        elif isinstance(argument, Value | int | str):
            source.guard(same(source, name, argument))
        elif type(argument) is not float:
            source.guard(f"{name} == {source.constant(argument)}")
        return None

    def _bind_cells(self, arguments: Sequence[Any]) -> None:
        source, bindings, script = self.source, self.bindings, self.script
        self.handles = [
            self.arguments[cell.handle] if type(cell.handle) is int else source.constant(cell.handle)
            for cell in bindings.cells
        ]
        given = [at for at, cell in enumerate(bindings.cells) if type(cell.handle) is int]
        values: list[Any] = [
            arguments[cell.handle] if type(cell.handle) is int else cell.handle for cell in bindings.cells
        ]
        bases = [
            name + "._view.base" * (value._view is not None) for name, value in zip(self.handles, values, strict=True)
        ]
        for at in given:  # an argument may turn out to be, or to view, a Value that the function also reaches otherwise
            others = range(len(bases)) if at in bindings.writes else bindings.writes
            source.guard(*[f"{bases[at]} is not {bases[other]}" for other in others if other != at])
        self.nodes: list[str] = []
        self.slots: dict[int, str] = {}
        for at, (name, (_, slot, sample)) in enumerate(zip(self.handles, bindings.cells, strict=True)):
            resolved = source.call(claimed, name) if at in bindings.writes else f"{name}.node"
            if slot in self.slots:
                source.guard(f"({name}._node or {resolved}) is {self.slots[slot]}")
                self.nodes.append(self.slots[slot])
                continue
            self.nodes.append(node := source.local("node", f"{name}._node or {resolved}"))
            source.guard(f"{node}.requires_grad is {sample.requires_grad}")
            if script.effects and not (sample.is_leaf and getattr(bindings.cells[at].handle, "is_parameter", False)):
                source.guard(f"{node}.leaf is {'not ' * sample.is_leaf}None")
            source.add(f"if {node}.maker: {node}.computed()")
            if slot is not None:
                self.slots[slot] = node
        # A leaf that the function makes for itself starts afresh on each call.
        self.leaves = {
            number: source.local("leaf", f"{self.slots[slot]}.leaf" if slot in self.slots else source.call(Leaf))
            for number, slot in script.leaves.items()
        }
        for slot, node in self.slots.items():
            if (number := script.inputs[slot].leaf) in self.leaves and script.leaves[number] != slot:
                source.guard(f"{node}.leaf is {self.leaves[number]}")
        if given and self.leaves:
            source.guard(f"len({{{', '.join(self.leaves.values())}}}) == {len(self.leaves)}")
        if script.effects:
            source.add(
                f"if {source.constant(backlogs, 'backlogs')}: {source.call(make_way, as_tuple(self.slots.values()))}"
            )

    def _array(self, name: str, sample: Any) -> str:
        """A graph must own what it reads, and native code takes no Python float."""
        if type(sample) is float:
            return self.source.local("number", self.source.call(np.float64, name))
        is_copied = self.bindings.keeps_graph or not sample.dtype.isnative
        return self.source.local("array", self.source.call(own_array, name)) if is_copied else name


class _Entry:
    """Writes the rest of an entry, after the guards of a replay."""

    def __init__(self, replay: Replay, runner: Runner, cache: Cache) -> None:
        self.bindings, self.script, self.runner, self.cache = replay.bindings, replay.script, runner, cache
        self.handles, self.nodes, self.slots, self.leaves = replay.handles, replay.nodes, replay.slots, replay.leaves
        self.source = source = replay.source.copy()
        self.launch = Launch(source, runner)
        for condition in self.launch.guard_gradients(self.leaves, self.script.cleared_first):
            source.add(f"if not ({condition}): return {source.constant(OTHER_GRADIENTS, 'OTHER_GRADIENTS')}")
        self._run(replay.arrays)
        results: list[str] = []
        for result in self.bindings.results:
            results.append(
                source.local("result", results[result.source] if result.kind == "again" else self._result(result))
            )
            if result.kind is Value and result.label is not None:
                source.add(f"{results[-1]}.label = {source.constant(result.label, 'label')}")
        source.add(f"return {self._tree(replay.structure, iter(results))}")

    def _run(self, arrays: dict[int, str]) -> None:
        source, bindings, script, runner, launch = self.source, self.bindings, self.script, self.runner, self.launch
        for number, leaf in self.leaves.items():
            source.add(*[f"{leaf}.adjoint = {leaf}.lent = None"] * (number in script.cleared_first))
        if bindings.keeps_graph:
            given = ", ".join(f"{slot}: {name}" for slot, name in (self.slots | arrays).items())
            recipe = source.constant((script, bindings.constants, runner.unkept, weakref.ref(self.cache)), "recipe")
            source.add(f"graph = {source.call(Graph, f'*{recipe}', f'{{{given}}}', 'mode')}")
        launch.allocate()
        stepped: dict[Any, int] = runner.overwritten | runner.replaced
        targets = {}  # by cell, the position of its new numbers
        for cell, slot in bindings.writes.items():
            position = runner.values[slot] if slot is not None else stepped.get(bindings.cells[cell].slot)
            if position is not None:
                targets[cell] = position
        handles, nodes = [self.handles[cell] for cell in targets], [self.nodes[cell] for cell in targets]
        with source.block("with mode.lock") if targets or runner.gradients else nullcontext():
            if targets:
                source.add(f"draft = {source.call(Overwriting)}", "draft.mode, draft.buffers = mode, None")
                source.add(f"draft.handles, draft.nodes = {as_tuple(handles)}, {as_tuple(nodes)}")
                source.add(f"draft.layout = {source.constant((runner.flag, list(targets.values())), 'layout')}")
            with source.block("try"):
                source.add(*[f"{name}._node = draft" for name in handles])
                for node, position in zip(nodes, targets.values(), strict=True):
                    launch.own(node, 1, is_overwritten := position in runner.overwritten.values())
                    launch.commit += [] if is_overwritten else [f"{node}.value = {launch.result(position)}"]
                inputs = {slot: f"{node}.value" for slot, node in self.slots.items()} | arrays
                inputs |= {
                    slot: source.constant(bindings.constants[slot], "array")
                    for slot in runner.inputs
                    if slot not in inputs
                }
                launch.gather(
                    [inputs[slot] for slot in runner.inputs],
                    self.leaves,
                    [source.constant(state, "state") for state in bindings.states],
                )
                source.add(*["draft.buffers = buffers"] * bool(targets))
                launch.run()
            launch.finish([f"{name}._node = {node}" for name, node in zip(handles, nodes, strict=True)])

    def _result(self, result: Result) -> str:
        source, (kind, at, _) = self.source, result
        if kind == "constant":
            return source.constant(at) + ".copy()" * isinstance(at, np.ndarray)
        if kind == "cell":
            return self.handles[at]
        array, line = self.launch.result(self.runner.values[at]), self.script.lines[at]
        if kind is not Value:  # the array may serve again, so it must not keep a shape or flags that the caller sets
            return f"{array}.item()" if kind is float else f"{array}.view()" if line.shape else array
        if not line.requires_grad:
            node = source.call(Node, array)
        elif self.bindings.keeps_graph:
            node = f"graph.result({at}, {array})"
        else:
            node = source.call(
                Node, array, "True", source.constant(DISCARDED, "DISCARDED"), source.constant(NO_HISTORY, "NO_HISTORY")
            )
        if at in self.runner.adjoints:
            node = source.local("node", node)
            source.add(f"{node}.adjoint = {self.launch.result(self.runner.adjoints[at])}")
        return source.call(handle, node)

    def _tree(self, structure: Any, leaves: Any) -> str:
        if structure is LEAF or structure is None:
            return next(leaves) if structure else "None"
        kind, keys, children = structure
        items = as_tuple([self._tree(child, leaves) for child in children])
        shallow = self.source.constant((kind, keys, (LEAF,) * len(children)), "structure")
        return items if kind is tuple else self.source.call(unflatten, shallow, items)
