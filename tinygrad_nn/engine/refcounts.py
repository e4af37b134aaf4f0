"""Who else holds an object, which its reference count tells. No other module reads reference counts.

Asking adds references of its own, so a count is compared with one of the two baselines below, plus one for each
further holder that the caller knows of. A higher count means that somebody else holds the object too.
"""

from sys import getrefcount as references


def _count_of_a_local() -> int:
    local = object()
    return references(local := local)


# Python versions differ in what they count, so both are measured.
UNSHARED = sum(map(references, [object()]))  # `references(items[i])` or `references(owner.name)`, if only that holds it
ONLY_A_LOCAL = _count_of_a_local()  # `references(name := name)`, if only that local variable holds it

__all__ = ["ONLY_A_LOCAL", "UNSHARED", "references"]
