"""Neural networks: modules, activations and losses, all made of the engine's ops."""

from typing import TYPE_CHECKING

from tinygrad_nn.nn import init, random, torch_names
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
from tinygrad_nn.nn.attention import MultiheadAttention, TransformerEncoderLayer, scaled_dot_product_attention
from tinygrad_nn.nn.convolution import AvgPool2d, Conv1d, Conv2d, ConvTranspose2d, MaxPool2d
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
    kl_div,
    l2_penalty,
    mae,
    mse,
    msle,
    mspe,
    nll_loss,
    rmse,
    rmsle,
)
from tinygrad_nn.nn.metrics import accuracy, r2
from tinygrad_nn.nn.module import Bias, Module, Parameter
from tinygrad_nn.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from tinygrad_nn.nn.random import seed
from tinygrad_nn.nn.recurrent import GRU, LSTM, RNN
from tinygrad_nn.nn.resizing import AdaptiveAvgPool2d, Upsample
from tinygrad_nn.nn.sequential import Flatten, Sequential
from tinygrad_nn.nn.sliding import conv1d, conv2d, conv_transpose2d

__all__ = [
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm",
    "Bias",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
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
    "MultiheadAttention",
    "Neuron",
    "Parameter",
    "RMSNorm",
    "RNN",
    "Sequential",
    "TransformerEncoderLayer",
    "Upsample",
    "accuracy",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "categorical_cross_entropy",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "elu",
    "gelu",
    "heaviside",
    "hinge",
    "huber",
    "identity",
    "init",
    "kl_div",
    "l2_penalty",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "mae",
    "mse",
    "msle",
    "mspe",
    "nll_loss",
    "r2",
    "random",
    "relu",
    "rmse",
    "rmsle",
    "scaled_dot_product_attention",
    "seed",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = torch_names.refuse
