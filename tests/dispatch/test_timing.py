"""The parts of a request's time, on a clock that only the test moves."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

from gateway.errors import EngineError, Overloaded, Unreachable
from gateway.fleet import fleet as fleet_module
from gateway.routing.decisions import Placed
from gateway.routing.job import Job
from gateway.telemetry.why.breakdown import breakdown_of
from gateway.telemetry.why.summary import summarize
from tests.dispatch.support import HELLO, WHOLE_STREAM, MemoryClient
from tests.routing.support import Caller, Desk, config, request
from tests.telemetry.support import record


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(fleet_module, "time", SimpleNamespace(monotonic=lambda: clock.now, time=time.time))
    return clock


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


def explained(client, clock):
    """Returns the parts that took any time, and the sentence."""
    made = replace(record(took_s=clock.now), journey=client.dispatch.journey())
    parts = breakdown_of(made)
    return {name: seconds for name, seconds in asdict(parts).items() if seconds}, summarize(made, parts).sentence


async def test_each_stretch_counts_once_though_the_gateway_wakes_late(start, backends, clock):
    fleet = await start(config(a={"max_concurrency": 1}))
    first_token, last_token = asyncio.Event(), asyncio.Event()
    backends["a"].scripts.append([first_token, HELLO, last_token, *WHOLE_STREAM[2:]])
    ahead = Caller(fleet.router, Job(request()))
    client = MemoryClient(fleet)
    await until(fleet.router.queued_by_model)
    clock.now += 8
    ahead.finish()
    clock.now += 1  # The request has its place, but its task has not run yet.
    await backends["a"].called.wait()
    clock.now += 2
    first_token.set()
    await until(lambda: client.written)
    clock.now += 4
    last_token.set()
    await client.task
    parts, sentence = explained(client, clock)
    assert parts == {"queue_s": 8, "prefill_s": 3, "decode_s": 4} and "a place on a busy engine" in sentence


async def test_a_failed_attempt_has_its_own_time(start, backends, clock):
    fleet = await start(config(a={}, b={"role": "overflow"}))
    crash = asyncio.Event()
    backends["a"].scripts.append([crash, EngineError("crashed")])
    client = MemoryClient(fleet)
    await backends["a"].called.wait()
    clock.now += 2
    crash.set()
    await client.task
    assert explained(client, clock)[0] == {"failed_attempts_s": 2}


def test_a_wait_for_an_engine_that_is_away_is_told_from_one_for_a_busy_engine():
    desk = Desk(config(a={"max_concurrency": 1}))
    callers = [desk.submit() for _ in range(9)]
    desk.wait(1)
    for _ in range(2):
        next(caller for caller in callers if isinstance(caller.decision, Placed)).fail(Unreachable("refused"))
    desk.wait(3)
    desk.pass_probe(desk.backend("a"))
    desk.wait(10)
    assert desk.router.engine_waits(callers[-1].job).outage_s == 3


def test_a_pause_counts_as_an_outage_only_while_it_lasts():
    desk = Desk(config(a={"max_concurrency": 1}))
    callers = [desk.submit() for _ in range(9)]
    callers[0].fail(Overloaded("later", retry_after_s=2))
    desk.wait(2)
    desk.pass_probe(desk.backend("a"))
    desk.wait(10)
    assert desk.router.engine_waits(callers[-1].job).outage_s == 2
