"""What the schedules of one optimizer have done to its rates.

Each schedule scales the rate that it finds. A factor of 0 would lose that rate, so the scaling is done on rates in
which such a factor counts as 1. The optimizer holds these records and not the schedules, which pickle may refuse.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tinygrad_nn.optim.groups import Group


@dataclass(eq=False)
class Share:
    """One schedule's part: it turns a rate into `floor + factor * (rate - floor)`."""

    kind: str
    settings: str  # as text, which can always be compared and pickled
    is_warm_up: bool
    can_be_rebuilt: bool  # if not, a second one like it goes on from the rate that the first has reached
    factor: float = 1.0
    floor: float = 0.0
    has_stepped: bool = False

    def replaces(self, earlier: Share) -> bool:
        """Whether this is the `earlier` schedule built again, as when a notebook's cell is run twice."""
        if self.kind != earlier.kind or not self.can_be_rebuilt:
            return False
        is_spent = earlier.has_stepped and (self.settings == earlier.settings or not earlier.factor)
        return is_spent or (self.is_warm_up and earlier.is_warm_up)


@dataclass
class Scaling:
    groups: Sequence[Group]
    shares: list[Share] = field(default_factory=list)
    unzeroed: list[float] = field(default_factory=list)  # the rates, were each factor of 0 a 1
    written: list[float] = field(default_factory=list)

    def rates(self) -> list[float]:
        return [group["lr"] for group in self.groups]

    def add(self, share: Share) -> None:
        """Take in a new schedule, in the place of those that it replaces."""
        if self.rates() != self.written:  # a rate that was assigned is the one to start from
            self.shares.clear()
        for earlier in reversed(self.shares.copy()):
            if share.replaces(earlier):
                self.withdraw(earlier)
        self.shares.append(share)

    def withdraw(self, share: Share) -> None:
        if share in self.shares:
            self.move(share, 1.0, 0.0)
            self.shares.remove(share)

    def move(self, share: Share, factor: float, floor: float) -> None:
        """Give a schedule a new factor."""
        rates = self.rates()  # reading them is what stops a step from going stale in a function traced once
        if (factor, floor) == (share.factor, share.floor):
            return
        if rates != self.written:
            self.unzeroed, self.shares = rates, [each for each in self.shares if each.factor]
        if share not in self.shares:
            self.shares.append(share)
        spans = [(rate - share.floor) / (share.factor or 1) + (share.floor - floor) for rate in self.unzeroed]
        self.unzeroed = [floor + span * (factor or 1) for span in spans]
        share.factor, share.floor = factor, floor
        floors = [each.floor for each in self.shares if not each.factor]
        self.write([min(floors)] * len(rates) if floors else self.unzeroed)

    def resume(self, share: Share, rates: list[float], unzeroed: list[float]) -> None:
        """Go on from saved rates, which already hold this schedule's factor."""
        if share not in self.shares:
            self.shares.append(share)
        if not share.factor:
            self.unzeroed = unzeroed
        elif all(each.factor for each in self.shares):
            self.unzeroed = rates
        self.written = rates

    def write(self, rates: list[float]) -> None:
        for group, rate in zip(self.groups, rates, strict=True):
            group["lr"] = rate
        self.written = rates
