import pytest

from tests.metrics.support import narrow_lpips


@pytest.fixture(scope="session")
def lpips():
    return narrow_lpips()
