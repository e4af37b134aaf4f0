"""`numpy.fft`, whose functions here also take lists of Values."""

from tinygrad_nn.numpy._forwarding import forward as _forward
from tinygrad_nn.numpy._lists import taking_lists as _taking_lists

__getattr__, __dir__ = _forward(__name__, _taking_lists)
