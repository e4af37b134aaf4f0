"""NIST's 27 nonlinear regression problems, fitted by SciPy with exact Jacobians of plain NumPy models."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy import arctan, cos, exp, pi, sin
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import tinygrad_nn as tn


def rational(b, x):
    degree = len(b) // 2
    return np.polyval(b[degree::-1], x) / (1 + x * np.polyval(b[:degree:-1], x))


def enso(b, x):
    waves = [(12, b[1], b[2]), b[3:6], b[6:9]]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for period, c, s in waves)


def gauss(b, x):
    peaks = sum(height * exp(-((x - centre) ** 2) / width**2) for height, centre, width in b[2:].reshape(2, 3))
    return b[0] * exp(-b[1] * x) + peaks


FAMILIES = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1 Gauss2 Gauss3": gauss,
    "Hahn1 Kirby2 Thurber": rational,
    "Lanczos1 Lanczos2 Lanczos3": lambda b, x: exp(-np.outer(x, b[1::2])) @ b[::2],
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),  # a model of log(y)
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
}
MODELS = {name: model for names, model in FAMILIES.items() for name in names.split()}


def test_every_problem_has_a_model(data_dir):
    assert {path.stem for path in (data_dir / "nist_strd").glob("*.dat")} == set(MODELS)
    assert len(MODELS) == 27


@pytest.mark.parametrize("name", MODELS)
def test_second_start_reaches_the_certified_parameters_to_six_digits(name, data_dir):
    lines = (data_dir / "nist_strd" / f"{name}.dat").read_text(encoding="ascii").splitlines()
    _, start, certified, _ = np.loadtxt([line.split("=")[1] for line in lines if re.match(r"\s*b\d+ =", line)]).T
    y, *x = np.loadtxt(lines[60:]).T

    def residuals(b):
        return MODELS[name](b, *x) - (np.log(y) if name == "Nelson" else y)

    tolerances = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
    fit = least_squares(residuals, start, tn.jacobian(residuals), method="lm", x_scale="jac", **tolerances)
    assert_allclose(fit.x, certified, rtol=1e-6)


def run_example(data, plot, monkeypatch):
    monkeypatch.setenv("TINYGRAD_NN_DATA", str(data))
    monkeypatch.setattr(sys, "argv", ["curve_fit.py", "--plot", str(plot)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "curve_fit.py"), run_name="__main__")
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_example_prints_the_certified_parameters_and_errors(data_dir, tmp_path, monkeypatch, capsys):
    run_example(data_dir, tmp_path / "fit.png", monkeypatch)
    table = np.array(re.findall(r"b\d +(\S+) ± (\S+) +(\S+) ± (\S+)", capsys.readouterr().out), float)
    assert len(table) == 7
    assert_allclose(table[:, :2], table[:, 2:], rtol=1e-4)


def test_example_says_when_its_data_is_missing(tmp_path, monkeypatch, capsys):
    run_example(tmp_path, tmp_path / "fit.png", monkeypatch)
    assert "is missing, so these points are simulated" in capsys.readouterr().out
