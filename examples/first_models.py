"""From one neuron to a hidden layer: a perceptron, linear regression, logistic regression, and XOR."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim, plots

tn.seed(0)
figure, axes = plt.subplots(2, 2, figsize=(8.5, 7), layout="constrained")


def solve(model, X, y, loss):
    """Minimise the loss over all the data at once, and return it."""
    opt = optim.LBFGS(model.parameters(), max_iter=500, tolerance_change=1e-14)
    return tn.fit(model, X, y, loss, opt, epochs=1, progress=False)["loss"][-1]


# A step has no slope, so the perceptron learns by a rule of its own: move towards each point that it gets wrong.
X = datasets.xor(noise=0.25, seed=0)[0]
y = (X > 0).all(axis=1).astype(int)
perceptron = nn.Neuron(2, activation="heaviside")
with tn.no_grad():
    while len(wrong := np.flatnonzero(perceptron(X).data != y)):
        sign = 2 * y[wrong[0]] - 1
        perceptron.weight += sign * X[wrong[0]]
        perceptron.bias += sign
plots.decision_boundary(perceptron, X, y, ax=axes[0, 0])
axes[0, 0].set_title("A perceptron learns AND")

# Linear regression is a neuron with no activation.
population, profit = np.loadtxt(datasets.fetch("ng_ml/ex1data1.txt"), delimiter=",").T
line = nn.Neuron(1, dtype=np.float64)
solve(line, population[:, None], profit, nn.mse)
print(f"linear regression: profit = {line.bias.data:.5f} + {line.weight.data[0]:.5f} * population")
axes[0, 1].plot(population, profit, ".", population, line(population[:, None]).data)
axes[0, 1].set(title="Linear regression", xlabel="population (10,000s)", ylabel="profit ($10,000s)")

# Logistic regression is a neuron with a sigmoid.
table = np.loadtxt(datasets.fetch("ng_ml/ex2data1.txt"), delimiter=",")
marks, admitted = table[:, :2], table[:, 2]
logistic = nn.Neuron(2, activation="sigmoid", dtype=np.float64)
cost = solve(logistic, marks, admitted, nn.binary_cross_entropy)
accuracy = nn.accuracy(logistic(marks), admitted).item()
print(f"logistic regression: cost {cost:.6f}, accuracy {accuracy:.0%}")
plots.decision_boundary(logistic, marks, admitted, ax=axes[1, 0])
axes[1, 0].set(title="Logistic regression: who is admitted", xlabel="first exam", ylabel="second exam")

# No line separates XOR. A hidden layer bends the plane until one does.
X, y = datasets.xor(seed=0)
xor_accuracy = {}
for name, sizes in [("one neuron", [1]), ("a hidden layer", [4, 1])]:
    network = nn.MLP(2, sizes, activation="tanh", output="sigmoid")
    tn.fit(network, X, y, nn.binary_cross_entropy, optim.Adam(network.parameters(), 0.05), epochs=40, progress=False)
    xor_accuracy[name] = nn.accuracy(network(X), y).item()
    print(f"XOR with {name}: accuracy {xor_accuracy[name]:.0%}")
plots.decision_boundary(network, X, y, ax=axes[1, 1])
axes[1, 1].set_title("XOR needs a hidden layer")

Path("out").mkdir(exist_ok=True)
figure.savefig("out/first_models.png")
