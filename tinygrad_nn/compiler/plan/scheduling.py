"""The order in which groups of nodes run. It decides how many arrays are alive at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tinygrad_nn.compiler.plan.graph import Flow, Node

WORTH_FREEING = 1 << 18  # bytes


def depth_first(flow: Flow, group_of: dict[Node, Node], needs: dict[Node, list[Node]]) -> Iterator[Node]:
    """The groups depth first: checks, then the rest, and last those that only overwrite inputs."""
    needed = {other for first, others in needs.items() for other in others if other is not first}
    results = [(group_of[node.base], position) for node, position in flow.outputs if node.base in group_of]
    last = dict.fromkeys(first for first, position in results if position < flow.inputs and first not in needed)
    roots = [group_of[check] for check in flow.checks] + [first for first, _ in results if first not in last]
    roots += [other for first in last for other in needs[first] if other is not first]
    seen: set[Node] = set()
    for root in [*roots, *last]:
        stack = [] if root in seen else [(root, iter(needs[root]))]
        seen.add(root)
        while stack:
            following = next((other for other in stack[-1][1] if other not in seen), None)
            if following is None:
                yield stack.pop()[0]
            else:
                seen.add(following)
                stack.append((following, iter(needs[following])))


def free_early(
    flow: Flow, groups: list[list[Node]], reads: Mapping[Node, Sequence[Node]], shared: set[Node]
) -> list[list[Node]]:
    """`groups`, with each brought forward to where it can first run, if it then frees more memory than it takes."""
    number = {node: at for at, group in enumerate(groups) for node in group}
    sources = [{x for node in group for x in reads[node] if number.get(x, at) != at} for at, group in enumerate(groups)]
    readers: dict[Node, set[int]] = defaultdict(set)  # that have yet to run
    for at, nodes in enumerate(sources):
        for node in nodes:
            readers[node].add(at)
    overwriting = {number.get(node.base) for node, position in flow.outputs if position < flow.inputs}
    done: dict[int, None] = {}

    def pays(at: int) -> bool:
        if at in done or at in overwriting or not all(number[node] in done for node in sources[at]):
            return False
        freed = sum(_bytes(node) for node in sources[at] if len(readers[node]) == 1)
        return freed >= sum(_bytes(node) for node in groups[at] if node in shared) + WORTH_FREEING

    for first in range(len(groups)):
        waiting = [] if first in done else [first]
        while waiting:
            done[at := waiting.pop()] = None
            for node in sources[at]:
                readers[node].discard(at)
            large = [node for node in (*groups[at], *sources[at]) if _bytes(node) >= WORTH_FREEING]
            lasts = {last for node in large if len(readers[node]) == 1 for last in readers[node]}
            waiting += sorted(last for last in lasts if last not in waiting and pays(last))
    return [groups[at] for at in done]


def _bytes(node: Node) -> int:
    return node.size * node.dtype.itemsize
