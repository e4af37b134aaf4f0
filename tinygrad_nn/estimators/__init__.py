"""scikit-learn's multi-layer perceptrons, trained by this engine. Change the import, and nothing else."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("The estimators need scikit-learn: pip install scikit-learn")

from tinygrad_nn.estimators.mlp import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
