"""A replica that is quick because it is broken, and how it is told from a client's own mistake."""

import pytest

from gateway.errors import ClientError, EmptyReply, EngineError
from gateway.routing.decisions import Declined, Placed
from gateway.stored.status import Health
from testbed.fleet_model import FleetModel
from tests.routing.support import GPU, Desk, chat, config, offer

TOOLS = [{"type": "function", "function": {"name": "ls"}}]


def desk_of(names):
    """Its backends get requests in turn, and one proven failure takes a target out."""
    return Desk(config({"policy": "round-robin"}, **{name: {"health": {"failures": 1}} for name in names}))


def health_of(desk):
    return {name: backend.health(desk.now) for name, backend in desk.router.catalog.backends.items()}


@pytest.mark.parametrize(
    ("fault", "stream", "policy"),
    [("http400", True, "predicted"), ("http500", False, "predicted"), ("http400", False, "least-busy")],
)
def test_it_gains_no_traffic_loses_no_request_and_is_put_back_once_repaired(fault, stream, policy):
    fleet = FleetModel([GPU | {"fault": fault}, GPU, GPU], policy=policy)
    fleet.change(30, "e0", {"fault": "none"})
    offer(fleet, rate=4, seconds=30, stream=stream)
    offer(fleet, rate=4, seconds=15, start=100, stream=stream).run()
    while_broken = fleet.between(0, 30)
    assert not any(trip.error for trip in fleet.trips)
    assert 0 < sum("e0" in trip.backends for trip in while_broken) < 0.15 * len(while_broken)  # Its turn is a third.
    assert fleet.share("e0", 100) > 0.15


@pytest.mark.parametrize(("error", "asked"), [(ClientError("wrong"), 2), (EngineError("crashed"), 3)])
def test_a_request_that_is_wrong_everywhere_visits_few_targets_and_blames_none(error, asked):
    desk = desk_of("abcde")
    for _ in range(10):
        caller = desk.submit()
        decisions = [caller.fail(error) for _ in range(asked)]
        desk.router.closed(caller.job)
        assert [type(decision) for decision in decisions] == [Placed] * (asked - 1) + [Declined]
        assert decisions[-1].error is error
    assert set(health_of(desk).values()) == {Health.UP}


def test_the_second_empty_reply_goes_to_the_client_and_teaches_no_speed():
    desk = desk_of("abc")
    caller = desk.submit()
    with pytest.raises(EmptyReply) as raised:
        desk.router.empty_reply_came(caller.job)
    caller.fail(raised.value)
    desk.router.empty_reply_came(caller.job)
    desk.router.succeeded(caller.job, None, is_empty=True)
    assert set(health_of(desk).values()) == {Health.UP}
    assert not any(target.state.speed.observations for target in desk.router.catalog.targets)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No chat template.", "The last error was a 400: No chat template."),
        ("Cannot render 'my plan for the merger'.", "The last error was a 400."),
    ],
)
def test_the_status_gives_the_engine_s_message_unless_it_quotes_the_prompt(message, shown):
    desk = desk_of("ab")
    caller = desk.submit(chat("Check my plan for the merger, please."))
    caller.fail(ClientError(message))
    caller.finish()
    assert health_of(desk) == {"a": Health.FAILING, "b": Health.UP}
    assert desk.backend("a").failure == f"Requests keep failing on it. {shown}"


def test_a_replica_without_a_tool_parser_loses_only_the_requests_with_tools():
    desk = desk_of("ab")
    caller = desk.submit(chat(tools=TOOLS))
    caller.fail(ClientError("No tool parser."))
    caller.finish()
    assert {desk.submit(chat(tools=TOOLS)).backend for _ in range(4)} == {"b"}
    assert {desk.submit(chat()).backend for _ in range(4)} == {"a", "b"}


def test_two_broken_replicas_of_three_are_not_taken_for_a_client_s_mistake_for_long():
    broken = GPU | {"fault": "http400"}
    fleet = offer(FleetModel([broken, broken, GPU]), rate=4, seconds=15).run()
    assert sum(bool(trip.error) for trip in fleet.trips) <= 1
