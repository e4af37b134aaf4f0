"""The work other than training steps, written once. `xp` is a library's NumPy-like namespace."""

import warnings

import numpy as np

CHAIN_OPS = 300
SCALAR_WIDTHS = [2, 16, 16, 1]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def chain(tanh, w):
    """Many small ops in a row, where the cost is all bookkeeping."""
    y = w
    for _ in range(CHAIN_OPS // 3):
        y = tanh(y * w + w)
    return y.sum()


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def curve_residuals(xp):
    """A damped wave with 5 parameters less 200 observations, as `least_squares` wants it, and a starting point."""
    t, observed = xp.asarray(np.linspace(0, 10, 200)), xp.asarray(normal(200))
    residuals = lambda p: p[0] * xp.exp(-p[1] * t) * xp.sin(p[2] * t + p[3]) + p[4] - observed
    return residuals, np.array([2.0, 0.3, 1.5, 0.4, 0.1])


def scalar_weights():
    count = sum((n_in + 1) * n_out for n_in, n_out in zip(SCALAR_WIDTHS, SCALAR_WIDTHS[1:], strict=False))
    return (0.3 * normal(count)).tolist()


def scalar_loss(parameters, samples, relu=lambda v: v.relu()):
    """The squared error of a 2-16-16-1 network, computed one number at a time as micrograd does."""
    loss = 0.0
    for *x, target in normal(samples, 3).tolist():
        unused = iter(parameters)
        for width in SCALAR_WIDTHS[1:]:
            x = [sum((next(unused) * value for value in x), start=next(unused)) for _ in range(width)]
            if width > 1:
                x = [relu(value) for value in x]
        loss = (x[0] - target) ** 2 + loss
    return loss * (1 / samples)


def scalar_step(value_class, samples):
    """The parameters, and a function that runs forward and backward, for any class like micrograd's Value."""
    parameters = [value_class(weight) for weight in scalar_weights()]

    def step():
        for parameter in parameters:
            parameter.grad = 0
        loss = scalar_loss(parameters, samples)
        loss.backward()
        return loss

    return parameters, step


def layer_functions(xp, size):
    """A function from vectors to vectors, and one from vectors to numbers."""
    matrix = xp.asarray(normal(size, size) / size**0.5)
    vector = lambda w: xp.tanh(matrix @ w)
    return vector, lambda w: xp.sum(vector(w) ** 2)


def transformed(library, xp, name, size):
    """One of the transforms of a library with JAX's signatures, as a function of one array, and that array."""
    vector, number = layer_functions(xp, size)
    functions = {
        "grad": lambda: library.grad(number),
        "value_and_grad": lambda: library.value_and_grad(number),
        "jacobian": lambda: library.jacobian(vector),
        "hessian": lambda: library.hessian(number),
        "hvp": lambda: lambda w: library.hvp(number, (w,), (w,)),
        "jvp": lambda: lambda w: library.jvp(vector, (w,), (w,)),
        "vjp": lambda: lambda w: library.vjp(vector, w)[1](w),
        "vmap": lambda: library.vmap(library.grad(number)),
    }
    return functions[name](), normal(64, size) if name == "vmap" else normal(size)


def estimator_accuracy(classifier_class, task):
    """A call that trains a scikit-learn classifier on USPS and gives its held-out accuracy."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import cross_val_score

    from tinygrad_nn.datasets import usps

    warnings.simplefilter("ignore", ConvergenceWarning)
    train, test = usps("train"), usps("test")
    small = classifier_class(hidden_layer_sizes=(25,), batch_size=32, random_state=0)
    tasks = {
        "defaults": lambda: classifier_class(random_state=0).fit(*train).score(*test),
        "cross-validation": lambda: cross_val_score(small, *train, cv=5, error_score="raise").mean(),
    }
    return tasks[task]
