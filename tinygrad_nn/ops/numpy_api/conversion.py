"""The error for turning a Value into plain numbers, which NumPy offers no hook to do with the gradient intact."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

_MESSAGE = (
    "Turning this Value into a plain number or array would cut its gradient off. To only read it, use .item() or "
    ".data. To keep the gradient, use np.exp for math.exp, and array @ v for array.dot(v). With `import "
    "tinygrad_nn.numpy as np`, np.array([a, b]), a list of Values and, inside a transform, an np.zeros that you fill "
    "work as written. With plain NumPy, write np.stack([a, b]), and np.zeros(shape, like=v) or np.zeros_like(v)."
)
FROM_SCIPY = (
    "Import it from tinygrad_nn.scipy, which has derivatives for many of SciPy's functions. For another, write that "
    "step with NumPy's functions, or give it a derivative with tn.Op.general. If no gradient should flow, pass "
    "value.data."
)
_FROM_OPTIMIZER = (
    "This SciPy solver needs plain numbers, but it met a Value, and converting that would cut its gradient off. The "
    "Value is an argument, or your function computes its result from one, such as a model's parameter. If no gradient "
    "should flow through the solve, call it inside `with tn.no_grad():`, or use value.data. To differentiate the "
    "answer, use a root finder of tinygrad_nn.scipy.optimize: root(residuals, x0, method='lm') for least squares, and "
    "root(tn.grad(f), x0) for a minimum."
)
_BY_LIBRARY = {  # where no spelling of the user's own is at fault
    "scipy": f"This SciPy function would turn a Value into a plain array, which cuts its gradient off. {FROM_SCIPY}",
    "pandas": "pandas would turn this Value into a plain array, which cuts its gradient off. Turn the table into an "
    "array instead, as in table.to_numpy() @ value. If no gradient should flow into the table, pass value.data.",
    "xarray": "xarray would turn this Value into a plain array, which cuts its gradient off. A DataArray that was "
    "computed from a Value holds it as .data, so go on with that.",
}


def refusal(caller: FrameType) -> TypeError:
    """The error to raise at `caller`, the frame that asked for the conversion.

    In `array[0] = value` NumPy replaces it by "setting an array element with a sequence", which is untrue and names
    no way out. SciPy's optimizers do likewise. Only a trace function sees such an error in flight, so one is set
    briefly to reword it.
    """
    module, outer = (frame.f_globals.get("__name__", "") for frame in (caller, caller.f_back or caller))
    is_optimizer = (outer if module.startswith("scipy._lib") else module).startswith("scipy.optimize")
    if not is_optimizer and (library := module.partition(".")[0]) in _BY_LIBRARY:
        return TypeError(_BY_LIBRARY[library])
    if sys.gettrace() is None:  # a debugger keeps its own, and the traceback then shows ours as the cause
        caller.f_trace = _reword_optimizers if is_optimizer else _reword
        sys.settrace(lambda *event: None)
    return TypeError(_FROM_OPTIMIZER if is_optimizer else _MESSAGE)


def _reword_optimizers(frame: FrameType, event: str, details: Any) -> Any:
    """`minimize` catches our error and raises its own. `leastsq` prints ours, and raises one of MINPACK's."""
    if event == "return":
        sys.settrace(None)
    elif event == "exception" and (
        str(details[1].__cause__) == _FROM_OPTIMIZER or "not a proper array of floats" in str(details[1])
    ):
        details[1].args = (_FROM_OPTIMIZER,)
    return _reword_optimizers


def _reword(frame: FrameType, event: str, details: Any) -> None:
    sys.settrace(None)
    frame.f_trace = None
    if event == "exception" and str(details[1].__cause__) == _MESSAGE:
        details[1].args = (_MESSAGE,)
