import re

import numpy as np

from docs.supported import MARKER, PAGE, supported


def test_the_list_of_supported_functions_in_the_docs_is_current():
    _, _, table = PAGE.read_text(encoding="utf-8").partition(MARKER)
    listed = {
        heading: set(re.findall(r"`(\w+)`", names)) for heading, names in re.findall(r"\| (.+) \| (`.+) \|", table)
    }
    only_in_newer_numpy = {name for name in ("unstack", "matvec", "vecmat") if not hasattr(np, name)}
    assert {heading: sorted(names - only_in_newer_numpy) for heading, names in listed.items()} == {
        heading: sorted(names) for heading, names in supported().items()
    }, "run python docs/supported.py"


def test_every_ufunc_of_floats_is_supported():
    listed = {name for names in supported().values() for name in names}
    ufuncs = [function for function in vars(np).values() if isinstance(function, np.ufunc)]
    assert {ufunc.__name__ for ufunc in ufuncs if any("d" in types for types in ufunc.types)} <= listed
