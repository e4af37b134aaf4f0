"""Recover a complex image from diffraction patterns, in which a detector has recorded brightness but no phase.

    python examples/phase_retrieval.py [--quick]

The specimen is simulated. Light passes through it and through one of several known phase masks, and the far field is
the Fourier transform of that product. The mismatch has a complex gradient, and a step against it goes downhill.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tinygrad_nn as tn

SIZE, STEPS = 32 if "--quick" in sys.argv else 128, 100
MASKS, PHOTONS = 6, 1000  # the photons that reach a pixel of the detector through a clear specimen
rng = np.random.default_rng(0)

row, column = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
radius, bearing = np.hypot(row, column), np.arctan2(row, column)
amplitude = 1 - 0.6 * (radius < 0.8) * (np.sin(8 * bearing) > 0)  # dark spokes
phase = 1.5 * np.cos(9 * np.hypot(row - 0.2, column + 0.3)) * np.exp(-(radius**2))  # ripples, which no camera sees
specimen = amplitude * np.exp(1j * phase)
masks = np.exp(2j * np.pi * rng.random((MASKS, SIZE, SIZE)))


def far_field(z):
    return np.fft.fft2(masks * z, norm="ortho")


measured = np.sqrt(rng.poisson(PHOTONS * abs(far_field(specimen)) ** 2) / PHOTONS)


def mismatch(z):
    return np.sum((abs(far_field(z)) - measured) ** 2) / MASKS


value_and_gradient = tn.jit(tn.value_and_grad(mismatch))
z, velocity, losses = np.ones((SIZE, SIZE), complex), 0, []
for _ in range(STEPS):
    loss, gradient = value_and_gradient(z)
    velocity = 0.8 * velocity + gradient
    z = z - 0.3 * velocity
    losses.append(loss / z.size)

z = z * np.exp(1j * np.angle(np.vdot(z, specimen)))  # no measurement can tell the overall phase
error = np.linalg.norm(z - specimen) / np.linalg.norm(specimen)
print(f"After {STEPS} steps the image is within {error:.1%} of the specimen.")

figure = Figure(figsize=(10, 6), layout="constrained")
(pattern, *amplitudes), (curve, *phases) = figure.subplots(2, 3)
pattern.imshow(np.fft.fftshift(measured[0]) ** 2, cmap="gray")
pattern.set(title=f"1 of {MASKS} measured patterns", xticks=[], yticks=[])
curve.loglog(range(1, STEPS + 1), losses)
curve.set(xlabel="step", ylabel="mismatch per pixel")
for top, bottom, name, image in zip(amplitudes, phases, ("True", "Recovered"), (specimen, z), strict=True):
    sizes = top.imshow(abs(image), cmap="gray", vmin=0, vmax=1.1)
    angles = bottom.imshow(np.angle(image), cmap="RdBu_r", vmin=-1.5, vmax=1.5)
    top.set(title=f"{name} amplitude", xticks=[], yticks=[])
    bottom.set(title=f"{name} phase", xticks=[], yticks=[])
figure.colorbar(sizes, ax=amplitudes)
figure.colorbar(angles, ax=phases, label="radians")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/phase_retrieval.png", dpi=90)
