"""When to try again something that pays only if calls go on repeating."""

LONGEST_WAIT = 256
HITS_THAT_PAY = 24


class Patience:
    """Each attempt that does not pay doubles the wait for the next."""

    __slots__ = ("_first", "_left", "_wait")

    def __init__(self, wait: int) -> None:
        self._first = self._wait = self._left = wait

    def is_due(self, hits: int | None = None) -> bool:
        """Count a call that went the long way. `hits` is how many have gone the short way since the last such call."""
        if hits and hits >= HITS_THAT_PAY:
            self._wait = self._left = self._first
        if self._left > 0:
            self._left -= 1
            return False
        self._wait = self._left = min(2 * self._wait + 1, LONGEST_WAIT)
        return True
