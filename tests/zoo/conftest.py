import pytest

from tests.support.zoos import Zoo


@pytest.fixture
def zoo(tmp_path):
    return Zoo(tmp_path)
