"""A pickle names classes and ops by their modules. Those from release 0.1.0 find these where they were then."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {  # within this package, old module: {old name: (module, name)}
    "record": {"DISCARDED": ("recording.record", "DISCARDED")},
    "script": {"Line": ("recording.script", "Line")},
    "once": {"TracedOnce": ("replaying.once", "TracedOnce"), "_Methods": ("replaying.once", "_Methods")},
    "replay": {"_Redo": ("replaying.redo", "Redo")},
}


class _Signpost(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (place := _MOVED[self.__name__.rpartition(".")[2]].get(name)) is None:
            raise AttributeError(name)
        return getattr(import_module(f"{__package__}.{place[0]}"), place[1])


def put_up_signposts() -> None:
    sys.modules.update({f"{__package__}.{old}": _Signpost(f"{__package__}.{old}") for old in _MOVED})
