"""Training a model, and keeping it in a file. Read `loop` first."""

from tinygrad_nn.training.checkpoints import load, read_weights, save
from tinygrad_nn.training.divergence import DivergenceError
from tinygrad_nn.training.evaluation import predict
from tinygrad_nn.training.history import History
from tinygrad_nn.training.loop import fit

__all__ = ["DivergenceError", "History", "fit", "load", "predict", "read_weights", "save"]
