"""The peers that appear in one row each. Each is imported by its own function, to keep it out of the others' memory."""

import functools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import problems, programs


def micrograd_scalar(samples):
    from micrograd.engine import Value

    parameters, step = problems.scalar_step(Value, samples)
    return lambda: (step().data, (parameter.grad for parameter in parameters))


def _casadi_value_and_gradient(function, argument):
    """A call that reads the array `argument` as it then is."""
    import casadi

    results = np.empty(1 + len(argument))

    @functools.cache  # building is part of the first call, as compiling is for us
    def build():
        symbols = casadi.SX.sym("w", len(argument))
        value = function(symbols)
        compiled = casadi.Function("step", [symbols], [casadi.vertcat(value, casadi.gradient(value, symbols))])
        buffer, evaluate = compiled.buffer()  # its fastest interface: nothing is converted
        buffer.set_arg(0, memoryview(argument))
        buffer.set_res(0, memoryview(results))
        return evaluate, buffer

    def call():
        build()[0]()
        return results

    return call


def casadi_scalar(samples):
    import casadi

    loss = lambda weights: problems.scalar_loss(casadi.vertsplit(weights), samples, relu=lambda v: casadi.fmax(v, 0))
    return _casadi_value_and_gradient(loss, np.array(problems.scalar_weights()))


def casadi_ode():
    import casadi

    function, start = programs.ode(SimpleNamespace(xp=SimpleNamespace(stack=casadi.vcat), scan=programs.python_loop))
    points, evaluate = programs.points(start), _casadi_value_and_gradient(function, start)

    def call():
        start[:] = next(points)
        return evaluate()

    return call


def autograd_chain():
    import autograd

    gradient = autograd.grad(lambda w: problems.chain(autograd.numpy.tanh, w))
    return functools.partial(gradient, problems.normal(10))


def sklearn_estimator(task):
    from sklearn.neural_network import MLPClassifier

    return problems.estimator_accuracy(MLPClassifier, task)


def blas_products(model):
    """Nothing but the matrix products of a training step, through NumPy."""
    array = lambda *shape: problems.normal(*shape).astype(model.dtype)
    operands = [(array(m, k), array(k, n), array(m, n)) for m, k, n in model.products()]

    def call():
        for left, right, out in operands:
            np.matmul(left, right, out=out)

    return call


def import_seconds(module):
    """A call that times an import in a new interpreter, leaving the interpreter's own start out."""
    script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    root = Path(__file__).resolve().parents[2]
    return lambda: float(subprocess.check_output([sys.executable, "-c", script], cwd=root))
