"""An engine that answers its probes and no requests, and how it is told from one that is only slow."""

import itertools

import pytest

from gateway.stored.status import Health
from testbed.fleet_model import FleetModel
from tests.routing.support import CPU, GPU, chat, offer

PATIENCE_S = 300  # A client gives up after this long, so that a request that is stuck ends the run.


def fleet_that_hangs(at, **routing):
    fleet = FleetModel([GPU] * 3, timeout_s=PATIENCE_S, **routing)
    fleet.change(at, "e0", {"fault": "hang"})
    return fleet


@pytest.mark.parametrize(("stream", "policy"), [(True, "predicted"), (True, "round-robin"), (False, "least-busy")])
def test_every_request_moves_on_and_then_one_trial_at_a_time_is_at_risk(stream, policy):
    fleet = offer(fleet_that_hangs(at=10, policy=policy), rate=2, seconds=70, stream=stream).run()
    assert all(trip.e2e_s < 15 for trip in fleet.trips)

    trials = [trip for trip in fleet.between(25) if "e0" in trip.backends]
    assert trials or policy == "predicted"  # That policy may find no trial worth its cost.
    assert all(trip.backend != "e0" and trip.e2e_s < 9 for trip in trials)
    assert all(later.at - earlier.at > 5 for earlier, later in itertools.pairwise(trials))
    backend = fleet.router.catalog.backends["e0"]
    assert backend.health(fleet.clock.now) is Health.FAILING
    assert backend.failure == "It answers its probes, but requests get no output from it."


def test_a_request_that_is_pinned_to_it_stays_and_draws_no_others_after_it():
    fleet = fleet_that_hangs(at=0)
    pinned = fleet.send(0, chat(model="m@e0"))
    offer(fleet, rate=6, seconds=20, start=4).run()
    assert pinned.backends == ["e0"]
    assert all(trip.e2e_s < 15 for trip in fleet.between(4))


def test_it_is_put_back_when_it_works_again():
    fleet = offer(fleet_that_hangs(at=10, policy="round-robin"), rate=1, seconds=150)
    fleet.change(40, "e0", {"fault": "none"})
    assert fleet.run().share("e0", 110) == pytest.approx(1 / 3, abs=0.05)
    assert fleet.router.catalog.backends["e0"].health(fleet.clock.now) is Health.UP


@pytest.mark.parametrize(
    "body",
    [chat("word " * 20_000), chat(tokens=1000, stream=False), chat("write #1000", tokens=None, stream=False)],
    ids=["a long prompt", "a long plain reply", "a plain reply without a limit"],
)
def test_a_long_silence_that_the_request_explains_moves_nothing(body):
    fleet = offer(FleetModel([CPU, CPU]), rate=0.1, seconds=200)
    trip = fleet.send(250, body)
    fleet.run()
    assert 60 < trip.e2e_s < PATIENCE_S
    assert len(trip.backends) == 1


def test_a_long_plain_reply_gets_no_other_request_refused_for_its_deadline():
    fleet = offer(FleetModel([GPU]), rate=2, seconds=15, max_tokens=None)
    long_reply = fleet.send(20, chat("write #5000", tokens=None, stream=False))
    offer(fleet, rate=2, seconds=10, start=60, ttft_s=0.5, max_tokens=None).run()
    assert long_reply.e2e_s > 50
    assert not any(trip.error for trip in fleet.trips)
