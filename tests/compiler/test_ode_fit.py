from tests.test_examples import run  # noqa: F401


def test_the_example_recovers_the_rates(run):  # noqa: F811
    found = run("ode_fit")
    assert (abs(found["fitted"] - found["TRUE"]) < 3 * found["errors"]).all()
    assert (found["errors"] < 0.2 * found["TRUE"]).all()
