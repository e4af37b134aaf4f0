"""scikit-learn's multi-layer perceptrons, trained by this engine. Change the import, and nothing else."""

import re

try:
    import sklearn
except ImportError as error:
    raise ImportError("The estimators need scikit-learn: pip install scikit-learn") from error
if tuple(map(int, re.findall(r"\d+", sklearn.__version__))) < (1, 7):
    raise ImportError(f"The estimators need scikit-learn 1.7, not {sklearn.__version__}: pip install -U scikit-learn")

from tinygrad_nn.estimators.mlp import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
