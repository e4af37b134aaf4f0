"""Exercise 4 of Andrew Ng's Machine Learning course: a 400-25-10 network of sigmoids, its cost, and its gradient.

The course's 5,000 images are remade from MNIST: the first 500 of each digit, shrunk to 20 x 20. --quick trains briefly.
"""

import sys

import numpy as np
from PIL import Image
from scipy.io import loadmat

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim, plots


def shrunk(pixels):
    image = Image.fromarray(np.pad(pixels.reshape(28, 28), 3, mode="edge"))
    return np.asarray(image.resize((20, 20), Image.Resampling.BICUBIC, box=(3, 3, 31, 31))).ravel(order="F")


images, digits = datasets.mnist()
rows = np.argsort(digits, kind="stable")[np.searchsorted(np.sort(digits), range(10))[:, None] + range(500)].ravel()
X = np.array([shrunk(pixels) for pixels in images[rows]], np.float64)
y = np.eye(10)[digits[rows] - 1]  # the course's outputs stand for 1, 2, ..., 9, 0


def network():
    return nn.MLP(400, [25, 10], activation="sigmoid", output="sigmoid", dtype=np.float64)


def cross_entropy(prediction, target):
    """Summed over the ten outputs, and averaged over the images."""
    return nn.binary_cross_entropy(prediction, target, reduction="sum") / len(target)


def cost(model, X, y, lam):
    return cross_entropy(model(X), y) + nn.l2_penalty(model, lam / (2 * len(X)))


given, thetas = network(), loadmat(datasets.fetch("ng_ml/ex4weights.mat"))
for layer, theta in zip(given.layers, [thetas["Theta1"], thetas["Theta2"]], strict=True):
    layer.bias.data, layer.weight.data = theta[:, 0], theta[:, 1:]
costs = [cost(given, X, y, lam).item() for lam in (0, 1)]
given_accuracy = nn.accuracy(given(X), y).item()
print(f"the given weights: cost {costs[0]:.6f}, {costs[1]:.6f} at lambda 1, accuracy {given_accuracy:.2%}")
print(tn.gradcheck(lambda *_: cost(given, X[::500], y[::500], lam=3), *given.parameters()))

tn.seed(0)
model = network()
opt = optim.LBFGS(model.parameters(), max_iter=60 if "--quick" in sys.argv else 400)
tn.fit(model, X, y, cross_entropy, opt, epochs=1, l2=1 / (2 * len(X)), progress=False)
accuracy = nn.accuracy(model(X), y).item()
print(f"from scratch: cost {cost(model, X, y, 1).item():.6f} at lambda 1, training accuracy {accuracy:.2%}")
plots.weights(model.layers[0].weight.data.reshape(25, 20, 20).swapaxes(1, 2), "out/ng_exercise4.png")
