"""`scipy.spatial`, with derivatives in `distance`."""

from tinygrad_nn.numpy._forwarding import forward as _forward

__getattr__, __dir__ = _forward(__name__)
