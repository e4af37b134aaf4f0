import pytest

from tests.test_examples import run  # noqa: F401


def test_the_samples_match_the_exact_posterior(run):  # noqa: F811
    found = run("hmc", "--quick")
    assert found["accepted"] > 0.8 and found["spreads"].mean() == pytest.approx(found["exact_spread"], rel=0.15)
