"""For how long one event holds the event loop, with a long queue or a large fleet. It ends with status 1 above 50 ms.

    python -m benchmarks.steps

The gateway runs in this process and probes a simulated engine. Requests go straight to its router and are never sent,
so every backend stays full. Each figure is the CPU time of the loop's longest turn until the event's work is done.
"""

import argparse
import asyncio
import gc
import sys
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import NamedTuple

import uvloop

from benchmarks.table import print_header, print_row
from gateway.api.app import App
from gateway.api.server import tune_garbage_collection
from gateway.config.schema import Config
from gateway.errors import BackendError
from gateway.routing.decisions import Declined, Placed
from gateway.routing.job import Job, tenants_of
from gateway.stored.request_log import Priority
from gateway.wire.request import parse_request
from testbed.servers import Rig

_BAR_S = 0.05
_IDLE_TURN_S = 0.0002
_REPEATS = 3
_PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")


class Case(NamedTuple):
    models: int
    backends_per_model: int
    waiting: int
    keys: int


_CASES = [
    Case(models=1, backends_per_model=4, waiting=1000, keys=1),
    Case(models=1, backends_per_model=4, waiting=1000, keys=50),
    Case(models=400, backends_per_model=1, waiting=1000, keys=7),
    Case(models=1, backends_per_model=400, waiting=50, keys=7),
]


class _Deaf:
    def on_dequeued(self, decision: Placed | Declined) -> None:
        pass

    def on_backend_hung(self, error: BackendError) -> None:
        pass


def _config(case: Case, engine_url: str) -> Config:
    settings = {"kind": "vllm", "url": engine_url, "max_concurrency": 1, "health": {"interval_s": 600, "timeout_s": 60}}
    pools = {f"m{m}": [f"e{m}-{n}" for n in range(case.backends_per_model)] for m in range(case.models)}
    return Config.model_validate(
        {
            "server": {"api_keys": [f"key-{n}" for n in range(case.keys)], "request_log": "off", "state": "off"},
            "routing": {"max_queue": 2 * case.waiting},
            "backends": {name: settings for pool in pools.values() for name in pool},
            "models": {
                name: {"variants": {"v": {"checkpoint": "m", "backends": pool}}} for name, pool in pools.items()
            },
        }
    )


class _Events:
    def __init__(self, app: App, case: Case) -> None:
        self._app = app
        self._case = case
        self._router = app.fleet.router
        self._tenants = tenants_of(app.fleet.config.server.api_keys)
        self._numbers = count()
        self._running: list[Job] = []

    async def arrive(self) -> None:
        number = next(self._numbers)
        messages = [{"role": "user", "content": f"{number} " + "word " * 400}]
        body = {"model": f"m{number % self._case.models}", "messages": messages, "max_tokens": 100}
        request = parse_request("chat/completions", body, 0)
        job = Job(request, _PRIORITIES[number % len(_PRIORITIES)], tenant=self._tenants[number % len(self._tenants)])
        if isinstance(self._router.submit(job, _Deaf()), Placed):
            self._running.append(job)

    async def leave(self) -> None:
        self._router.closed(self._running.pop())

    async def drain_and_undo(self) -> None:
        self._app.fleet.drain("e0-0", is_drained=True)
        await asyncio.sleep(0)
        self._app.fleet.drain("e0-0", is_drained=False)


async def _longest_turn_s(event: Callable[[], Awaitable[None]]) -> float:
    task = asyncio.ensure_future(event())
    turns_s: list[float] = []
    while not task.done() or turns_s[-1] > _IDLE_TURN_S:
        began = time.thread_time()
        await asyncio.sleep(0)
        turns_s.append(time.thread_time() - began)
    task.result()
    return max(turns_s)


async def _measure(case: Case, engine_url: str) -> list[float]:
    app = App(_config(case, engine_url), read_again=lambda: _config(case, engine_url))
    await app.fleet.start()
    gc.collect()
    tune_garbage_collection()  # The server does this too, once it has started.
    events = _Events(app, case)
    for _ in range(case.models * case.backends_per_model + case.waiting):
        await events.arrive()
    assert app.fleet.router.queued_by_model().total() >= case.waiting

    longest_s = []
    for event in (events.arrive, events.leave, events.drain_and_undo, app.reload):
        longest_s.append(max([await _longest_turn_s(event) for _ in range(_REPEATS)]))
    await app.close()
    return longest_s


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print_header("Models x backends", "Waiting", "Keys", "Arrival, ms", "Free place, ms", "Drain, ms", "Reload, ms")
    all_s = []
    with Rig() as rig:
        engine = rig.engine(log=0)
        for case in _CASES:
            longest_s = uvloop.run(_measure(case, engine.url))
            all_s += longest_s
            cells = [f"{seconds * 1000:.1f}" for seconds in longest_s]
            print_row(f"{case.models} x {case.backends_per_model}", f"{case.waiting:,}", str(case.keys), *cells)
    sys.exit(0 if max(all_s) <= _BAR_S else 1)


if __name__ == "__main__":
    main()
