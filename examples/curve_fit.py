"""Fit a curve with SciPy and an exact Jacobian, put error bars on it, and plot it.

    python examples/curve_fit.py [--data Thurber.dat] [--plot curve_fit.png]

The data are R. Thurber's measurements of electron mobility in a semiconductor, from NIST's Statistical Reference
Datasets, which also certify the answer. Without the file, the example fits simulated points and says so.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import tinygrad_nn as tn

SOURCE = "https://www.itl.nist.gov/div898/strd/nls/data/LINKS/DATA/Thurber.dat"
START = np.array([1300, 1500, 500, 75, 1, 0.4, 0.05])  # NIST's second starting point


def mobility(b, x):
    return (b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3) / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)


def residuals(b, x, y):
    return mobility(b, x) - y


def fit(x, y):
    """The best parameters, their covariance, and the standard deviation of one measurement."""
    result = least_squares(residuals, START, tn.jacobian(residuals), method="lm", ftol=1e-15, xtol=1e-15, args=(x, y))
    variance = np.sum(result.fun**2) / (len(x) - len(START))
    inverse = np.linalg.pinv(result.jac)
    return result.x, variance * inverse @ inverse.T, np.sqrt(variance)


def plot(x, y, b, covariance, noise, title):
    grid = np.linspace(x.min(), x.max(), 300)
    curve, slopes = mobility(b, grid), tn.jacobian(mobility)(b, grid)
    band = 2 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))  # the parameters' errors, carried to the curve

    figure = Figure(figsize=(7, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    for axes, points, line in [(top, y, curve), (bottom, y - mobility(b, x), 0 * curve)]:
        axes.errorbar(x, points, noise, fmt=".", color="black", elinewidth=1, label="data ± 1 standard deviation")
        axes.plot(grid, line, label="fit")
        axes.fill_between(grid, line - band, line + band, alpha=0.25, label="fit ± 2 standard errors")
    top.set(title=title, ylabel="electron mobility")
    top.legend()
    bottom.set(xlabel="log density", ylabel="data − fit")
    return figure


def main():
    directory = Path(os.environ.get("TINYGRAD_NN_DATA", "data"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=directory / "nist_strd" / "Thurber.dat")
    parser.add_argument("--plot", type=Path, default=Path("curve_fit.png"))
    options = parser.parse_args()

    if options.data.is_file():
        y, x = np.loadtxt(options.data, skiprows=60, unpack=True)
        reference = np.loadtxt(options.data, skiprows=40, max_rows=len(START), usecols=(4, 5))
        title, heading, known = "Thurber (NIST)", "certified", [f"{b:.7g} ± {error:.5g}" for b, error in reference]
    else:
        print(f"{options.data} is missing, so these points are simulated. For the real ones, pass --data a copy of")
        print(f"{SOURCE}\n")
        x, truth = np.linspace(-3, 2.2, 37), [1288, 1491, 583, 75.4, 0.966, 0.398, 0.0497]
        y = mobility(truth, x) + np.random.default_rng(0).normal(0, 14, len(x))
        title, heading, known = "Simulated data", "true", [f"{b:g}" for b in truth]

    b, covariance, noise = fit(x, y)
    print(f"    {'fitted':28}{heading}")
    for i, error in enumerate(np.sqrt(np.diag(covariance))):
        print(f"b{i + 1}  {f'{b[i]:.7g} ± {error:.5g}':28}{known[i]}")
    plot(x, y, b, covariance, noise, title).savefig(options.plot, dpi=130)
    print(f"\nWrote {options.plot}")


if __name__ == "__main__":
    main()
