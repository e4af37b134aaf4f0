"""The classic recipe on Sam Roweis's 11,000 USPS digits: 25 logistic hidden units, squared error, and momentum.

--quick trains briefly.
"""

import sys

import numpy as np
from sklearn.model_selection import train_test_split

import tinygrad_nn as tn
from tinygrad_nn import datasets, nn, optim, plots

pixels, labels = datasets.usps_roweis()
X, X_test, y, y_test = train_test_split(2 * pixels - 1, labels, test_size=0.2, stratify=labels, random_state=0)

tn.seed(0)
model = nn.MLP(256, [25, 10], activation="sigmoid", output="sigmoid")
opt = optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
tn.fit(model, X, np.eye(10)[y], nn.mse, opt, epochs=8 if "--quick" in sys.argv else 60, l2=2e-6)

accuracy = nn.accuracy(model(X_test), y_test).item()
print(f"held-out accuracy: {accuracy:.2%} of {len(X_test)} digits")
plots.confusion_matrix(model(X_test), y_test, "out/usps_squared_error.png")
