"""NumPy's functions, composed of ops. Each takes NumPy's own arguments, and is called when one of them is a Value."""

from tinygrad_nn.ops.numpy_api import arithmetic, shapes, statistics, subscripts

__all__ = ["arithmetic", "shapes", "statistics", "subscripts"]
