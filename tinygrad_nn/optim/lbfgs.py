"""L-BFGS, for full-batch problems: SciPy searches, and the engine gives it the gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from tinygrad_nn.engine import Value
from tinygrad_nn.engine.effects import gradient_of
from tinygrad_nn.engine.mode import recording
from tinygrad_nn.ops import Array
from tinygrad_nn.optim.optimizer import Optimizer, Setting


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step(closure)` is one run of SciPy's L-BFGS-B, of up to `max_iter` iterations.

    The closure computes the loss, calls `backward` and returns the loss. A line search chooses every step's length,
    and `lr` is only the length that it tries first. What a run has learned of the curvature ends with it, so one long
    run beats many short ones.

    >>> w = nn.Parameter([0.0, 0.0])
    >>> def closure():
    ...     loss = ((w - [1, 2]) ** 2).sum()
    ...     loss.backward()
    ...     return loss
    >>> first_loss = optim.LBFGS([w]).step(closure)
    >>> w.data.round(6)
    array([1., 2.])
    """

    max_iter, max_eval, history_size = Setting(), Setting(), Setting()
    tolerance_grad, tolerance_change = Setting(), Setting()

    def __init__(
        self,
        params: Any,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = "strong_wolfe",
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS always searches with 'strong_wolfe', not {line_search_fn!r}.")
        limits = {"max_iter": max_iter, "max_eval": max_eval, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, **limits, **tolerances})

    def _check(self, settings: Mapping[str, Any]) -> None:
        if len(self.param_groups) > 1:
            raise ValueError("LBFGS moves all parameters as one vector, so it takes no groups. Pass a single list.")
        if settings["max_iter"] < 1 or settings["history_size"] < 1:
            raise ValueError("LBFGS needs a max_iter and a history_size of 1 or more.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimise, and return the loss before the first move. After an exception the parameters are as they were."""
        if closure is None:
            raise TypeError(
                "LBFGS tries several points in each step, so it needs opt.step(closure), where closure() computes the "
                "loss, calls loss.backward() and returns the loss."
            )
        try:
            from scipy.optimize import minimize
        except ImportError as error:
            raise ImportError("LBFGS needs SciPy: pip install scipy.") from error

        start, lr = _joined([parameter._array() for parameter in self.parameters]), self.lr
        first_loss, ceiling = None, np.inf

        def loss_and_gradient(move: Array) -> tuple[float, Array]:
            nonlocal first_loss, ceiling
            self._place(start + lr * move)
            self.zero_grad()
            loss = recording(True)(closure)()
            if loss is None:
                raise TypeError("The closure returned nothing. End it with `return loss`.")
            number = loss.item() if isinstance(loss, Value) else float(loss)
            gradient = _joined([parameter.node.grad for parameter in self.parameters])
            is_finite = bool(np.isfinite(number) and np.isfinite(gradient).all())
            if first_loss is None:
                self._check_start(is_finite)
                first_loss, ceiling = loss, number + abs(number) + 1
            # SciPy's line search gives up at a NaN, but backs away from a loss that is merely high.
            return (number, lr * gradient) if is_finite else (ceiling, np.zeros_like(gradient))

        options = {
            "maxiter": int(self.max_iter),
            "maxfun": np.inf if self.max_eval is None else int(self.max_eval),
            "maxcor": int(min(self.history_size, self.max_iter)),
            "gtol": self.tolerance_grad * lr,
            "ftol": self.tolerance_change,
        }
        with ExitStack() as on_failure:
            on_failure.callback(self._place, start)
            best = minimize(loss_and_gradient, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
            self._place(start + lr * best.x)
            on_failure.pop_all()
        return first_loss

    def _check_start(self, is_finite: bool) -> None:
        if not is_finite:
            raise FloatingPointError(
                "LBFGS can't start from a NaN or infinite loss or gradient. Try tn.diagnose(loss)."
            )
        if all(gradient_of(parameter) is None for parameter in self.parameters):
            raise RuntimeError("The closure gave no parameter a gradient. Call loss.backward() in it.")

    def _place(self, vector: Array) -> None:
        is_complex = [parameter.dtype.kind == "c" for parameter in self.parameters]
        ends = np.cumsum(
            [parameter.size * (1 + two) for parameter, two in zip(self.parameters, is_complex, strict=True)]
        )
        for parameter, part, two in zip(self.parameters, np.split(vector, ends[:-1]), is_complex, strict=True):
            parameter.data = (part.view(np.complex128) if two else part).reshape(parameter.shape)


def _joined(arrays: list[Array]) -> Array:
    """One float64 vector, in which a complex number is its two parts."""
    wide = [np.ravel(array).astype(np.result_type(array, np.float64)) for array in arrays]
    return np.concatenate([array.view(np.float64) for array in wide])
