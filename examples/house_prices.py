"""Predict the median house price of California's 1990 census districts, with early stopping. --quick trains briefly."""

import sys

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim

table = np.loadtxt(datasets.fetch("california_housing/cal_housing.data"), delimiter=",")
features = np.hstack([table[:, :3], np.log(table[:, 3:8])])  # counts and income have long tails
X, X_test, y, y_test = train_test_split(features, table[:, 8] / 100_000, test_size=0.2, random_state=0)
scaler = StandardScaler().fit(X)

tn.seed(0)
model = nn.MLP(8, [64, 64, 1])
opt = optim.Adam(model.parameters(), lr=0.003)
history = tn.fit(
    model,
    scaler.transform(X),
    y,
    nn.mse,
    opt,
    epochs=10 if "--quick" in sys.argv else 300,
    batch_size=64,
    validation=0.1,
    metrics=[nn.r2],
    schedule=optim.ReduceLROnPlateau(opt, factor=0.5, patience=8),
    patience=20,
)

r2 = nn.r2(model(scaler.transform(X_test)), y_test).item()
print(f"held-out R2: {r2:.3f}, with the weights of epoch {history.best_epoch} of {history.epochs}")
history.plot("out/house_prices.png")
