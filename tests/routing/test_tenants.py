"""Turns between keys, a key's own concurrency, and the queue's room, on a clock that the test sets."""

import random

import pytest

from gateway.config.schema import Config
from gateway.errors import BackendError, Unreachable
from gateway.routing.decisions import Declined, Placed, Queued
from gateway.routing.job import Tenant
from gateway.wire.chunks import Usage
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from tests.routing.support import Desk, chat, config

ONE_AT_A_TIME = {"max_concurrency": 1}
A, B = Tenant("a"), Tenant("b")
LIMITED = Tenant("limited", max_concurrency=2)
AS_EXPECTED = Usage(prompt_tokens=10, completion_tokens=40)


def serve(desk, callers, count, usage=lambda caller: AS_EXPECTED):
    """Finishes so many requests, one after another. Returns the names of their keys."""
    names = ""
    for _ in range(count):
        running = next(caller for caller in callers if isinstance(caller.decision, Placed))
        callers.remove(running)
        used = usage(running)
        desk.now += used.completion_tokens * 0.0105  # That is the prior speed, so the rates hardly change.
        running.finish(used)
        names += running.job.tenant.name
    return names


def two_models(routing=None, shared_backend=False):
    backends = {name: {"kind": "vllm", "url": name} | ONE_AT_A_TIME for name in "xy"}
    on = {"m": "x", "other": "x" if shared_backend else "y"}
    models = {name: {"variants": {"base": {"checkpoint": "m", "backends": [on[name]]}}} for name in on}
    models["m"]["aliases"] = ["team"]
    return Desk(Config.model_validate({"routing": routing or {}, "backends": backends, "models": models}))


def with_keys(*tenants):
    settings = config(a={}).model_dump(exclude_unset=True)
    keys = [{"name": one.name, "key": f"sk-{one.name}", "max_concurrency": one.max_concurrency} for one in tenants]
    return Config.model_validate(settings | {"server": {"api_keys": keys}})


def test_a_second_key_is_served_next_and_then_they_take_turns():
    desk = Desk(config(a=ONE_AT_A_TIME))
    callers = [desk.submit(tenant=tenant) for tenant in [A] * 20 + [B] * 10]
    served = serve(desk, callers, 13)
    assert served.startswith("ab")
    assert served.count("b") in (6, 7)


def test_a_key_saves_nothing_up_while_it_is_idle_and_owes_nothing_for_what_it_used_alone():
    desk = Desk(config(a=ONE_AT_A_TIME))
    callers = [desk.submit(tenant=tenant) for tenant in [B] + [A] * 80]
    serve(desk, callers, 50)
    callers += [desk.submit(tenant=B) for _ in range(20)]
    assert serve(desk, callers, 20).count("b") in (9, 10, 11)


def test_a_key_pays_for_what_it_used_and_not_for_what_was_expected():
    desk = Desk(config(a=ONE_AT_A_TIME))
    callers = [desk.submit(chat(tokens=400), tenant=tenant) for tenant in [A, B] * 60]
    tokens = {A: 400, B: 40}
    served = serve(desk, callers, 55, lambda one: Usage(prompt_tokens=10, completion_tokens=tokens[one.job.tenant]))
    assert served.count("a") in (5, 6)


@pytest.mark.parametrize("usage", [Usage(prompt_tokens=10**9, completion_tokens=10**9), None])
def test_an_attempt_is_charged_no_more_than_it_lasted(usage):
    desk = Desk(config(a={}))
    caller = desk.submit(tenant=A)
    desk.now = 2
    caller.finish(usage)
    assert desk.router.tenant_loads()["a"].engine_s == 2


def test_a_client_that_leaves_pays_for_its_part_of_the_engine():
    desk = Desk(config(a={}))
    leaving, _ = desk.submit(tenant=A), desk.submit(tenant=B)
    desk.now = 2
    desk.router.closed(leaving.job)
    assert desk.router.tenant_loads()["a"].engine_s == 1


def test_what_a_key_uses_on_one_backend_costs_it_nothing_on_another():
    desk = two_models()
    elsewhere = [desk.submit(chat(model="other"), tenant=A) for _ in range(60)]
    here = [desk.submit(tenant=tenant) for tenant in [A, B] * 10]
    served = ""
    for _ in range(10):
        serve(desk, elsewhere, 5)
        served += serve(desk, here, 1)
    assert served.count("a") in (4, 5, 6)


def test_a_priority_comes_before_a_share():
    desk = Desk(config(a=ONE_AT_A_TIME))
    callers = [desk.submit(tenant=A), desk.submit(tenant=Tenant("b", share=100))]
    callers += [desk.submit(tenant=A, priority="high") for _ in range(2)]
    assert serve(desk, callers, 4) == "aaab"


def test_a_busy_model_elsewhere_does_not_put_an_alias_behind():
    desk = two_models()
    here = [desk.submit() for _ in range(5)]
    serve(desk, [desk.submit(chat(model="other")) for _ in range(50)], 49)
    urgent = desk.submit(chat(model="team"), priority="high")
    serve(desk, here, 1)
    assert isinstance(urgent.decision, Placed)


def test_a_deadline_is_judged_by_the_keys_own_turn_and_not_by_anothers_backlog():
    desk = Desk(config(a=ONE_AT_A_TIME))
    for _ in range(200):
        desk.submit(chat(tokens=3), tenant=A)
    assert isinstance(desk.submit(tenant=B, deadline=3).decision, Queued)
    assert desk.submit(tenant=A, deadline=3).decision.error.code == "deadline_exceeded"


@pytest.mark.parametrize(
    ("backlog", "newcomer"),
    [
        ({"tenant": A}, {"tenant": B}),
        ({"tenant": A, "priority": "high"}, {"tenant": B}),
        ({}, {"body": chat(model="other")}),
    ],
    ids=["a key", "a key of a higher priority", "a model"],
)
def test_one_backlog_gives_up_half_of_the_queues_room_to_another(backlog, newcomer):
    desk = two_models({"max_queue": 10}, shared_backend=True)
    first = [desk.submit(**backlog) for _ in range(11)]
    second = [desk.submit(**newcomer) for _ in range(10)]
    assert [type(caller.decision) for caller in first] == [Placed] + [Queued] * 5 + [Declined] * 5
    assert [type(caller.decision) for caller in second] == [Queued] * 5 + [Declined] * 5
    assert first[-1].decision.error.code == "queue_full"
    assert first[-1].decision.error.retry_after_s > first[6].decision.error.retry_after_s


def test_a_full_queue_does_not_hold_up_a_model_with_a_free_backend():
    desk = two_models({"max_queue": 10})
    for _ in range(20):
        desk.submit()
    assert desk.submit(chat(model="other")).backend == "y"


def test_a_flood_that_fills_the_queue_does_not_spill_into_an_engine_that_another_key_uses():
    desk = Desk(config({"max_queue": 2}, a={}))
    desk.router.probed(desk.backend("a"), Probe({"m": ServedModel()}, load=Load(0, 0, cache_tokens=10**6)))
    desk.submit(tenant=B).finish()
    flood = [desk.submit(chat(f"{n} " * 20_000), tenant=A) for n in range(5)]
    assert [type(caller.decision) for caller in flood] == [Placed, Queued, Queued, Declined, Declined]


def test_past_its_concurrency_a_key_waits_and_holds_up_nobody():
    desk = Desk(config(a={}))
    first, _, third, fourth = (desk.submit(tenant=LIMITED) for _ in range(4))
    assert isinstance(desk.submit(tenant=A, deadline=1).decision, Placed)
    load = desk.router.tenant_loads()["limited"]
    assert (load.running, load.waiting_for_limit, load.waiting_for_fleet) == (2, 2, 0)
    first.finish()
    assert (type(third.decision), type(fourth.decision)) == (Placed, Queued)


def test_a_keys_own_priorities_hold_behind_its_limit():
    desk = Desk(config(a={}))
    first, _, low, high = (desk.submit(tenant=LIMITED, priority=one) for one in ("normal", "normal", "low", "high"))
    first.finish()
    assert (type(low.decision), type(high.decision)) == (Queued, Placed)


def test_a_wait_for_the_keys_limit_is_told_from_a_wait_for_the_fleet():
    desk = Desk(config(a=ONE_AT_A_TIME))
    first, second, third = (desk.submit(tenant=LIMITED) for _ in range(3))
    desk.now = 3
    assert desk.router.key_wait_s(third.job) == 3
    desk.now = 4
    first.finish()
    desk.now = 9
    assert isinstance(third.decision, Queued)
    assert (desk.router.key_wait_s(second.job), desk.router.key_wait_s(third.job)) == (0, 4)


def test_a_time_out_behind_the_keys_limit_names_that_limit():
    desk = Desk(config(a={}))
    *_, held = (desk.submit(tenant=LIMITED) for _ in range(3))
    desk.router.queue_time_ran_out(held.job)
    assert "`max_concurrency` of 2" in held.decision.error.message


def test_a_request_that_nothing_could_serve_does_not_wait_for_its_keys_limit():
    desk = Desk(config(a={}))
    desk.submit(tenant=LIMITED), desk.submit(tenant=LIMITED)
    desk.router.drained(desk.backend("a"), True)
    assert desk.submit(tenant=LIMITED).decision.error.code == "no_target"


@pytest.mark.parametrize(("limit", "running"), [(2, 2), (3, 3), (None, 100)])
def test_a_reload_keeps_what_a_key_holds_and_applies_its_new_limit(limit, running):
    desk = Desk(with_keys(LIMITED))
    for _ in range(100):
        desk.submit(tenant=LIMITED)
    desk.reload(with_keys(Tenant("limited", max_concurrency=limit)))
    desk.wait()
    assert desk.router.tenant_loads()["limited"].running == running


def test_a_reload_keeps_the_turns():
    desk = Desk(config(a=ONE_AT_A_TIME))
    callers = [desk.submit(chat(tokens=400), tenant=A), desk.submit(tenant=A)]
    callers += [desk.submit(tenant=B) for _ in range(5)]
    served = serve(desk, callers, 1, lambda _: Usage(prompt_tokens=10, completion_tokens=400))
    desk.reload(config(a=ONE_AT_A_TIME))
    assert served + serve(desk, callers, 6) == "abbbbba"


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_limits_hold_no_place_lies_idle_and_all_is_given_back(seed):
    rng = random.Random(seed)
    settings = config({"max_queue": 8, "policy": "least-busy"}, a={"max_concurrency": 2}, b=ONE_AT_A_TIME)
    desk = Desk(settings)
    callers = []
    for _ in range(150):
        placed = [caller for caller in callers if isinstance(caller.decision, Placed)]
        match rng.choice(["submit"] * 5 + ["finish"] * 3 + ["fail", "leave", "expire", "reload"]):
            case "submit":
                tenant = rng.choice([A, Tenant("b", share=3), LIMITED])
                callers.append(desk.submit(tenant=tenant, priority=rng.choice(["high", "normal", "low"])))
            case "finish" if placed:
                rng.choice(placed).finish(AS_EXPECTED)
            case "fail" if placed:
                rng.choice(placed).fail(rng.choice([BackendError("garbled"), Unreachable("reset")]))
            case "leave" if callers:
                desk.router.closed(rng.choice(callers).job)
            case "expire" if callers:
                desk.router.queue_time_ran_out(rng.choice(callers).job)
            case "reload":
                desk.reload(settings)
        for backend in desk.router.catalog.backends.values():
            desk.pass_probe(backend)
        desk.wait(0.1)
        for caller in callers:
            if isinstance(caller.decision, Declined):
                desk.router.closed(caller.job)
        callers = [caller for caller in callers if caller.job in desk.router.open_jobs]

        loads = desk.router.tenant_loads()
        assert sum(load.running for load in loads.values()) == desk.router.attempts_by_target().total()
        assert desk.router.queued_by_model().total() <= 8
        if limited := loads.get("limited"):
            admitted = limited.running + limited.waiting_for_fleet
            assert admitted == 2 if limited.waiting_for_limit else admitted <= 2
        if any(load.waiting_for_fleet for load in loads.values()):
            assert desk.router.attempts_by_target()

    for caller in callers:
        desk.router.closed(caller.job)
    for load in desk.router.tenant_loads().values():
        assert (load.running, load.waiting_for_limit, load.waiting_for_fleet) == (0, 0, 0)
