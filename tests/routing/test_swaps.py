"""Engines that take turns on one device, on the fake clock."""

import random
from itertools import pairwise

import pytest

from gateway.errors import Unreachable
from gateway.stored.status import Health
from testbed.clocked_control import Managed
from testbed.fleet_model import FleetModel
from tests.routing.support import chat, offer

LOAD_S = 3.0
REPLY_S = 0.4
ENGINE = {"step": 0.01}
ON_GPU = {"group": "gpu"}


def group(models="ab", engine=ENGINE, load_s=LOAD_S, stop_s=0.0, settings=ON_GPU, **options):
    managed = {f"e{n}": Managed(load_s, stop_s, settings=settings) for n in range(len(models))}
    return FleetModel([engine | {"model": model} for model in models], managed=managed, **options)


def ask(fleet, at, model, tokens=40):
    return fleet.send(at, chat(tokens=tokens, model=model))


def order(fleet):
    return [run.backend for run in fleet.control.runs]


def at(fleet, time, event, name):
    fleet.clock.at(time, lambda: event(fleet.router.catalog.backends[name]))


def test_nothing_starts_until_a_request_needs_it_and_a_stopped_engine_counts_as_up():
    fleet = group().run()
    assert order(fleet) == []
    assert all(target.is_up for target in fleet.router.catalog.targets)
    assert fleet.router.catalog.backends["e0"].health(0) is Health.STOPPED


def test_the_next_engine_starts_when_the_last_reply_is_over_and_its_engine_has_gone():
    fleet = group(stop_s=2)
    long = ask(fleet, 0, "a", tokens=5000)
    other = ask(fleet, 4, "b")
    first, second = fleet.run().control.runs
    assert long.e2e_s == pytest.approx(LOAD_S + 50)
    assert (first.stop_ordered_at, second.started_at) == pytest.approx((53, 55))
    assert other.waits == pytest.approx((55 - 4, LOAD_S, 0))


def test_someone_who_switches_models_waits_only_for_the_load():
    fleet = group()
    for start, model in [(0, "a"), (3.5, "a"), (4, "a"), (4.5, "b"), (8.5, "a")]:
        ask(fleet, start, model)
    assert max(trip.ttft_s for trip in fleet.run().trips) < LOAD_S + REPLY_S


@pytest.mark.parametrize("rates", [(1, 1), (4, 0.2)])
@pytest.mark.parametrize("max_turn_s", [None, 5])
def test_interleaved_requests_are_served_in_batches_within_the_bound(rates, max_turn_s):
    fleet = group(max_turn_s=max_turn_s)
    for model, rate in zip("ab", rates, strict=True):
        offer(fleet, rate, 100, seed=ord(model), model=model)
    trips = fleet.run().trips
    longest_reply_s = 0.9
    bound_s = 2 * (longest_reply_s + LOAD_S) + (max_turn_s or 4 * LOAD_S)
    assert max(trip.ttft_s for trip in trips if trip.at > 30) <= bound_s
    assert fleet.mean_s() < 2 * LOAD_S
    assert len(order(fleet)) < len(trips) / 3


def test_a_busy_engine_keeps_the_device_from_a_rare_request_until_its_turn_ends():
    fleet = group(max_turn_s=20)
    for number in range(350):
        ask(fleet, number / 10, "a")
    rare = ask(fleet, 10, "b")
    fleet.run()
    assert 20 + LOAD_S < rare.ttft_s < 21 + LOAD_S


def test_backlogs_of_three_engines_take_turns_in_a_circle():
    fleet = group("abc", ENGINE | {"slots": 1}, settings=ON_GPU | {"max_concurrency": 1}, max_turn_s=4)
    for number in range(90):
        ask(fleet, number / 1000, "abc"[number % 3])
    fleet.run()
    assert order(fleet)[:9] == ["e0", "e1", "e2"] * 3
    assert not any(trip.error for trip in fleet.trips)


@pytest.mark.parametrize(("other_step_s", "chosen"), [(0.02, "e1"), (2.0, "e0")])
def test_a_model_that_is_loaded_elsewhere_is_served_there_if_that_is_sooner(other_step_s, chosen):
    managed = {"e0": Managed(LOAD_S, settings={"idle_stop_s": 1})}
    fleet = FleetModel([ENGINE, {"step": other_step_s}], managed=managed)
    for number in range(4):
        ask(fleet, 0.0 + number, "m@e0")
        ask(fleet, 100.0 * number, "m@e1")
    trip = ask(fleet, 500, "m")
    fleet.run()
    assert trip.backend == chosen
    assert trip.predicted_s == pytest.approx(trip.e2e_s, rel=0.2)


@pytest.mark.parametrize(("rate_of_others", "chosen"), [(0.01, "e0"), (8, "e2")])
def test_the_delay_to_those_who_want_the_old_engine_counts(rate_of_others, chosen):
    managed = {name: Managed(LOAD_S, settings=ON_GPU) for name in ("e0", "e1")}
    fleet = FleetModel([ENGINE, ENGINE | {"model": "b"}, {"step": 0.5}], managed=managed, max_turn_s=1)
    for number in range(3):
        ask(fleet, number, "m@e0")
        ask(fleet, 30 * number, "m@e2")
    ask(fleet, 100, "b")
    offer(fleet, rate_of_others, 22, start=100, model="b")
    trip = ask(fleet, 120, "m")
    fleet.run()
    assert trip.backend == chosen


def test_idle_time_counts_from_the_end_of_the_last_reply():
    fleet = group(settings={"idle_stop_s": 5})
    ask(fleet, 0, "a", tokens=1000)
    ask(fleet, 17, "a")
    [run] = fleet.run().control.runs
    assert run.stop_ordered_at == pytest.approx(17 + REPLY_S + 5, abs=0.01)


def test_a_drain_is_called_off_when_the_client_that_wanted_the_device_leaves():
    fleet = group(timeout_s=30)
    fleet.router.start_asked(fleet.router.catalog.backends["e0"])
    ask(fleet, 9, "a", tokens=2500)
    fleet.send(10, chat(model="b"), ttft_s=5)
    held = ask(fleet, 12, "a")
    fleet.run()
    assert order(fleet) == ["e0"]
    assert held.ttft_s == pytest.approx(3, abs=0.1)


def test_an_engine_that_always_runs_gives_way_and_comes_back():
    managed = {
        "e0": Managed(LOAD_S, settings=ON_GPU | {"start": "always"}),
        "e1": Managed(LOAD_S, settings=ON_GPU | {"idle_stop_s": 5}),
    }
    fleet = FleetModel([ENGINE, ENGINE | {"model": "b"}], managed=managed)
    ask(fleet, 10, "b")
    at(fleet, 60, fleet.router.stop_asked, "e0")
    assert order(fleet.run()) == ["e0", "e1", "e0"]
    assert fleet.control.runs[-1].gone_at == 60


def test_a_failed_start_fails_its_requests_with_the_cause_until_the_back_off_ends():
    engine = Managed(LOAD_S, fails_to_start=True, pause_s=10)
    fleet = FleetModel([ENGINE], managed={"e0": engine})
    waiting, early, late = (ask(fleet, start, "m") for start in (0, 5, 14))
    fleet.clock.at(6, lambda: setattr(engine, "fails_to_start", False))
    fleet.run()
    assert (waiting.error_after_s, early.error_after_s) == (LOAD_S, 0)
    assert "It failed to start: it exited with code 1" in waiting.error.message
    assert late.e2e_s == pytest.approx(LOAD_S + REPLY_S)


def test_an_engine_that_has_run_before_gets_more_tries_while_its_requests_wait():
    engine = Managed(LOAD_S, settings={"idle_stop_s": 1})
    fleet = FleetModel([ENGINE], managed={"e0": engine})
    ask(fleet, 0, "m")
    trip = ask(fleet, 10, "m")
    fleet.clock.at(9, lambda: setattr(engine, "fails_to_start", True))
    fleet.clock.at(14, lambda: setattr(engine, "fails_to_start", False))
    fleet.run()
    assert trip.waits == pytest.approx((1, 2 * LOAD_S, 0))
    assert not trip.error


def test_the_third_failed_start_in_a_row_fails_the_requests():
    engine = Managed(LOAD_S, settings={"idle_stop_s": 1})
    fleet = FleetModel([ENGINE], managed={"e0": engine})
    ask(fleet, 0, "m")
    trip = ask(fleet, 10, "m")
    fleet.clock.at(9, lambda: setattr(engine, "fails_to_start", True))
    fleet.run()
    assert trip.error_after_s == pytest.approx(3 * LOAD_S + 2 * engine.pause_s)


def test_a_request_that_times_out_hears_that_its_engine_was_not_ready():
    fleet = group(load_s=100, queue_timeout_s=10)
    trip = ask(fleet, 0, "a")
    fleet.run()
    assert "its engine was still not ready" in trip.error.message


def test_an_engine_that_drops_every_connection_gets_a_request_three_times():
    fleet = group(engine=ENGINE | {"fault": "reset"})
    trip = ask(fleet, 0, "a")
    fleet.run()
    assert isinstance(trip.error, Unreachable)
    assert len(trip.backends) == 3


def test_an_engine_that_stops_answering_its_probes_is_started_again():
    fleet = group()
    ask(fleet, 0, "a")
    fleet.change(5, "e0", {"fault": "frozen"})
    fleet.change(10, "e0", {"fault": "none"})
    trip = ask(fleet, 10, "a")
    assert order(fleet.run()) == ["e0", "e0"]
    assert not trip.error


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_operator_does_one_engine_lives_at_a_time_and_every_request_is_served(seed):
    rng = random.Random(seed)
    fleet = group("abc", load_s=rng.uniform(0.1, 5), stop_s=rng.uniform(0, 2), settings=ON_GPU | {"idle_stop_s": 3})
    router = fleet.router
    for model in "abc":
        offer(fleet, rng.uniform(0.05, 0.7), 100, seed=rng.random(), model=model)
    for _ in range(20):
        event = rng.choice([router.start_asked, router.stop_asked, router.engine_replaced])
        at(fleet, rng.uniform(0, 100), event, f"e{rng.randrange(3)}")
    runs = fleet.run().control.runs
    assert all(earlier.gone_at <= later.started_at for earlier, later in pairwise(runs))
    for trip in fleet.trips:
        first_token_at, ended_at = trip.at + trip.ttft_s, trip.at + trip.e2e_s
        [run] = [run for run in runs if run.backend == trip.backend and run.started_at < first_token_at < run.gone_at]
        assert ended_at <= run.stop_ordered_at + 1e-9
