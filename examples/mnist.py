"""MNIST with a dense network, and with a convolutional one. --quick trains briefly on a small part."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim, plots
from tinygrad_nn.training import predict

count, test_count, epochs = (3200, 1000, 2) if "--quick" in sys.argv else (60_000, 10_000, 8)
(X, y), (X_test, y_test) = datasets.mnist("train"), datasets.mnist("test")
X, y = X[:count].reshape(-1, 1, 28, 28), y[:count]
X_test, y_test = X_test[:test_count].reshape(-1, 1, 28, 28), y_test[:test_count]

tn.seed(0)
models = {
    "dense": nn.Sequential(nn.Flatten(), nn.Layer(784, 256, activation="relu"), nn.Dropout(0.2), nn.Layer(256, 10)),
    "convolutional": nn.Sequential(
        nn.Conv2d(1, 8, 5),
        nn.relu,
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 5),
        nn.relu,
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Layer(16 * 4 * 4, 10),
    ),
}

figure, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
accuracy = {}
for (name, model), ax in zip(models.items(), axes, strict=True):
    opt = optim.Adam(model.parameters(), lr=0.003)
    tn.fit(
        model, X, y, nn.cross_entropy, opt, epochs=epochs, batch_size=50, schedule=optim.CosineAnnealingLR(opt, epochs)
    )
    scores = predict(model, X_test)
    accuracy[name] = nn.accuracy(scores, y_test).item()
    print(f"{name}: test accuracy {accuracy[name]:.2%}")
    plots.confusion_matrix(scores, y_test, ax=ax)
    ax.set_title(f"{name}: {ax.get_title()}")

Path("out").mkdir(exist_ok=True)
figure.savefig("out/mnist.png")
