"""Functions that turn a function into its derivative, or into its batched form. Read `calls` and `tape` first."""

from tinygrad_nn.transforms.checkpointing import checkpoint
from tinygrad_nn.transforms.jacobians import hessian, jacobian
from tinygrad_nn.transforms.mapping import vmap
from tinygrad_nn.transforms.products import grad, hvp, jvp, value_and_grad, vjp

__all__ = ["checkpoint", "grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp", "vmap"]
