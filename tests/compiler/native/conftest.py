import pytest

from tinygrad_nn.compiler.native import target


@pytest.fixture
def use_cpu(monkeypatch):
    """Call it with a value for TINYGRAD_NN_CPU. It skips the test if this machine cannot run that code."""

    def use(name):
        monkeypatch.setenv("TINYGRAD_NN_CPU", name)
        try:
            target.current()
        except ValueError as error:
            pytest.skip(str(error))

    return use
