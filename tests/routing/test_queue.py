"""The order of the queue, its limits, and what a reload does to it."""

from dataclasses import replace
from math import inf

import pytest

from gateway.errors import BackendError, Overloaded
from gateway.routing.decisions import Declined, Placed, Queued
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from tests.routing.support import Desk, chat, config

ONE_AT_A_TIME = {"max_concurrency": 1}
PRIORITIES = {"h": "high", "n": "normal", "l": "low"}


def order_of_service(running, waiting):
    """Lets each request finish in turn. Returns the indexes of the waiting ones."""
    order = []
    while len(order) < len(waiting):
        running.finish()
        [index] = [n for n, caller in enumerate(waiting) if isinstance(caller.decision, Placed) and n not in order]
        order.append(index)
        running = waiting[index]
    return order


# A turn comes 1, 5 or 25 after the last turn of the same or a higher priority. Equal turns keep their order of arrival.
@pytest.mark.parametrize(
    ("arrivals", "served"),
    [
        ("lnh", "hnl"),  # Their turns are 25, 5 and 1.
        ("nnh", "hnn"),  # 5, 10 and 1.
        ("nhhhhhh", "hhhhnhh"),  # 5, and 1 to 6.
        ("lnnnnnn", "nnnnlnn"),  # 25, and 5 to 30.
        ("nnnnnnl", "nnnnnnl"),  # 5 to 30, and 55.
    ],
)
def test_higher_priorities_pass_lower_ones_but_cannot_starve_them(arrivals, served):
    desk = Desk(config(a=ONE_AT_A_TIME))
    running = desk.submit()
    waiting = [desk.submit(priority=PRIORITIES[letter]) for letter in arrivals]
    assert "".join(arrivals[index] for index in order_of_service(running, waiting)) == served


def test_a_request_that_is_failing_over_goes_first():
    desk = Desk(config({"policy": "round-robin"}, a=ONE_AT_A_TIME, b=ONE_AT_A_TIME))
    failing = desk.submit()
    running = desk.submit()
    waiting = desk.submit(chat(model="m"), priority="high")
    desk.router.drained(desk.backend("a"), True)
    assert isinstance(failing.fail(BackendError("garbled")), Queued)
    assert order_of_service(running, [waiting, failing]) == [1, 0]


@pytest.mark.parametrize(("deadline", "until", "code"), [(1000, 110, "queue_timeout"), (50, 50, "deadline_exceeded")])
def test_a_wait_ends_at_the_timeout_or_the_deadline_whichever_is_first(deadline, until, code):
    desk = Desk(config({"queue_timeout_s": 100}, a=ONE_AT_A_TIME))
    desk.now = 10
    desk.submit()
    caller = desk.submit(deadline=deadline)
    assert caller.decision.until == until
    desk.router.queue_time_ran_out(caller.job)
    assert caller.decision.error.code == code
    assert not desk.router.queued_by_model()


def test_a_timeout_that_comes_just_after_a_place_changes_nothing():
    desk = Desk(config(a=ONE_AT_A_TIME))
    running = desk.submit()
    waiting = desk.submit()
    running.finish()
    desk.router.queue_time_ran_out(waiting.job)
    assert isinstance(waiting.decision, Placed)


def test_a_place_that_is_never_used_goes_to_the_next_in_line():
    desk = Desk(config(a=ONE_AT_A_TIME))
    running, first, second = (desk.submit() for _ in range(3))
    running.finish()
    desk.router.closed(first.job)
    assert isinstance(second.decision, Placed)


@pytest.mark.parametrize(
    ("reloaded", "expected"),
    [
        (config(a=ONE_AT_A_TIME), Queued),
        (config(a={"max_concurrency": 2}), Placed),
        (config(a=ONE_AT_A_TIME, b={}), Placed),
        (config(a={"enabled": False}), Declined),
        (config(a={"role": "manual"}), Declined),
    ],
    ids=["unchanged", "a higher limit", "another backend", "disabled", "manual"],
)
def test_a_reload_weighs_every_waiting_request_again(reloaded, expected):
    desk = Desk(config(a=ONE_AT_A_TIME))
    desk.submit()
    waiting = desk.submit()
    desk.reload(reloaded)
    assert isinstance(waiting.decision, expected)


def test_a_failure_and_a_pause_count_although_a_reload_came_during_the_attempt():
    desk = Desk(config(a={}))
    caller = desk.submit()
    desk.reload(config(a={}))
    assert isinstance(caller.fail(Overloaded("busy", retry_after_s=30)), Declined)
    assert desk.submit().decision.error.retry_after_s == 30


class Refuser:
    """An engine that objects to every request but those that ask for it, and counts how often it is asked."""

    streams_only = False

    def __init__(self):
        self.asked = 0

    def objection(self, request):
        self.asked += 1
        return None if request.text == "welcome" else "does not take this"


def long_queue_beside_a_free_backend():
    desk = Desk(config(full=ONE_AT_A_TIME, free=ONE_AT_A_TIME), traits={"free": Refuser()})
    for _ in range(1001):
        desk.submit()
    return desk


def test_one_event_weighs_only_a_bounded_part_of_a_long_queue():
    desk = long_queue_beside_a_free_backend()
    refuser = desk.backend("free").spec.traits
    refuser.asked = 0
    desk.pass_probe(desk.backend("free"))
    assert 0 < refuser.asked <= 100


def test_a_request_at_the_end_of_a_long_queue_gets_the_backend_that_it_waits_for_at_once():
    desk = long_queue_beside_a_free_backend()
    running, waiting = (desk.submit(chat("welcome", model="m@free")) for _ in range(2))
    running.finish()
    assert isinstance(waiting.decision, Placed)


def test_every_request_in_a_long_queue_is_weighed_again_before_long():
    desk = long_queue_beside_a_free_backend()
    [free] = desk.backend("free").targets
    free.state.paused(desk.now, retry_after_s=1)
    waiting = desk.submit(chat("welcome"))
    for _ in range(32):
        desk.wait(1)
        desk.pass_probe(desk.backend("free"))
    assert waiting.backend == "free"


# At the prior speed, a reply of 1,000 tokens needs about 10.5 s more than one of 10, so it yields for some 210 s.
@pytest.mark.parametrize(
    ("later_s", "routing", "deadline", "served"),
    [
        (200, {"queue_timeout_s": 6000}, inf, [1, 0]),
        (220, {"queue_timeout_s": 6000}, inf, [0, 1]),
        (101, {"queue_timeout_s": 400}, inf, [0, 1]),
        (11, {}, 40, [0, 1]),
    ],
    ids=["passed", "aged", "a quarter of the time-out at most", "a quarter of its deadline at most"],
)
def test_a_short_request_passes_a_long_one_until_that_has_aged(later_s, routing, deadline, served):
    desk = Desk(config(routing, a=ONE_AT_A_TIME))
    running = desk.submit()
    long = desk.submit(chat(tokens=1000, ignore_eos=True), deadline=deadline)
    desk.now = later_s
    short = desk.submit(chat(tokens=10, ignore_eos=True))
    assert order_of_service(running, [long, short]) == served


def test_a_distant_deadline_buys_no_place():
    desk = Desk(config(a=ONE_AT_A_TIME))
    running = desk.submit()
    short = desk.submit(chat(tokens=10, ignore_eos=True))
    long = desk.submit(chat(tokens=1000, ignore_eos=True), deadline=3600)
    assert order_of_service(running, [short, long]) == [0, 1]


def test_a_full_queue_does_not_drop_a_long_request_for_a_short_one():
    desk = Desk(config({"max_queue": 1}, a=ONE_AT_A_TIME))
    desk.submit()
    long = desk.submit(chat(tokens=1000, ignore_eos=True))
    short = desk.submit(chat(tokens=10, ignore_eos=True))
    assert isinstance(long.decision, Queued)
    assert short.decision.error.code == "queue_full"


def test_a_short_request_does_not_pass_a_higher_priority():
    desk = Desk(config(a=ONE_AT_A_TIME))
    running = desk.submit()
    long = desk.submit(chat(tokens=1000, ignore_eos=True), priority="high")
    short = desk.submit(chat(tokens=10, ignore_eos=True))
    assert order_of_service(running, [long, short]) == [0, 1]


ONE_BATCH = Load(running=0, waiting=0, cache_tokens=10**6)
LONG_PROMPT = "word " * 20_000


def desk_with_engine(load, routing=None, **other_backends):
    desk = Desk(config(routing, a={}, **other_backends))
    desk.router.probed(desk.backend("a"), Probe({"m": ServedModel()}, load=load))
    return desk


@pytest.mark.parametrize(
    ("load", "routing", "stream", "expected"),
    [
        (ONE_BATCH, {}, True, Queued),
        (ONE_BATCH, {}, False, Placed),
        (ONE_BATCH, {"max_queue": 0}, True, Placed),
        (replace(ONE_BATCH, ranks=2), {}, True, Placed),
        (None, {}, True, Placed),
    ],
    ids=["held", "its end cannot be seen", "no room to wait", "several ranks", "an unknown engine"],
)
def test_a_request_waits_in_the_gateway_while_the_engine_prefills_a_long_prompt(load, routing, stream, expected):
    desk = desk_with_engine(load, routing)
    desk.submit(chat(LONG_PROMPT, stream=stream))
    assert isinstance(desk.submit().decision, expected)


@pytest.mark.parametrize(("later_s", "routing"), [(60, {}), (0, {"max_queue": 1})], ids=["lapsed", "the queue is full"])
def test_a_newcomer_does_not_pass_those_whom_saturation_held(later_s, routing):
    desk = desk_with_engine(ONE_BATCH, routing)
    desk.submit(chat(LONG_PROMPT))
    held = desk.submit(chat("other " + LONG_PROMPT), priority="high")
    desk.now = later_s
    newcomer = desk.submit(priority="low")
    assert isinstance(held.decision, Placed)
    assert isinstance(newcomer.decision, Queued)


def test_an_overflow_backend_is_used_once_requests_wait_for_a_saturated_primary():
    desk = desk_with_engine(ONE_BATCH, b={"role": "overflow"})
    _, second, third = (desk.submit(chat(f"{n} {LONG_PROMPT}")) for n in range(3))
    assert isinstance(second.decision, Queued)
    assert third.backend == "b"


@pytest.mark.parametrize(("streams", "later_s", "expected"), [(8, 0, Queued), (8, 60, Placed), (1, 0, Placed)])
def test_a_batch_of_long_prompts_saturates_an_engine_only_while_such_prompts_keep_coming(streams, later_s, expected):
    desk = desk_with_engine(ONE_BATCH)
    for number in range(streams):
        desk.router.output_seen(desk.submit(chat(f"{number} " * 20_000, tokens=5 * streams)).job, chunks=1)
    desk.now = later_s
    assert isinstance(desk.submit().decision, expected)


def test_the_long_prompts_first_output_lets_the_next_request_go():
    desk = desk_with_engine(ONE_BATCH)
    long = desk.submit(chat(LONG_PROMPT))
    waiting = desk.submit()
    desk.router.output_seen(long.job, chunks=1)
    assert isinstance(waiting.decision, Placed)


@pytest.mark.parametrize(
    ("prompt", "cache_usage", "source"),
    [("hi", 0.3, "learned"), ("hi", 0.95, None), (LONG_PROMPT, 0.3, None)],
    ids=["for a slot", "for memory", "behind a prefill"],
)
def test_only_a_wait_for_a_slot_teaches_a_limit(prompt, cache_usage, source):
    desk = Desk(config(a={}))
    desk.submit(chat(prompt))
    desk.now = 0.5
    for _ in range(3):
        desk.router.probed(desk.backend("a"), Probe({"m": ServedModel()}, load=Load(8, 4, cache_usage)))
    assert desk.backend("a").state.capacity.source == source
