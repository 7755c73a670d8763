import pytest

from support import ManualClock
from warm_and_run_engines.sandbox import Sandbox


@pytest.fixture
def clock():
    return ManualClock(start=0.0)


@pytest.fixture
def sandbox(clock):
    with Sandbox(clock.now) as running:
        yield running
