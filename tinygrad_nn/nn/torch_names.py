"""What to tell someone who asks `nn` for one of PyTorch's names that is spelt otherwise here."""

from __future__ import annotations

from typing import Any, NoReturn

_ACTIVATIONS = {
    **{name: name.lower() for name in ("ReLU", "Tanh", "Sigmoid", "ELU", "GELU", "SiLU", "Softplus", "Softmax")},
    **{"LeakyReLU": "leaky_relu", "LogSoftmax": "log_softmax", "Identity": "identity"},
}
_LOSSES = {
    "MSELoss": "mse",
    "L1Loss": "mae",
    "HuberLoss": "huber",
    "CrossEntropyLoss": "cross_entropy",
    "NLLLoss": "nll_loss",
    "KLDivLoss": "kl_div",
    "SmoothL1Loss": "huber",
    "mse_loss": "mse",
    "l1_loss": "mae",
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
}
_ADVICE = {
    **{
        name: f"Use the function nn.{ours}, or give a layer activation={ours!r}." for name, ours in _ACTIVATIONS.items()
    },
    **{name: f"Use the function nn.{ours}(prediction, target)." for name, ours in _LOSSES.items()},
    **dict.fromkeys(["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"], "nn.BatchNorm takes any number of axes."),
    **dict.fromkeys(["ModuleList", "ModuleDict", "ParameterList"], "A module looks inside plain lists and dicts."),
    "Linear": "Use nn.Layer(n_in, n_out).",
    "TransformerEncoder": "Keep nn.TransformerEncoderLayer modules in a list, and call one after another.",
    **dict.fromkeys(["InstanceNorm1d", "InstanceNorm2d"], "Use nn.GroupNorm(channels, channels, affine=False)."),
    **dict.fromkeys(["interpolate", "UpsamplingNearest2d", "UpsamplingBilinear2d"], "Use nn.Upsample."),
    "functional": "The functions are in nn itself, as in nn.relu and nn.cross_entropy.",
    "utils": "To clip gradients, use optim.clip_grad_norm. In place of a packed sequence, give the layer lengths=.",
}


class Absent:
    """A method of PyTorch's modules that ours do without. Asking for it says why."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return self
        raise AttributeError(
            f"{owner.__name__} has no {self.name!r}. Everything runs on the CPU, and a layer takes dtype= when it is "
            "built. To run a trained model elsewhere, use tn.export."
        )


def refuse(name: str) -> NoReturn:
    raise AttributeError(f"tinygrad_nn.nn has no {name!r}. {_ADVICE.get(name, '')}".rstrip())
