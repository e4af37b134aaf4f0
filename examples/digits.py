"""Train a network on handwritten digits with a compiled step, and draw the graph of its loss.

It uses the 8 x 8 digits that scikit-learn bundles, or with --usps the 16 x 16 ones from US envelopes.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--usps", action="store_true", help="train 256-25-10 on the standard USPS split")
parser.add_argument("--epochs", type=int, default=40)
options = parser.parse_args()

if options.usps:
    (X, y), (X_test, y_test) = datasets.usps("train"), datasets.usps("test")
else:
    pixels, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(pixels / 8 - 1, labels, test_size=0.25, stratify=labels, random_state=0)

tn.seed(0)
random = np.random.default_rng(0)
model = nn.MLP(X.shape[1], [25, 10], activation="tanh")
opt = optim.AdamW(model.parameters(), lr=0.005, weight_decay=0.1)
schedule = optim.CosineAnnealingLR(opt, options.epochs)


@tn.jit
def step(x, y):
    opt.zero_grad()
    loss = nn.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
    return loss


for _ in (bar := trange(options.epochs, unit="epoch", disable=None)):
    batches = np.split(random.permutation(len(X)), range(32, len(X), 32))
    bar.set_postfix(loss=np.mean([step(X[rows], y[rows]).item() for rows in batches]))
    schedule.step()

accuracy = nn.accuracy(model(X_test), y_test).item()
print(f"held-out accuracy: {accuracy:.2%} of {len(X_test)} digits")

opt.zero_grad()
loss = nn.cross_entropy(model(X[:32]), y[:32])
loss.label = "loss"
loss.backward()
Path("out").mkdir(exist_ok=True)
tn.draw(loss, "out/digits.svg")
print("the graph of the loss: out/digits.svg")
