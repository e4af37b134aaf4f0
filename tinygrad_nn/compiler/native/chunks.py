"""How many threads a step is worth, and the chunks that they share."""

from __future__ import annotations

import math

from tinygrad_nn.compiler.plan.sharing import tile_at
from tinygrad_nn.compiler.plan.steps import Kernel, Product
from tinygrad_nn.compiler.plan.tiling import SMALLEST_CHUNK, ceil_div

MOST_HALVINGS = 5


def divide(step: Kernel, available: int) -> tuple[int, list[int]]:
    """The number of threads, and the bounds of the chunks.

    Every thread that joins delays the others a little, so their number grows as the square root of the work.
    Each thread's share is cut into a half, a quarter and so on. One that ends early takes the others' last, small ones.
    """
    work = step.work
    grains, affordable = ceil_div(work.extent, work.grain), int(work.cycles // SMALLEST_CHUNK)
    is_product = isinstance(step, Product)
    used = max(min(available, math.isqrt(2 * affordable), work.chunks or (work.extent if is_product else grains)), 1)
    if work.chunks or used == 1:
        chunks = work.chunks or 1
        return used, [min(at * grains // chunks * work.grain, work.extent) for at in range(chunks + 1)]

    def position(share: float) -> int:
        return tile_at(step.tiling, share) if isinstance(step, Product) else round(share * grains) * work.grain

    halvings = min(MOST_HALVINGS, max(min(affordable // 2, grains) // used, 1).bit_length() - 1)
    bounds = []
    for thread in range(used):
        start, stop = position(thread / used), position((thread + 1) / used)
        cuts = (position((thread + 1 - 0.5**count) / used) for count in range(1, halvings + 1))
        bounds += [start, *(min(max(round(cut / work.grain) * work.grain, start), stop) for cut in cuts)]
    return used, [min(bound, work.extent) for bound in bounds] + [work.extent]
