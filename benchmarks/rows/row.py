"""A row of the table: which contenders of which workload are compared, on what, and the target."""

from dataclasses import dataclass

from benchmarks.harness import Workload

PEERS = ("jax", "torch", "torch.compile")
COMPILED = ("jit", "trace_once")


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    ours: str
    peers: tuple[str, ...] = ()
    at_least: float | None = None  # for the best peer's figure over ours
    at_most: float | None = None  # for our figure over the best peer's, or for our figure itself if there are no peers
    metric: str = "time"
    within_noise: bool = False  # whether a miss smaller than the spread of the rounds is forgiven
    or_near_peak: bool = False  # whether `at_least` is also met by running near the peak arithmetic rate
    allowance: float = 0.0  # seconds over the best peer's time that also meet `at_most`
    group: str = ""

    @property
    def contenders(self):
        return (self.ours, *self.peers, *(["peak rate"] if self.or_near_peak else []))
