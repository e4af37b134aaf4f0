"""Pictures of graphs and networks. Nothing here changes a value or a gradient.

A graph is drawn in three stages: `cards` decides what is shown as one thing, `folding` and `paging` make that fit,
and `drawing` writes it as DOT. `page` adds the arithmetic of each backward step and an `inventory` of what was folded
away. `network` draws neurons instead.
"""

from tinygrad_nn.viz.drawing import draw
from tinygrad_nn.viz.network import draw_network
from tinygrad_nn.viz.page import explore

__all__ = ["draw", "draw_network", "explore"]
