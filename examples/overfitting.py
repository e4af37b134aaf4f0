"""Under- and overfitting: choose a network's width and its L2 penalty by cross-validation. --quick tries fewer."""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from tinygrad_nn import datasets
from tinygrad_nn.estimators import MLPClassifier

warnings.simplefilter("ignore", ConvergenceWarning)  # a network that memorises noise is never quite done
is_quick = "--quick" in sys.argv
widths = [1, 4, 32] if is_quick else [1, 2, 3, 4, 8, 16, 32]
lambdas = [1e-4, 0.1, 100] if is_quick else np.logspace(-4, 2, 7).tolist()

search = GridSearchCV(
    MLPClassifier(activation="tanh", solver="lbfgs", max_iter=300, random_state=0),
    {"alpha": lambdas, "hidden_layer_sizes": widths},
    cv=3 if is_quick else 5,
    n_jobs=None if is_quick else -1,
    return_train_score=True,
).fit(*datasets.moons(200, noise=0.3, seed=0))
training, validation = (search.cv_results_[f"mean_{part}_score"].reshape(-1, len(widths)) for part in ("train", "test"))
print(f"best: {search.best_params_}, validation accuracy {search.best_score_:.1%}")
for name, at in [("too narrow", (0, 0)), ("wide and unpenalised", (0, -1)), ("too heavily penalised", (-1, -1))]:
    print(f"{name}: training {training[at]:.1%}, validation {validation[at]:.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for name, scores in [("training", training), ("validation", validation)]:
    left.semilogx(widths, scores[0], "o-", base=2, label=name)
    right.semilogx(lambdas, scores[:, -1], "o-")
left.set(title=f"lambda = {lambdas[0]:g}", xlabel="hidden units", ylabel="accuracy")
left.set_xticks(widths, map(str, widths))
left.legend()
right.set(title=f"{widths[-1]} hidden units", xlabel="lambda")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/overfitting.png")
