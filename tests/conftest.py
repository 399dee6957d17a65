import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from testbed.servers import Rig

# These need Docker, and run only when they are named, as in `make test-containers`.
collect_ignore = ["containers"]

for name in [name for name in os.environ if name.startswith("PACELINE_")]:
    del os.environ[name]

# The tests start hundreds of processes. A gateway that has to compile its imports takes over twice as long to start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_state(tmp_path_factory):
    """This is for the gateways that no `Rig` starts."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.fixture(scope="module")
def module_rig():
    with Rig() as rig:
        yield rig
