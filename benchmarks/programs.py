"""A scientist's NumPy programs, written once. Each gives a function from an array to a number, and a starting point.

`library` has `xp`, a NumPy-like namespace, and the few things that NumPy lacks: `scan` and `solve_triangular`.
"""

import itertools

import numpy as np

from benchmarks.problems import normal

POINTS = 3  # a call cycles through this many arguments, so that a stale result fails the check


def points(start):
    return itertools.cycle([start * (1 + 0.01 * index) for index in range(POINTS)])


def python_loop(f, carry, xs=None, length=None):
    """What `scan` does for a body with no outputs, as a plain loop."""
    for x in [None] * length if xs is None else xs:
        carry, _ = f(carry, x)
    return carry, None


def ode(library, steps=2000):
    """The misfit of an epidemic model with four states, integrated by RK4, as a function of its four rates."""
    xp, dt = library.xp, 40 / steps
    observed = 0.2 * np.sin(np.linspace(0, np.pi, steps)) ** 2

    def misfit(rates):
        contact, onset, recovery, waning = (rates[index] for index in range(4))

        def slope(y):
            infected, ill, recovered, lapsed = contact * y[0] * y[2], onset * y[1], recovery * y[2], waning * y[3]
            return xp.stack([lapsed - infected, infected - ill, ill - recovered, recovered - lapsed])

        def step(carry, seen):
            y, total = carry
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return (y, total + (y[2] - seen) ** 2), None

        (_, total), _ = library.scan(step, (np.array([0.97, 0.02, 0.01, 0.0]), np.float64(0)), observed)
        return total

    return misfit, np.array([0.9, 0.4, 0.2, 0.03])


def stencil(library, spelling, side=128, steps=500):
    """The Allen-Cahn equation's distance from a pattern, as a function of the first field."""
    xp, pattern = library.xp, np.sin(np.add.outer(np.arange(side), np.arange(side)) / 9)
    advance = lambda u, neighbours: u + 0.1 * (neighbours - 4 * u) + 0.01 * u * (1 - u * u)
    step = {
        "slices": lambda u: xp.pad(advance(u[1:-1, 1:-1], u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]), 1),
        "roll": lambda u: advance(u, xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)),
    }[spelling]

    def distance(first):
        last, _ = library.scan(lambda u, _: (step(u), None), first, length=steps)
        return xp.sum((last - pattern) ** 2)

    return distance, 0.3 * normal(side, side)


def density(library, groups=28):
    """The log density of a hierarchical normal model: a mean, a log scale, and an offset for each group."""
    xp, effects, errors = library.xp, 3 * normal(groups), np.linspace(1, 3, groups)

    def log_density(theta):
        mean, log_scale, offsets = theta[0], theta[1], theta[2:]
        scale = xp.exp(log_scale)
        residuals = (effects - mean - scale * offsets) / errors
        return log_scale - scale - 0.5 * (xp.sum(residuals**2) + xp.sum(offsets**2))

    return log_density, 0.5 * normal(groups + 2)


def particles(library, atoms):
    """The Lennard-Jones energy of atoms near a cubic lattice. Its gradient gives the forces."""
    xp, same = library.xp, np.eye(atoms)
    others = 1 - same
    lattice = np.array(list(np.ndindex(*[int(np.ceil(atoms ** (1 / 3)))] * 3)))[:atoms]

    def energy(positions):
        squares = xp.sum((positions[:, None] - positions[None]) ** 2, axis=-1) + same
        sixth = others / squares**3
        return 2 * xp.sum(sixth * sixth - sixth)

    return energy, 1.1 * lattice + 0.03 * normal(atoms, 3)


def process(library, size):
    """A Gaussian process's negative log likelihood, as a function of its log height, length and noise."""
    xp, t, identity = library.xp, np.linspace(0, 10, size), np.eye(size)
    squares, y = np.subtract.outer(t, t) ** 2, np.sin(t) + 0.3 * normal(size)

    def surprise(logs):
        height, length, noise = xp.exp(logs[0]), xp.exp(logs[1]), xp.exp(logs[2])
        factor = xp.linalg.cholesky(height * xp.exp(squares * (-0.5 / length**2)) + noise * identity)
        whitened = library.solve_triangular(factor, y, lower=True)
        return 0.5 * xp.sum(whitened**2) + xp.sum(xp.log(xp.diag(factor)))

    return surprise, np.array([0.1, 0.2, -2.0])


def spectrum(library, side=256):
    """Phase retrieval: the error in a beam's far-field amplitude, as a function of its phase."""
    xp, x = library.xp, np.linspace(-2, 2, side)
    radii = np.add.outer(x**2, x**2)
    beam = np.exp(-radii) / side
    measured = np.abs(np.fft.fft2(beam * np.exp(5j * radii)))
    error = lambda phase: xp.sum((xp.abs(xp.fft.fft2(beam * xp.exp(1j * phase))) - measured) ** 2)
    return error, normal(side, side)
