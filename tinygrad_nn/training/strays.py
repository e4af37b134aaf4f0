"""Noticing weights that a model computes with but does not hold, as in `Sequential(lambda x: x + block(x))`."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from tinygrad_nn import nn
from tinygrad_nn.engine import Value
from tinygrad_nn.nn.members import contents
from tinygrad_nn.training.scores import is_public
from tinygrad_nn.transforms.closures import closure_variables


def refuse_strays(model: nn.Module, trained: list[Value]) -> None:
    """Raise if a function or a set in an attribute hides a parameter that is neither `trained` nor frozen."""
    known = set(map(id, trained))
    for path, module in model.named_modules():
        for name, held in module._members().items():
            for found, part in contents(dict(_hidden(held, reads_globals=is_public(type(module), nn)))):
                parameters = part.parameters() if isinstance(part, nn.Module) else [part]
                if any(isinstance(p, nn.Parameter) and p.requires_grad and id(p) not in known for p in parameters):
                    raise ValueError(
                        f"{f'{path}.{name}'.lstrip('.')!r} of the model hides the weights of {found!r} in a "
                        f"{type(held).__name__}, so they would be neither trained nor saved. Keep them in an attribute "
                        "of a Module, or in a list there. If they are not to learn, call requires_grad_(False) on them."
                    )


def _hidden(held: Any, reads_globals: bool) -> Iterator[tuple[str, Any]]:
    """A set's members, or the variables that a function reads from around it.

    Its globals count only for a layer's step or activation: any other function may be no part of the forward pass.
    """
    if isinstance(held, set | frozenset):
        yield from ((f"member {i}", member) for i, member in enumerate(held))
    elif callable(held) and not is_public(held, nn) and isinstance(function := inspect.unwrap(held), FunctionType):
        yield from closure_variables(function).items()
        for instruction in dis.get_instructions(function) if reads_globals else ():
            if instruction.opname == "LOAD_GLOBAL":
                yield instruction.argval, function.__globals__.get(instruction.argval)
