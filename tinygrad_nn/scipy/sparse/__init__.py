"""`scipy.sparse`, with derivatives in `linalg`."""

from tinygrad_nn.numpy._forwarding import forward as _forward

__getattr__, __dir__ = _forward(__name__)
