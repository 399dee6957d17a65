"""Following conversations, keeping them with their caches, and whole fleets of them on the fake clock."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulate import simulate
from gateway.routing.prediction.prefix import PrefixIndex, prefixes_of
from gateway.routing.prediction.rendezvous import rendezvous_score
from gateway.wire.chunks import PromptDetails, Usage
from gateway.wire.request import parse_request
from testbed.fleet_model import FleetModel
from testbed.traffic.generated import generated_rows
from testbed.traffic.scenarios import TRACE_SCENARIOS
from tests.routing.support import GPU, Desk, chat, config, offer

SLOW = GPU | {"step": 0.072}


def turn(name, replies):
    """A conversation after so many replies. Each turn adds 400 characters to an opening of 4,000."""
    messages = [{"role": "user", "content": f"{name:>8}" * 500}]
    for number in range(replies):
        messages += [{"role": "assistant", "content": "a" * 199}, {"role": "user", "content": f"{number:199}"}]
    return chat(messages=messages)


def take_turn(desk, name, replies):
    """Returns where it went, and what was expected of its conversation."""
    desk.now += 3
    caller = desk.submit(turn(name, replies))
    desk.now += 0.5
    prompt_tokens = 1010 + 100 * replies
    caller.finish(Usage(prompt_tokens, 40, PromptDetails(cached_tokens=prompt_tokens - 100)))
    return caller.backend, caller.decision.ticket.demand.conversation


@given(st.lists(st.tuples(st.sampled_from(["system", "user", "assistant", "tool"]), st.text(max_size=9)), min_size=1))
def test_each_turn_ends_where_the_prompt_of_that_turn_ended(pairs):
    messages = [{"role": role, "content": content} for role, content in pairs]
    request = parse_request("chat/completions", chat(messages=messages), 0)
    earlier = [messages[:n] for n, message in enumerate(messages) if n and message["role"] == "assistant"]
    earlier_texts = [parse_request("chat/completions", chat(messages=one), 0).text for one in earlier]
    assert [request.text[:end] for end in request.turn_ends] == earlier_texts


def test_the_last_turn_is_matched_to_the_character():
    index = PrefixIndex()
    index.add(prefixes_of("a" * 100_000), 1)
    assert index.match(prefixes_of("a" * 100_000 + "b" * 99, last_turn_end=100_000)).chars == 100_000


def test_a_conversation_is_followed_and_its_pace_is_learned():
    desk = Desk(config(a={}))
    turns = [take_turn(desk, "one", replies)[1] for replies in range(1, 9)]
    other = take_turn(desk, "two", 8)[1]
    assert len({conversation.id for conversation in turns}) == 1
    assert len({conversation.opening_digest for conversation in turns}) == 1
    assert other.id != turns[0].id
    assert other.opening_digest != turns[0].opening_digest
    assert other.pause_s == pytest.approx(3)
    assert other.tokens_per_turn == pytest.approx(100, rel=0.02)


def test_one_turn_after_a_night_s_pause_or_with_a_huge_file_barely_moves_the_usual_pace():
    desk = Desk(config(a={}))
    for replies in range(1, 101):
        take_turn(desk, "one", replies)
    desk.now += 12 * 3600
    huge = turn("one", 101)
    huge["messages"][-1]["content"] = "word " * 200_000
    desk.submit(huge).finish()
    usual = take_turn(desk, "two", 1)[1]
    assert usual.pause_s < 4
    assert usual.tokens_per_turn < 120


def test_a_first_pause_of_nothing_does_not_keep_later_ones_from_being_learned():
    desk = Desk(config(a={}))
    for replies in (1, 2):
        desk.submit(turn("one", replies)).finish()
    usual = [take_turn(desk, "one", replies)[1] for replies in range(3, 40)][-1]
    assert usual.pause_s == pytest.approx(3, rel=0.15)


def test_requests_that_look_like_conversations_but_never_go_on_stop_counting_as_such():
    desk = Desk(config(a={}))
    expectations = [take_turn(desk, number, replies=2)[1] for number in range(80)]
    assert expectations[0].turns_to_come == pytest.approx(30)
    assert expectations[-1] is None


@pytest.mark.parametrize(("step", "has_replicas"), [(1, False), (2, True)])
def test_turns_that_this_gateway_missed_show_that_there_are_replicas(step, has_replicas):
    desk = Desk(config(a={}))
    expectations = [take_turn(desk, "one", replies)[1] for replies in range(1, 40 * step, step)]
    assert expectations[0].has_replicas is None
    assert expectations[-1].has_replicas is has_replicas


def test_a_conversation_lives_on_a_backend_until_it_has_been_silent_for_a_while():
    desk = Desk(config(a={}))
    for replies in range(1, 5):
        take_turn(desk, "one", replies)
    _, other = take_turn(desk, "two", 1)
    backend = desk.backend("a").state
    assert backend.residency(desk.now, other).conversations == 1
    assert backend.residency(desk.now + 2.5 * 3, other).conversations == 0


def test_a_conversation_with_a_cache_to_lose_stays_once_each_target_has_been_tried():
    desk = Desk(config(a={}, b={}))
    backends = [take_turn(desk, "one", replies)[0] for replies in range(60)]
    assert len(set(backends[5:])) == 1


@pytest.mark.parametrize("engines", [[GPU, SLOW], [SLOW, GPU]], ids=["fast first", "slow first"])
def test_a_shared_system_prompt_does_not_tie_traffic_to_a_slow_engine(engines):
    fleet = FleetModel([engine | {"cache_tokens": 100_000} for engine in engines])
    offer(fleet, rate=0.2, seconds=500, prefixes=["rule " * 2000]).run()
    assert fleet.share(f"e{engines.index(GPU)}") > 0.9


def test_rendezvous_shares_conversations_by_weight_and_moves_few_when_a_target_goes():
    def winners(**weights):
        return [min(weights, key=lambda name: rendezvous_score(key, name, weights[name])) for key in range(4000)]

    before = winners(a=1, b=1, c=2)
    assert Counter(before) == pytest.approx({"a": 1000, "b": 1000, "c": 2000}, rel=0.08)
    assert all(now == then for now, then in zip(winners(a=1, c=2), before, strict=True) if then != "b")


def generated(name, seed):
    scenario = TRACE_SCENARIOS[name]
    return scenario, scenario.users(generated_rows(scenario.trace, seed), seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 6))
@pytest.mark.parametrize("name", ["agents", "agents-unequal", "agents-busy"])
def test_agent_sessions_keep_their_caches_on_every_seed(name, seed):
    ours = simulate("paceline", *generated(name, seed))
    scorers = simulate("scorer", *generated(name, seed))
    assert ours.hit_rate > scorers.hit_rate - 0.01
    assert ours.mean_s < 1.1 * scorers.mean_s
    assert ours.timed_out < 0.005 * ours.requests  # On a busy fleet, the longest replies come close to the time-out.


def test_short_requests_pass_long_ones_under_overload():
    ours = simulate("paceline", *generated("overload", 1))
    assert ours.mean_s < 0.7 * simulate("scorer", *generated("overload", 1)).mean_s


def test_replicas_that_share_nothing_keep_a_conversation_on_one_engine():
    scenario, users = generated("agents", 1)
    playback = FleetModel(scenario.engine_options(), replicas=2).play(users[::2])
    assert playback.score().hit_rate > 0.9
