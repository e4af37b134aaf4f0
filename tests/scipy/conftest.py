from tests.ops.conftest import differentiate, mode  # noqa: F401
