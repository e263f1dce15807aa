import pytest

from worker.conftest import call, resources  # noqa: F401


@pytest.fixture(scope="session")
def evaluate(call):  # noqa: F811
    def evaluate(expression, **fields):
        return call("evaluate", expression=expression, **fields)

    return evaluate
