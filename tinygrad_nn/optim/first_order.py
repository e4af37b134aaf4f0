"""The optimizers that take one step for each gradient, with PyTorch's arguments. `rules` has their arithmetic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tinygrad_nn.optim.optimizer import Optimizer, Setting
from tinygrad_nn.optim.rules import AdamRule, RMSpropRule, SGDRule


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    >>> w = nn.Parameter(1.0)
    >>> opt = optim.SGD([w], lr=0.25, momentum=0.9)
    >>> (w * w).backward(); opt.step(); w.data
    0.5
    """

    rule_type = SGDRule
    momentum, dampening, weight_decay = Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "nesterov": bool(nesterov), "maximize": bool(maximize)})

    def _check(self, settings: Mapping[str, Any]) -> None:
        if settings["nesterov"] and (settings["dampening"] or not settings["momentum"]):
            raise ValueError("nesterov=True needs a momentum above 0 and no dampening. Try momentum=0.9.")


class Adam(Optimizer):
    """Steps along the average gradient, divided by its root mean square, so that each is about `lr` long.

    >>> w = nn.Parameter(1.0)
    >>> opt = optim.Adam([w], lr=0.1)
    >>> (1000 * w).backward(); opt.step(); round(w.data, 6)
    0.9
    """

    rule_type = AdamRule
    betas, eps, weight_decay = Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        switches = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, numbers | {name: bool(is_on) for name, is_on in switches.items()})


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, apart from the gradient's averages.

    >>> w = nn.Parameter(1.0)
    >>> opt = optim.AdamW([w], lr=0.1, weight_decay=0.5)
    >>> w.backward(); opt.step(); round(w.data, 6)
    0.85
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)

    def _check(self, settings: Mapping[str, Any]) -> None:
        if not settings["decoupled_weight_decay"]:
            raise ValueError("These are Adam's settings: AdamW's weight decay is always decoupled. Use optim.Adam.")


class RMSprop(Optimizer):
    """Steps along the gradient, divided by its recent root mean square.

    >>> w = nn.Parameter(1.0)
    >>> opt = optim.RMSprop([w], lr=0.01)
    >>> w.backward(); opt.step(); round(w.data, 6)
    0.9
    """

    rule_type = RMSpropRule
    alpha, eps, weight_decay, momentum = Setting(), Setting(), Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**numbers, "centered": bool(centered), "maximize": bool(maximize)})
