"""Fit the rates of a predator-prey ODE to noisy counts, with exact gradients through the integrator, and plot the fit.

The counts are simulated, so the true rates are known.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import tinygrad_nn as tn

NAMES = ["prey births", "predation", "predator deaths", "predator births", "first prey", "first predators"]
TRUE = np.array([0.55, 0.028, 0.8, 0.024, 33.0, 6.0])
YEARS, STEPS_PER_YEAR, NOISE = 20, 50, 0.15


def populations(parameters):
    """The prey and the predators at each step: the Lotka-Volterra equations, integrated by RK4."""
    births, predation, deaths, growth = parameters[:4]
    dt = 1 / STEPS_PER_YEAR

    def slope(y):
        prey, predators = y
        return np.stack([(births - predation * predators) * prey, (growth * prey - deaths) * predators])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return tn.scan(step, parameters[4:], length=YEARS * STEPS_PER_YEAR + 1)[1]


counts = populations(TRUE)[::STEPS_PER_YEAR] * np.random.default_rng(0).lognormal(0, NOISE, (YEARS + 1, 2))


def residuals(logs):
    """Fitting logarithms keeps every parameter positive."""
    return np.log(populations(np.exp(logs))[::STEPS_PER_YEAR] / counts).ravel() / NOISE


guess = np.array([0.7, 0.04, 0.7, 0.03, *counts[0]])
result = least_squares(tn.jit(residuals), np.log(guess), tn.jit(tn.jacobian(residuals)))
fitted = np.exp(result.x)
errors = fitted * np.sqrt(np.diag(np.linalg.inv(result.jac.T @ result.jac)))
for name, value, error, true in zip(NAMES, fitted, errors, TRUE, strict=True):
    print(f"{name:16} {value:7.3f} ± {error:.3f}   true {true:g}")

figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
times = np.linspace(0, YEARS, YEARS * STEPS_PER_YEAR + 1)
for name, seen, first, fit in zip(
    ["prey", "predators"], counts.T, populations(guess).T, populations(fitted).T, strict=True
):
    (line,) = axes.plot(times, fit, label=f"{name}, fitted")
    axes.plot(times, first, ":", color=line.get_color(), alpha=0.6, label="first guess")
    axes.plot(times[::STEPS_PER_YEAR], seen, "o", color=line.get_color(), markersize=4, label="counts")
axes.set(title="Lotka-Volterra equations fitted to simulated counts", xlabel="year", ylabel="thousands", ylim=(0, None))
axes.set_xticks(range(0, YEARS + 1, 5))
figure.legend(loc="outside right center")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/ode_fit.png")
