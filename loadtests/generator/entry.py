"""What Locust finds in `locustfile.py`: one user class, one load shape, and the listeners that importing this adds."""

from typing import Any

import gevent
from locust import LoadTestShape, User, events, task
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from loadtests.generator.master import MasterRole
from loadtests.generator.metrics_endpoint import serve_metrics
from loadtests.generator.options import add_options
from loadtests.generator.worker import WorkerRole

__all__ = ["Generator", "UntilDone"]

IDLE_S = 3600
SPAWN_RATE = 100  # Locust starts this many users a second.

_master = MasterRole()


class Generator(User):
    """Stands for a process that makes load. It plays nothing itself, since Locust moves users when a worker joins."""

    @task
    def stay(self) -> None:
        gevent.sleep(IDLE_S)


class UntilDone(LoadTestShape):
    """Keeps one `Generator` on each process that makes load, until the run is over."""

    use_common_options = True  # This lets --users, --spawn-rate and --run-time reach the profile.

    def tick(self) -> tuple[int, float] | None:
        if _master.is_finished():
            return None
        generators = self.runner.worker_count if isinstance(self.runner, MasterRunner) else 1
        return generators, SPAWN_RATE


def _take_roles(environment: Environment, **_: Any) -> None:
    """A lone Locust is neither kind of runner, so it takes both roles."""
    if not isinstance(environment.runner, MasterRunner):
        WorkerRole(environment).listen()
    if not isinstance(environment.runner, WorkerRunner):
        _master.listen(environment)
        serve_metrics(environment)


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(_take_roles)
