from collections import defaultdict

import pytest

from gateway.fleet.fleet import Fleet
from tests.dispatch.support import MemoryBackend


@pytest.fixture
def backends():
    """The backend that the fleet gets for each name."""
    return defaultdict(MemoryBackend)


@pytest.fixture
async def start(backends):
    fleets = []

    async def start(config):
        fleets.append(Fleet(config, lambda _config, name: backends[name]))
        await fleets[-1].start()
        return fleets[-1]

    yield start
    for fleet in fleets:
        await fleet.close()
        assert not fleet.router.open_jobs
        assert not any(backend.state.ledger for backend in fleet.catalog.backends.values())
    assert not any(backend.open_calls for backend in backends.values())
