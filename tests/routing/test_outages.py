"""What becomes of the queue when the engine that it waits for goes away."""

import pytest

from gateway.errors import Overloaded, Unreachable
from gateway.routing.admission.outages import SHORT_OUTAGE_S
from gateway.routing.decisions import Declined, Placed, Queued
from testbed.fleet_model import FleetModel
from tests.routing.support import GPU, Desk, chat, config

REFUSED = Unreachable("refused")


def queue_behind(running=2, waiting=20, **backends):
    desk = Desk(config(a={"max_concurrency": running}, **backends))
    callers = [desk.submit() for _ in range(running + waiting)]
    for caller in callers[:running]:
        desk.router.committed(caller.job)
    return desk, callers[:running], callers[running:]


def fail_all_attempts(callers, error=REFUSED):
    while placed := [caller for caller in callers if isinstance(caller.decision, Placed)]:
        placed[0].fail(error)


def fail_probes(desk, count):
    for _ in range(count):
        desk.wait(1)
        desk.router.probe_began(desk.backend("a"))
        desk.router.probed(desk.backend("a"), REFUSED)
    desk.wait()


def kinds(callers):
    return {type(caller.decision) for caller in callers}


@pytest.mark.parametrize("error", [REFUSED, Overloaded("loading")], ids=["refuses connections", "answers 503"])
@pytest.mark.parametrize("failed_probes", [0, 1, 4], ids=["between two probes", "noticed", "found down"])
@pytest.mark.parametrize("running", [1, 8])
def test_waiting_requests_keep_their_places_through_a_restart(error, failed_probes, running):
    desk, on_engine, waiting = queue_behind(running)
    fail_all_attempts(on_engine + waiting, error)
    fail_probes(desk, failed_probes)
    assert kinds(waiting) == {Queued}
    desk.pass_probe(desk.backend("a"))
    assert kinds(waiting[:running]) == {Placed}
    assert kinds(waiting[running:]) == {Queued}


def test_an_engine_that_finishes_its_replies_as_it_shuts_down_costs_no_request():
    _, on_engine, waiting = queue_behind(running=8)
    for caller in on_engine:
        caller.finish()
        fail_all_attempts(waiting)
    assert kinds(waiting) == {Queued}


def test_a_newcomer_joins_those_who_wait_until_the_engine_is_found_down():
    desk, on_engine, waiting = queue_behind()
    fail_all_attempts(on_engine + waiting)
    assert isinstance(desk.submit(priority="high").decision, Queued)
    fail_probes(desk, 3)
    assert desk.submit().decision.error.status == 503


def test_a_long_outage_gives_every_waiting_request_a_503():
    desk, on_engine, waiting = queue_behind(waiting=200)
    fail_all_attempts(on_engine + waiting)
    fail_probes(desk, 3)
    desk.wait(SHORT_OUTAGE_S - 3)
    assert {caller.decision.error.status for caller in waiting} == {503}


def test_requests_wait_for_as_long_as_the_health_settings_call_the_engine_up():
    desk = Desk(config(a={"max_concurrency": 2, "health": {"failures": 30}}))
    callers = [desk.submit() for _ in range(10)]
    fail_all_attempts(callers)
    fail_probes(desk, 29)
    assert kinds(callers[2:]) == {Queued}
    fail_probes(desk, 1)
    assert kinds(callers) == {Declined}


def test_requests_try_the_engine_again_if_no_probe_comes():
    desk, on_engine, waiting = queue_behind()
    fail_all_attempts(on_engine + waiting)
    desk.wait(SHORT_OUTAGE_S)
    assert kinds(waiting[:2]) == {Placed}


def test_a_drain_does_not_wait_for_an_outage_to_end():
    desk, on_engine, waiting = queue_behind()
    fail_all_attempts(on_engine + waiting)
    desk.router.drained(desk.backend("a"), True)
    assert kinds(waiting) == {Declined}


def test_waiting_requests_go_to_another_backend_without_trying_the_one_that_is_away():
    desk = Desk(config(a={"max_concurrency": 2}, b={"max_concurrency": 1}))
    on_engine = [desk.submit(chat(model="m@a")) for _ in range(2)]
    on_other = desk.submit(chat(model="m@b"))
    waiting = [desk.submit() for _ in range(10)]
    for caller in on_engine:
        desk.router.committed(caller.job)
    fail_all_attempts(on_engine + waiting)
    on_other.finish()
    assert [caller.backend for caller in waiting if isinstance(caller.decision, Placed)] == ["b"]
    assert Declined not in kinds(waiting)


@pytest.mark.parametrize(("outage_s", "most_lost"), [(0.5, 0), (1000, 46)])
def test_an_engine_that_drops_every_request_but_passes_its_probes(outage_s, most_lost):
    fleet = FleetModel([GPU], backend={"max_concurrency": 4})
    for _ in range(50):
        fleet.send(0, chat())
    fleet.change(0.3, "e0", {"fault": "reset"})
    fleet.change(0.3 + outage_s, "e0", {"fault": "none"})
    fleet.run()
    lost = [trip for trip in fleet.trips if trip.error]
    assert len(lost) == most_lost
    assert all(len(trip.backends) <= 3 and trip.error_after_s < 60 for trip in lost)
