"""A network learning in the browser: `python -m tinygrad_nn.playground`, or `playground.launch(X, y)`.

The page only draws. It asks the `server` for one frame at a time, and its `tab` answers from a `run` that it alone
holds. So a page that stops asking stops its training.
"""

from tinygrad_nn.playground.launching import Playground, launch

__all__ = ["Playground", "launch"]
