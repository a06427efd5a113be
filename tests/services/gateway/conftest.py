import pytest

from tests.services.gateway.clients import ManualClock, run_gateway


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def gateway(clock):
    async with run_gateway(audiosocket_port=0, clock=clock) as client:
        yield client
