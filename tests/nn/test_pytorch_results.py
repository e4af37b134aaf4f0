"""Layers and losses give the results and gradients that PyTorch 2.13 gave, under its names and in its order.

`benchmarks/test_against_pytorch.py` writes the record.
"""

import json

import pytest

import tinygrad_nn as tn
from tests.nn.cases import LIKE_PYTORCH, RECORD, fingerprints, outcome

RECORDED = json.loads(RECORD.read_text())


def test_each_case_has_its_own_record():
    assert list(RECORDED) == list(map(str, LIKE_PYTORCH))


@pytest.mark.parametrize("wrap", [lambda f: f, tn.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("case", LIKE_PYTORCH, ids=str)
def test_results_and_gradients_are_pytorchs(case, wrap):
    ours, theirs = fingerprints(outcome(case, wrap)), RECORDED[str(case)]
    assert list(ours) == list(theirs)
    assert ours == {name: [shape, pytest.approx(x, rel=1e-8, abs=1e-9)] for name, (shape, x) in theirs.items()}
