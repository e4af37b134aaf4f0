"""Optimizers, learning-rate schedules and gradient clipping."""

from tinygrad_nn.optim import lr_scheduler
from tinygrad_nn.optim.clipping import clip_grad_norm
from tinygrad_nn.optim.first_order import SGD, Adam, AdamW, RMSprop
from tinygrad_nn.optim.lbfgs import LBFGS
from tinygrad_nn.optim.lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    OneCycleLR,
    ReduceLROnPlateau,
    Schedule,
    SequentialLR,
    StepLR,
)
from tinygrad_nn.optim.optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "Optimizer",
    "RMSprop",
    "ReduceLROnPlateau",
    "Schedule",
    "SequentialLR",
    "StepLR",
    "clip_grad_norm",
    "lr_scheduler",
]
