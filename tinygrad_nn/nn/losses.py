"""Losses. Each takes `(prediction, target, reduction="mean")` and gives a Value in the prediction's dtype.

`reduction` is "mean", "sum" or "none". `sample_weight` gives each sample, or each element, a weight; the mean then
divides by the sum of the weights, so that a weight of 2 is the same as having the sample twice.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinygrad_nn import ops
from tinygrad_nn.compiler import pure
from tinygrad_nn.engine import Node, Value
from tinygrad_nn.engine.value import apply
from tinygrad_nn.nn import targets
from tinygrad_nn.nn.activations import log_softmax
from tinygrad_nn.nn.arguments import as_floats, as_input, as_value, broadcasts_to, cast, widened, within
from tinygrad_nn.nn.formulas import losses as formulas
from tinygrad_nn.nn.module import Bias, Module, unwrapped
from tinygrad_nn.nn.probabilities import sigmoid_logits, softmax_logits
from tinygrad_nn.ops import Array, Op, Params, Shape

IGNORED = -100  # the label that leaves a row out, as in PyTorch
_REDUCTIONS = {reduction: {"reduction": reduction} for reduction in ["mean", "sum", "none"]}


def reduction_params(reduction: str) -> Params:
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}. Pass other options by keyword.")
    return _REDUCTIONS[reduction]


def evaluate(
    loss: Op, prediction: Value, target: Array, shape: Shape, reduction: str, sample_weight: Any, **settings: float
) -> Value:
    """Record `loss` as one op. `shape` is that of the losses before they are reduced."""
    weight = None if sample_weight is None else targets.sample_weights(loss.name, shape, sample_weight)
    return _record(loss.name, loss, (prediction, target), shape, reduction, weight, settings)


def _record(
    name: str, loss: Op, operands: tuple[Array, ...], shape: Shape, reduction: str, weight: Any, settings: Params
) -> Value:
    params = reduction_params(reduction)
    if operands[0].dtype.kind == "c" and loss is not formulas.mse and loss is not formulas.mae:
        raise TypeError(f"{name} takes real numbers, but the prediction is complex. Pass .real or abs(), or use mse.")
    if 0 in shape and reduction == "mean":
        raise ValueError(f"{name} got an empty prediction, of shape {operands[0].shape}, which has no mean.")
    operands = operands if weight is None else (*operands, weight)
    params = {**params, **settings} if settings else params
    if operands[0].dtype != np.float16:
        return apply(loss, operands, params)
    result = apply(loss, (widened(operands[0], np.float16), *operands[1:]), params)
    return cast(result, np.float16) if result.dtype == np.float32 else result  # `accuracy` is always float64


@pure
def mse(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The mean squared error.

    >>> nn.mse([[1.0], [2.0]], [1.0, 4.0]).data
    2.0
    """
    prediction, target = targets.paired("mse", prediction, target)
    return evaluate(formulas.mse, prediction, target, prediction.shape, reduction, sample_weight)


@pure
def rmse(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The square root of `mse`, taken after the reduction.

    >>> nn.rmse([3.0, 3.0], [0.0, 6.0]).data
    3.0
    """
    return formulas.root(mse(*targets.paired("rmse", prediction, target), reduction, sample_weight=sample_weight))


@pure
def mae(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The mean absolute error.

    >>> nn.mae([1.0, 2.0], [1.0, 4.0]).data
    1.0
    """
    prediction, target = targets.paired("mae", prediction, target)
    return evaluate(formulas.mae, prediction, target, prediction.shape, reduction, sample_weight)


@pure
def msle(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The mean squared difference of log(1 + y).

    >>> round(nn.msle([np.e - 1], [0.0]).data, 6)
    1.0
    """
    prediction, target = targets.paired("msle", prediction, target)
    message = f"{formulas.ABOVE_MINUS_ONE} a target is {{}}. Use mse."
    target = targets.required(target, lambda x: ~(x <= -1.0), message, targets.above(-1))
    return evaluate(formulas.msle, prediction, target, prediction.shape, reduction, sample_weight)


@pure
def rmsle(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The square root of `msle`, taken after the reduction.

    >>> round(nn.rmsle([np.e**2 - 1], [0.0]).data, 6)
    2.0
    """
    return formulas.root(msle(*targets.paired("rmsle", prediction, target), reduction, sample_weight=sample_weight))


@pure
def mspe(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """The mean squared relative error, ((prediction - target) / target) ** 2, as a fraction and not in percent.

    >>> nn.mspe([3.0], [2.0]).data
    0.25
    """
    prediction, target = targets.paired("mspe", prediction, target)
    message = "mspe divides by the target, but one is {}. Leave those samples out, or use msle or mse."
    target = targets.required(target, lambda x: x != 0, message, targets.above(0))
    return evaluate(formulas.mspe, prediction, target, prediction.shape, reduction, sample_weight)


@pure
def huber(
    prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0, *, sample_weight: Any = None
) -> Value:
    """Half the squared error up to `delta`, and a straight line beyond, so that outliers pull less.

    >>> nn.huber([0.5, 3.0], [0.0, 0.0], reduction="none").data
    array([0.125, 2.5  ])
    """
    prediction, target = targets.paired("huber", prediction, target)
    delta = within("delta", delta)
    return evaluate(formulas.huber, prediction, target, prediction.shape, reduction, sample_weight, delta=delta)


@pure
def hinge(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """max(0, 1 - target * prediction), the loss of a support vector machine. A target of 0 counts as -1.

    >>> nn.hinge([2.0, 0.5], [1, -1], reduction="none").data
    array([0. , 1.5])
    """
    prediction, target = targets.paired("hinge", prediction, target)
    target = targets.two_classes("hinge", target)
    return evaluate(formulas.hinge, prediction, target, prediction.shape, reduction, sample_weight)


@pure
def cross_entropy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    weight: Any = None,
    ignore_index: int = IGNORED,
    label_smoothing: float = 0.0,
) -> Value:
    """-log softmax(prediction)[label], from logits. `target` is a label for each row, or a row of probabilities.

    `weight` has a weight for each class. A row whose label is `ignore_index` is left out.

    >>> round(nn.cross_entropy([[0.0, 0.0]], [1]).data, 4)
    0.6931
    """
    if softmax_logits(prediction) is not None:
        raise ValueError(
            "cross_entropy takes logits and applies softmax itself, but it was given a softmax's result. "
            "Use categorical_cross_entropy, or leave the softmax out of the model."
        )
    settings = {"label_smoothing": within("label_smoothing", label_smoothing, 0, 1)} if label_smoothing else {}
    return _of_classes(
        formulas.cross_entropy, prediction, target, reduction, sample_weight, weight, ignore_index, settings
    )


@pure
def nll_loss(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    weight: Any = None,
    ignore_index: int = IGNORED,
) -> Value:
    """-prediction[label], from log-probabilities such as `log_softmax` gives. The options are `cross_entropy`'s.

    >>> nn.nll_loss([[-0.5, -1.0], [-2.0, -0.25]], [1, -100]).data
    1.0
    """
    _refuse_probabilities("nll_loss", prediction)
    return _of_classes(formulas.nll_loss, prediction, target, reduction, sample_weight, weight, ignore_index, {})


def _of_classes(
    loss: Op, scores: Any, target: Any, reduction: str, sample_weight: Any, weight: Any, ignored: int, settings: Params
) -> Value:
    scores = as_floats(scores)
    name, shape = loss.name, scores.shape
    target, rows = targets.counted_classes(name, shape, target, sample_weight, ignored)
    if weight is None:
        return _record(name, loss, (scores, target), shape[:-1], reduction, rows, settings)
    log_p = log_softmax(scores) if loss is formulas.cross_entropy else scores
    operands = log_p, target, targets.class_weights(name, shape[-1], weight)
    return _record(name, formulas.class_weighted, operands, shape[:-1], reduction, rows, settings)


def _refuse_probabilities(name: str, prediction: Any) -> None:
    if softmax_logits(prediction) is not None:
        raise ValueError(f"{name} takes log-probabilities, but it was given a softmax's result. Use log_softmax.")


@pure
def kl_div(
    prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None, log_target: bool = False
) -> Value:
    """target * (log(target) - prediction), from log-probabilities. With `log_target`, the target is a logarithm too.

    "mean" is over all elements, as in PyTorch. The mean divergence of a sample is `reduction="batchmean"`.

    >>> round(nn.kl_div(np.log([[0.5, 0.5]]), [[1.0, 0.0]], "batchmean").data, 4)
    0.6931
    """
    _refuse_probabilities("kl_div", prediction)
    log_q, target = targets.paired("kl_div", prediction, target)
    if not log_target:
        message = "kl_div takes a target of probabilities, but one is {}. For logarithms, pass log_target=True."
        target = targets.required(target, lambda x: ~(x < 0), message, targets.above(0))
    is_by_sample = isinstance(reduction, str) and reduction == "batchmean"
    reduction = "mean" if is_by_sample else reduction
    result = evaluate(
        formulas.kl_div, log_q, target, log_q.shape, reduction, sample_weight, log_target=bool(log_target)
    )
    return result * math.prod(log_q.shape[1:]) if is_by_sample else result


@pure
def categorical_cross_entropy(
    prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None
) -> Value:
    """-log prediction[label], from probabilities. `target` is a label for each row, or a row of probabilities.

    >>> nn.categorical_cross_entropy(nn.softmax([[0.0, -1000.0]]), [1]).data
    1000.0
    """
    p = as_floats(prediction)
    target = targets.class_target("categorical_cross_entropy", p.shape, target)
    if (logits := softmax_logits(p)) is not None:
        return evaluate(formulas.cross_entropy, logits, target, p.shape[:-1], reduction, sample_weight)
    message = (
        "categorical_cross_entropy takes probabilities, from 0 to 1, but one is {}. For logits, use cross_entropy."
    )
    p = targets.probabilities(p, message)
    return evaluate(formulas.categorical_cross_entropy, p, target, p.shape[:-1], reduction, sample_weight)


@pure
def binary_cross_entropy(prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None) -> Value:
    """-log of the probability given to the right answer, where `prediction` is the probability of a 1.

    >>> nn.binary_cross_entropy(nn.sigmoid(50.0), 0).data
    50.0
    """
    p, target = _with_binary_target("binary_cross_entropy", prediction, target)
    if (logits := sigmoid_logits(p)) is not None:
        formula = formulas.binary_cross_entropy_with_logits
        return evaluate(formula, as_floats(logits), target, p.shape, reduction, sample_weight)
    remedy = "For logits, use binary_cross_entropy_with_logits."
    p = targets.probabilities(p, f"binary_cross_entropy takes probabilities, from 0 to 1, but one is {{}}. {remedy}")
    return evaluate(formulas.binary_cross_entropy, p, target, p.shape, reduction, sample_weight)


@pure
def binary_cross_entropy_with_logits(
    prediction: Any, target: Any, reduction: str = "mean", *, sample_weight: Any = None, pos_weight: Any = None
) -> Value:
    """`binary_cross_entropy` of `sigmoid(prediction)`. `pos_weight`, a number or one for each label, weights the 1s.

    >>> round(nn.binary_cross_entropy_with_logits(0.0, 1).data, 4)
    0.6931
    """
    if sigmoid_logits(prediction) is not None:
        raise ValueError(
            "binary_cross_entropy_with_logits applies sigmoid itself, but it was given a sigmoid's result. "
            "Use binary_cross_entropy, or leave the sigmoid out of the model."
        )
    logits, target = _with_binary_target("binary_cross_entropy_with_logits", prediction, target)
    loss, shape = formulas.binary_cross_entropy_with_logits, logits.shape
    if pos_weight is None:
        return evaluate(loss, logits, target, shape, reduction, sample_weight)
    pos_weight = targets.not_negative(loss.name, "pos_weight", as_input(pos_weight))
    if not broadcasts_to(pos_weight.shape, shape):
        raise ValueError(
            f"{loss.name} got a pos_weight of shape {pos_weight.shape} for logits of shape {shape}. "
            "Give one number, or one for each label along the last axis."
        )
    rows = None if sample_weight is None else targets.sample_weights(loss.name, shape, sample_weight)
    return _record(loss.name, formulas.positive_weighted, (logits, target, pos_weight), shape, reduction, rows, {})


def _with_binary_target(name: str, prediction: Any, target: Any) -> tuple[Value, Array]:
    prediction, target = targets.paired(name, prediction, target)
    remedy = "Pass target == positive_class, or use cross_entropy for more than two classes."
    return prediction, targets.probabilities(target, f"{name} takes targets from 0 to 1, but one is {{}}. {remedy}")


def total_weight(loss: Callable[..., Any], prediction: Any, target: Any, sample_weight: Any = None) -> Value:
    """How much a batch counts for in the mean of `loss`, so that the means of several batches can be pooled.

    It is the number of the target's elements or the sum of their weights. Ignored labels and class weights count.
    """
    options: dict[str, Any] = {}
    while isinstance(loss := inspect.unwrap(loss, stop=lambda f: f in (cross_entropy, nll_loss)), functools.partial):
        options = {**loss.keywords, **options}
        loss = loss.func
    if loss is not cross_entropy and loss is not nll_loss:
        shape = as_input(target).shape or getattr(prediction, "shape", ())
        shape = shape[:1] if options.get("reduction") == "batchmean" else shape
        if sample_weight is None:
            return as_value(np.float64(math.prod(shape)))
        weight = cast(as_value(sample_weight), np.float64)
        return weight.sum() * max(math.prod(shape) // max(weight.size, 1), 1)
    shape, ignored = as_input(prediction).shape, options.get("ignore_index", IGNORED)
    target, rows = targets.counted_classes(loss.__name__, shape, target, sample_weight, ignored)
    if rows is None and options.get("weight") is None:
        return as_value(np.float64(math.prod(shape[:-1])))
    shares = np.ones(shape[:-1])
    if options.get("weight") is not None and target.shape != shape:
        shares = cast(as_value(targets.class_weights(loss.__name__, shape[-1], options["weight"])), np.float64)[target]
    return formulas.reduced(as_value(shares), () if rows is None else (rows,), "sum")


def label_weights(node: Node, may_occur: Callable[[int], bool]) -> Value | None:
    """How much each label counted in a loss, if that is a mean from `cross_entropy` or `nll_loss` that weights them.

    It is also None if only an ignored label would count less, and that label is known not to occur.
    """
    if node.op is ops.astype:
        node = node.inputs[0]
    if node.operands and node.scope:  # a composite op that was run as its parts, of which a weighted mean ends in `/`
        op, operands, is_mean = node.scope[1], node.operands, node.op is ops.divide
    else:
        op, operands, is_mean = node.op, node.inputs, node.params.get("reduction") == "mean"
    if op not in (formulas.class_weighted, formulas.cross_entropy, formulas.nll_loss) or not is_mean:
        return None
    scores, labels, *weights = operands
    if not weights or labels.value.shape == scores.value.shape:  # which are probabilities
        return None
    if weights[0].op is formulas.counted and not may_occur(weights[0].params["ignore_index"]):
        return None
    return formulas.label_weights(*map(Value.of, operands[1:]), has_class_weight=op is formulas.class_weighted)


def l2_penalty(model: Module | Iterable[Value], strength: Any = 1.0) -> Value:
    """`strength` times the sum of the squared weights of a model, or of a list of parameters. Biases are left out.

    >>> layer = nn.Layer(2, 1)
    >>> layer.weight.data, layer.bias.data = [[1.0, 2.0]], [100.0]
    >>> nn.l2_penalty(layer).data
    5.0
    """
    return formulas.l2_penalty(*penalized(model)) * strength


def penalized(model: Any) -> list[Value]:
    """The weights that `l2_penalty` counts. A loop can pick them once, and pass them in the model's place."""
    if isinstance(module := unwrapped(model), Module):
        model = [parameter for path, parameter in module.named_parameters() if not _is_bias(path, parameter.shape)]
    weights = [p for p in dict.fromkeys([model] if isinstance(model, Value) else model) if not isinstance(p, Bias)]
    if not weights:
        raise ValueError("l2_penalty found no weights. Pass a model that has some, or a list of its parameters.")
    return weights


def _is_bias(path: str, shape: Shape) -> bool:
    """A number, row or column with a name such as `bias`, `out_bias`, `biases.0`, `b` or `b1`. A matrix is none."""
    name = path.rstrip("0123456789._").rpartition(".")[2].lower()
    is_named_so = name == "b" or ("bias" in name and "unbias" not in name and "weight" not in name)
    return is_named_so and sum(n > 1 for n in shape) <= 1
