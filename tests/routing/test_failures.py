"""Blame, pauses and repeats, on a clock that the test sets."""

from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import (
    BackendError,
    BackendTimeout,
    ClientError,
    ContextCrowded,
    ContextExceeded,
    DeadlineMissed,
    EngineError,
    HintsRefused,
    MediaUnsupported,
    ModelUnavailable,
    OutOfResources,
    Overloaded,
    ReplyTooLarge,
    Unreachable,
)
from gateway.routing.decisions import Declined, Placed
from gateway.routing.state.breaker import Breaker
from gateway.stored.status import Health
from testbed.fleet_model import FleetModel
from tests.routing.support import GPU, Desk, chat, config, offer

ONE_STRIKE = {"health": {"failures": 1}}
IN_TURN = {"policy": "round-robin"}


def two_backends():
    """The first request goes to `a`."""
    return Desk(config(IN_TURN, a=ONE_STRIKE, b=ONE_STRIKE))


@pytest.mark.parametrize(
    ("error", "committed", "moves_on", "health"),
    [
        (ClientError("wrong"), False, True, Health.UP),
        (OutOfResources("no descriptors"), False, False, Health.UP),
        (ReplyTooLarge("too large"), True, False, Health.UP),
        (DeadlineMissed("late"), False, False, Health.UP),
        (ContextExceeded("too long"), False, True, Health.UP),
        (EngineError("crashed"), False, True, Health.UP),
        (ModelUnavailable("missing"), False, True, Health.UP),
        (ContextCrowded("full"), True, False, Health.UP),
        (EngineError("crashed"), True, False, Health.FAILING),
        (BackendError("garbled"), False, True, Health.FAILING),
        (BackendTimeout("silent"), False, True, Health.FAILING),
        (Unreachable("reset"), False, True, Health.FAILING),
        (Unreachable("reset"), True, False, Health.FAILING),
        (Overloaded("busy"), False, True, Health.FAILING),
        (Overloaded("busy", retry_after_s=5), False, True, Health.PAUSED),
    ],
)
def test_what_each_error_means_for_the_request_and_the_backend(error, committed, moves_on, health):
    desk = two_backends()
    caller = desk.submit()
    if committed:
        desk.router.committed(caller.job)
    decision = caller.fail(error)
    if moves_on:
        assert caller.backend == "b"
    else:
        assert decision.error is error
    assert desk.backend("a").health(desk.now) is health
    assert len(desk.backend("a").state.ledger) == 0


@pytest.mark.parametrize(("succeeds_elsewhere", "health"), [(True, Health.FAILING), (False, Health.UP)])
def test_an_engines_own_error_counts_only_once_the_request_succeeds_elsewhere(succeeds_elsewhere, health):
    desk = two_backends()
    caller = desk.submit()
    caller.fail(EngineError("crashed"))
    if succeeds_elsewhere:
        caller.finish()
    else:
        assert caller.fail(EngineError("crashed too")).error.message == "crashed too"
    assert desk.backend("a").health(desk.now) is health


@pytest.mark.parametrize(
    ("error", "teaches"),
    [(ClientError("wrong"), False), (EngineError("crashed"), False), (DeadlineMissed("late"), True)],
)
def test_a_slow_error_teaches_no_speed_unless_the_gateway_gave_up_waiting(error, teaches):
    desk = two_backends()
    caller = desk.submit()
    desk.now = 10
    caller.fail(error)
    assert desk.backend("a").targets[0].state.speed.observations == teaches


@pytest.mark.parametrize(("reader_was_slow", "observations"), [(False, 1), (True, 0)])
def test_a_client_that_gives_up_teaches_slowness_unless_it_was_slow_itself(reader_was_slow, observations):
    desk = two_backends()
    caller = desk.submit()
    if reader_was_slow:
        desk.router.reader_was_slow(caller.job)
    desk.now = 10
    desk.router.abandoned(caller.job)
    assert desk.backend("a").targets[0].state.speed.observations == observations


@pytest.mark.parametrize(("retry_after_s", "pause_s"), [(0.001, 1), (5, 5), (3600, 60)])
def test_a_pause_lasts_as_long_as_was_asked_up_to_a_minute(retry_after_s, pause_s):
    desk = Desk(config(a={}))
    desk.submit().fail(Overloaded("busy", retry_after_s=retry_after_s))
    desk.now = pause_s - 1
    assert desk.submit().decision.error.retry_after_s == 1
    desk.now = pause_s
    assert desk.submit().backend == "a"


def test_a_target_that_turned_down_a_picture_is_avoided_for_pictures_for_five_minutes():
    desk = two_backends()
    picture = chat([{"type": "image_url", "image_url": {"url": "data:"}}])
    desk.submit(picture).fail(MediaUnsupported("text only"))
    desk.now = 299
    assert [desk.submit(picture).backend for _ in range(2)] == ["b", "b"]
    desk.now = 300
    assert desk.submit(picture).backend == "a"


def test_a_dropped_connection_to_the_only_target_is_tried_once_more():
    caller = Desk(config(a={})).submit()
    assert isinstance(caller.fail(Unreachable("reset")), Placed)
    assert isinstance(caller.fail(Unreachable("reset again")), Declined)


def test_repeats_add_a_tenth_to_the_load_once_the_five_saved_ones_are_spent():
    desk = Desk(config(a={}))
    repeats = sum(isinstance(desk.submit().fail(Unreachable("reset")), Placed) for _ in range(105))
    assert repeats == 5 + 10


@pytest.mark.parametrize("error", [HintsRefused("no `ignore_eos`"), ContextCrowded("full")])
def test_an_error_that_the_backend_can_avoid_costs_one_more_attempt_and_blames_nobody(error):
    desk = Desk(config(a=ONE_STRIKE))
    caller = desk.submit()
    assert isinstance(caller.fail(error), Placed)
    assert isinstance(caller.fail(error), Declined)
    assert desk.backend("a").health(desk.now) is Health.UP


@pytest.mark.parametrize(
    ("error", "model", "committed", "is_moved"),
    [
        (BackendTimeout("silent"), "m", False, True),
        (BackendTimeout("silent"), "m", True, False),
        (BackendTimeout("silent"), "m@a", False, False),
        (Unreachable("refused"), "m", False, False),
    ],
)
def test_a_job_is_moved_off_a_silent_backend_if_it_can_go_elsewhere(error, model, committed, is_moved):
    desk = two_backends()
    caller = desk.submit(chat(model=model))
    if committed:
        desk.router.committed(caller.job)
    desk.router.probe_began(desk.backend("a"))
    desk.router.probed(desk.backend("a"), error)
    assert desk.backend("a").health(desk.now) is Health.DOWN
    assert (caller.hung_error is error) == is_moved


def test_a_probe_that_times_out_while_the_engine_writes_does_not_count():
    desk = two_backends()
    caller = desk.submit()
    desk.router.probe_began(desk.backend("a"))
    desk.now = 1
    desk.router.output_seen(caller.job, chunks=1)
    desk.router.probed(desk.backend("a"), BackendTimeout("silent"))
    assert desk.backend("a").health(desk.now) is Health.UP


@pytest.mark.parametrize("fault", ["http429", "http500", "reset", "frozen"])
def test_a_whole_fleet_rides_out_a_fault_on_the_fake_clock(fault):
    fleet = offer(FleetModel([GPU | {"retry_after": 2}, GPU], policy="round-robin"), rate=5, seconds=70)
    fleet.change(10, "e0", {"fault": fault})
    fleet.change(30, "e0", {"fault": "none"})
    fleet.run()
    during = fleet.between(15, 30)
    assert all(trip.e2e_s < 5 for trip in fleet.trips)
    assert any(trip.backends == ["e0", "e1"] for trip in fleet.trips)
    assert sum("e0" in trip.backends for trip in during) < 0.15 * len(during)
    assert fleet.share("e0", 50) == pytest.approx(0.5, abs=0.02)


def test_a_breaker_lets_one_trial_through_and_waits_longer_each_time():
    breaker = Breaker(threshold=2, cooldown_s=1)
    breaker.failed(0, "It crashed.")
    assert breaker.state(0) == "closed"
    breaker.failed(0, "It crashed.")
    trials = []
    for now in range(40):
        if breaker.state(now) == "half-open":
            breaker.attempted(now)
            trials.append(now)
            assert breaker.state(now) == "open"
    assert trials == [1, 3, 7, 15, 23, 31, 39]
    breaker.reset()
    assert breaker.state(39) == "closed"


ARRIVALS = st.fixed_dictionaries(
    {
        "at": st.floats(0, 3),
        "tokens": st.integers(1, 60),
        "stream": st.booleans(),
        "priority": st.sampled_from(["high", "normal", "low"]),
        "ttft_s": st.sampled_from([0.05, 1, inf]),
    }
)
FAULTS = st.tuples(
    st.floats(0, 3), st.sampled_from(["none", "http400", "http429", "http500", "reset", "hang", "frozen"])
)


@settings(max_examples=100)
@given(
    arrivals=st.lists(ARRIVALS, max_size=40),
    faults=st.lists(FAULTS, max_size=4),
    max_queue=st.integers(0, 5),
    policy=st.sampled_from(["predicted", "least-busy", "round-robin"]),
)
def test_limits_hold_and_every_place_is_given_back(arrivals, faults, max_queue, policy):
    engines = [{"step": 0.01, "slots": 9, "retry_after": 1}, {"step": 0.06, "slots": 9}]
    fleet = FleetModel(engines, backend={"max_concurrency": 2}, timeout_s=4, max_queue=max_queue, policy=policy)
    ledgers = [backend.state.ledger for backend in fleet.router.catalog.backends.values()]

    def check():
        assert all(len(ledger) <= 2 for ledger in ledgers)
        assert fleet.router.queued_by_model().total() <= max_queue

    for at, fault in faults:
        fleet.change(at, "e0", {"fault": fault})
    for arrival in arrivals:
        body = chat(tokens=arrival["tokens"], stream=arrival["stream"])
        fleet.send(arrival["at"], body, arrival["ttft_s"], priority=arrival["priority"])
        fleet.clock.at(arrival["at"], check)
    fleet.run()
    assert not fleet.router.open_jobs
    assert not fleet.router.queued_by_model()
    assert [len(ledger) for ledger in ledgers] == [0, 0]
