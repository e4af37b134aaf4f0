"""Each card as a line of algebra, such as `v2 = v1 + 5.5`. What has no name is numbered, as in a textbook."""

from __future__ import annotations

import inspect
from collections import Counter
from itertools import count
from typing import Any

import numpy as np

from tinygrad_nn.engine import Node
from tinygrad_nn.nn.dense import dense
from tinygrad_nn.ops import Op
from tinygrad_nn.ops.several import result
from tinygrad_nn.viz.cards import Card, Cards
from tinygrad_nn.viz.markup import number, shortened

LONGEST_OPERAND, MOST_OPERANDS = 14, 4
INFIX = {"+", "−", "×", "÷", "^", "@"}
UNSEEN = {"astype", "copy", "reshape", "broadcast_to"}
AFFINE = {"matmul", "contract", "reshape", "add"}
SUPERSCRIPTS = {2: "²", 3: "³"}


def name_cards(cards: Cards, settled: dict[Node, str]) -> dict[Node, str]:
    """A name for every card that has no `settled` one. A constant number is its own name, and a stack has none."""
    taken = {*settled.values(), *[card.name for card in cards.values()]}
    fresh = (name for i in count(1) if (name := f"v{i}") not in taken)
    versions, seen = Counter(node.leaf for node in cards), Counter[Any]()
    names = {}
    for node, card in cards.items():
        if node in settled:
            names[node] = settled[node]
        elif card.alike and not card.note:
            names[node] = "…"
        elif card.kind == "constant" and not card.name and not node.value.shape:
            names[node] = number(node.value)
        else:
            names[node] = card.name or next(fresh)
        if node.leaf and versions[node.leaf] > 1 and not card.alike:  # its data was changed between two uses
            seen[node.leaf] += 1
            names[node] += "" if node in settled else f" #{seen[node.leaf]}"
    return names


def formula(card: Card, cards: Cards, names: dict[Node, str]) -> str:
    """The right-hand side. It is empty for a leaf."""
    if not card.inside or card.note:
        return card.note
    operands = {source: _as_operand(names[source], cards[source]) for source in card.sources}
    if card.call is None:
        return _spelled(card.node, operands, set(card.inside))
    if card.call.owner is dense:
        return _dense(card, operands)
    return _call(card.call.title, _arguments(card, cards, operands))


def _arguments(card: Card, cards: Cards, operands: dict[Node, str]) -> list[str]:
    """The operands of a closed call. The graph has no trace of data that the call reworked before it used them."""
    owner = card.call.owner  # type: ignore[union-attr]
    if not isinstance(owner, Op):
        return [operands[source] for source in card.sources]
    first, *others = inspect.signature(owner.kernel).parameters
    if "target" in others:
        parts = [operands[source] for source in sorted(card.sources, key=lambda source: not source.requires_grad)]
        return parts + [first, "target"][len(parts) :]
    data = [operands[source] for source in card.sources if cards[source].kind != "parameter"]
    parameters = [operands[source] for source in card.sources if cards[source].kind == "parameter"]
    return (data or [first] * ("weight" in others)) + parameters


def _dense(card: Card, operands: dict[Node, str]) -> str:
    """Spelled out, as in `tanh(x @ weight.T + bias)`. An activation of several ops goes by its name."""
    inner = [node for node in card.inside if node.scope and node.scope[1] is dense]
    affine = next((node for node in reversed(inner) if node.op and node.op.name in AFFINE), card.node)
    text = _spelled(affine, operands, set(card.inside))
    if affine is card.node:
        return text
    return _call(card.node.op.symbol if card.node in inner else card.node.scope[1].symbol, [text])  # type: ignore[union-attr,index]


def _as_operand(name: str, card: Card) -> str:
    if card.kind == "constant" and not card.name and not card.node.value.shape and np.iscomplexobj(card.node.value):
        return f"({name})"
    if card.kind == "parameter" and not card.node.label:  # layers.0.weight is "weight" inside its own cluster
        parts = name.split(".")
        name = ".".join(parts[max((i for i, part in enumerate(parts) if not part.isdigit()), default=0) :])
    if len(name) <= LONGEST_OPERAND and "\n" not in name:
        return name
    return name.split("\n")[0][: LONGEST_OPERAND - 1] + "…"


def _spelled(node: Any, operands: dict[Node, str], inside: set[Node]) -> str:
    def part(source: Any) -> str:
        if source not in inside:
            return operands.get(source) or ("…" if source.value.shape else number(source.value))
        return part(source.inputs[0]) if source.op.name in UNSEEN else _spelled(source, operands, inside)

    op, params = node.op, node.params
    parts = [part(source) for source in node.inputs[: MOST_OPERANDS + 1]]
    symbol = "@" if op.name == "contract" and _is_matrix_product(params["labels"]) else op.symbol
    if op.name in UNSEEN and node.inputs[0] in inside:
        return parts[0]
    if op is result:
        return f"{parts[0]}[{params['index']}]"
    if op.family == "loop":
        return f"{symbol}({_listed(parts)}, length={params['length']})"
    if op.name == "integer_power":
        return _bracketed(parts[0]) + SUPERSCRIPTS.get(params["exponent"], f"^{number(params['exponent'])}")
    if op.name == "transpose":
        return f"{parts[0]}.T" if node.value.ndim == 2 else _call("transpose", parts)
    if op.name == "slice":
        ranges = zip(params["ranges"], node.inputs[0].value.shape, strict=True)
        return f"{parts[0]}[{', '.join(_subscript(chosen, length) for chosen, length in ranges)}]"
    if op.name == "gather":
        return f"{parts[0]}[{', '.join(parts[1:])}]"
    if op.name == "negative":
        return "−" + _bracketed(parts[0])
    if symbol in INFIX and len(parts) == 2:
        return f"{_bracketed(parts[0]) if symbol == '^' else parts[0]} {symbol} {_bracketed(parts[1])}"
    return _call(symbol, parts)


def _is_matrix_product(labels: tuple[tuple[int, ...], ...]) -> bool:
    a, b, result = labels
    return bool(a and b) and a[-1] == b[0] and result == a[:-1] + b[1:]


def _bracketed(text: str) -> str:
    return f"({text})" if text.startswith("−") else text


def _subscript(chosen: range | int, length: int) -> str:
    if not isinstance(chosen, range):
        return str(chosen)
    start = "" if chosen.start == (0 if chosen.step > 0 else length - 1) else chosen.start
    stop = chosen.stop if 0 <= chosen.stop < length else ""
    return f"{start}:{stop}" + ("" if chosen.step == 1 else f":{chosen.step}")


def _call(function: str, parts: list[str]) -> str:
    return f"{shortened(function)}({_listed(parts)})"


def _listed(parts: list[str]) -> str:
    return ", ".join(parts if len(parts) <= MOST_OPERANDS else [*parts[:2], "…"])
