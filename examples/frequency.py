"""Read the frequency of a noisy sine wave, of unknown phase and height, from 64 samples. --quick trains briefly."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import nn, optim

random, time = np.random.default_rng(0), np.linspace(0, 1, 64)


def signals(count):
    hertz, phase, height = random.uniform([1, 0, 0.8], [10, 2 * np.pi, 1.2], (count, 3)).T[:, :, None]
    return height * np.sin(2 * np.pi * hertz * time + phase) + random.normal(0, 0.5, (count, 64)), hertz[:, 0]


(X, y), (X_test, y_test) = signals(20_000), signals(2000)
epochs = 4 if "--quick" in sys.argv else 30

tn.seed(0)
model = nn.MLP(64, [128, 64, 1])
opt = optim.AdamW(model.parameters(), lr=0.003, weight_decay=0.1)
tn.fit(model, X, y, nn.mse, opt, epochs=epochs, batch_size=100, schedule=optim.CosineAnnealingLR(opt, epochs))
predicted = model(X_test).data[:, 0]
r2 = nn.r2(predicted, y_test).item()
print(f"held-out R2: {r2:.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.plot(time, X_test[0], ".-")
left.set(title=f"{y_test[0]:.2f} Hz, read as {predicted[0]:.2f}", xlabel="seconds")
right.plot(y_test, predicted, ".", markersize=2)
right.set(title=f"held-out R² = {r2:.3f}", xlabel="true frequency (Hz)", ylabel="predicted")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/frequency.png")
