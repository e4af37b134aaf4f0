"""Neural networks: modules, activations and losses, all made of the engine's ops."""

from typing import TYPE_CHECKING

from tinygrad_nn.nn import torch_names
from tinygrad_nn.nn.activations import (
    elu,
    gelu,
    heaviside,
    identity,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from tinygrad_nn.nn.convolution import AvgPool2d, Conv2d, MaxPool2d
from tinygrad_nn.nn.dense import MLP, Layer, Neuron
from tinygrad_nn.nn.dropout import Dropout
from tinygrad_nn.nn.embedding import Embedding
from tinygrad_nn.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    categorical_cross_entropy,
    cross_entropy,
    hinge,
    huber,
    l2_penalty,
    mae,
    mse,
    msle,
    mspe,
    rmse,
    rmsle,
)
from tinygrad_nn.nn.metrics import accuracy, r2
from tinygrad_nn.nn.module import Bias, Module, Parameter
from tinygrad_nn.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from tinygrad_nn.nn.random import seed
from tinygrad_nn.nn.recurrent import GRU, LSTM, RNN
from tinygrad_nn.nn.sequential import Flatten, Sequential

__all__ = [
    "AvgPool2d",
    "BatchNorm",
    "Bias",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRU",
    "GroupNorm",
    "LSTM",
    "Layer",
    "LayerNorm",
    "MLP",
    "MaxPool2d",
    "Module",
    "Neuron",
    "Parameter",
    "RMSNorm",
    "RNN",
    "Sequential",
    "accuracy",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "categorical_cross_entropy",
    "cross_entropy",
    "elu",
    "gelu",
    "heaviside",
    "hinge",
    "huber",
    "identity",
    "l2_penalty",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "mae",
    "mse",
    "msle",
    "mspe",
    "r2",
    "relu",
    "rmse",
    "rmsle",
    "seed",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = torch_names.refuse
