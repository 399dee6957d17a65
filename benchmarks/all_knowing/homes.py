"""Plans, before a run, on which engine each conversation will live.

The run is cut into periods. In each, an engine and its residents are treated as a closed queueing system, which gives
their latency. Conversations are then moved and swapped for as long as that lowers the sum.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, sub
from typing import NamedTuple

from testbed.batching.paged import decode_step_seconds, prefill_seconds
from testbed.engine import EngineOptions
from testbed.traffic.scoring import DURATION_S
from testbed.traffic.users import ScriptedUser, UserTurn

_PERIOD_S = 4.0
_PERIODS = math.ceil(DURATION_S / _PERIOD_S)
_MISSES_PER_OVERFLOW = 2.0  # Contexts that exceed the usable memory by a tenth make a fifth of the turns miss.
_MAX_PASSES = 4
_ROUNDING_ERROR = 1e-9

Homes = dict[UserTurn, str]


class _Usage(NamedTuple):
    """What conversations ask of one engine in one period. Each field adds up over them."""

    users: float = 0  # The count is an average over the period.
    think_s: float = 0
    reply_tokens: float = 0
    prefill_s: float = 0
    decode_s: float = 0  # The conversations add this much time to the steps.
    miss_s: float = 0  # Prefill would take this much longer if every turn missed the cache.
    context_tokens: float = 0  # The count leaves out the preamble, and is an average over the period.

    def plus(self, other: "_Usage") -> "_Usage":
        return _Usage._make(map(add, self, other))

    def minus(self, other: "_Usage") -> "_Usage":
        return _Usage._make(map(sub, self, other))


@dataclass(eq=False)
class _Conversation:
    starts_at: float
    turns: list[UserTurn] = field(default_factory=list)
    usage: dict[str, dict[int, _Usage]] = field(default_factory=dict)  # The keys are the engine and then the period.


def plan_homes(
    users: Sequence[ScriptedUser], engines: Mapping[str, EngineOptions], token_s: float, usable_memory: float
) -> Homes:
    """`token_s` is a guess at the time for a token, and `usable_memory` the share of a pool that contexts may fill."""
    preamble = statistics.median_low(user.turns[0].prompt[0].tokens for user in users)
    conversations = [one for user in users for one in _conversations(user, token_s)]
    for conversation in conversations:
        for name, engine in engines.items():
            conversation.usage[name] = _usage_by_period(conversation, engine, token_s, preamble)

    plan = _Plan(engines, usable_memory)
    for conversation in conversations:
        plan.settle(conversation)
    for _ in range(_MAX_PASSES):
        if not plan.improve():
            break
    return {turn: home for conversation, home in plan.homes.items() for turn in conversation.turns}


def warm_prefill_s(turn: UserTurn, engine: EngineOptions) -> float:
    """If the engine has all that the turn shares with earlier ones."""
    shared_tokens = turn.prompt_tokens * turn.row.shared / max(1, turn.row.prompt)
    return prefill_seconds(engine, turn.prompt_tokens - shared_tokens, shared_tokens)


def _duration_s(turn: UserTurn, token_s: float) -> float:
    return turn.think_s + turn.reply_tokens * token_s


def _conversations(user: ScriptedUser, token_s: float) -> list[_Conversation]:
    """A turn that repeats nothing but the preamble begins a new one."""
    at = user.starts_at
    conversations: list[_Conversation] = []
    for turn in user.turns:
        if not conversations or not turn.row.back:
            conversations.append(_Conversation(at))
        conversations[-1].turns.append(turn)
        at += _duration_s(turn, token_s)
    return conversations


def _usage_by_period(
    conversation: _Conversation, engine: EngineOptions, token_s: float, preamble: int
) -> dict[int, _Usage]:
    by_period: dict[int, _Usage] = {}
    at = conversation.starts_at
    for turn in conversation.turns:
        duration_s = _duration_s(turn, token_s)
        usage = _usage_of(turn, engine, duration_s, preamble)
        for period, share in _shares_of_periods(at, duration_s):
            part = _Usage._make(share * value for value in usage)
            by_period[period] = by_period.get(period, _Usage()).plus(part)
        at += duration_s
    return by_period


def _usage_of(turn: UserTurn, engine: EngineOptions, duration_s: float, preamble: int) -> _Usage:
    prompt_tokens = turn.prompt_tokens
    own_tokens = max(0, prompt_tokens - preamble)
    step_s = decode_step_seconds(engine, 1, prompt_tokens) - engine.step
    return _Usage(
        users=duration_s / _PERIOD_S,
        think_s=turn.think_s,
        reply_tokens=turn.reply_tokens - 1,
        prefill_s=warm_prefill_s(turn, engine),
        decode_s=(turn.reply_tokens - 1) * step_s,
        miss_s=prefill_seconds(engine, own_tokens, preamble),
        context_tokens=own_tokens * duration_s / _PERIOD_S,
    )


def _shares_of_periods(at: float, duration_s: float) -> Iterator[tuple[int, float]]:
    end = at + duration_s
    for period in range(int(at / _PERIOD_S), min(_PERIODS, math.ceil(end / _PERIOD_S))):
        overlap_s = min(end, (period + 1) * _PERIOD_S) - max(at, period * _PERIOD_S)
        yield period, overlap_s / duration_s


class _Plan:
    def __init__(self, engines: Mapping[str, EngineOptions], usable_memory: float) -> None:
        self.homes: dict[_Conversation, str] = {}
        self._engines = engines
        self._usable_memory = usable_memory
        self._totals = {name: [_Usage()] * _PERIODS for name in engines}
        self._costs = {name: [0.0] * _PERIODS for name in engines}

    def settle(self, conversation: _Conversation) -> None:
        """Gives a home to a conversation that has none."""
        home = min(self._engines, key=lambda name: self._cost_change(name, conversation.usage[name]))
        self._move_in(conversation, home)

    def improve(self) -> bool:
        before = dict(self.homes)
        for conversation in before:
            self._move_out(conversation)
            self.settle(conversation)
        for first, second in itertools.combinations(before, 2):
            self._swap_if_better(first, second)
        return self.homes != before

    def _swap_if_better(self, first: _Conversation, second: _Conversation) -> None:
        here = self.homes[first]
        there = self.homes[second]
        if here == there or first.usage[here].keys().isdisjoint(second.usage[here]):
            return
        change_here = self._cost_change(here, _difference(second.usage[here], first.usage[here]))
        change_there = self._cost_change(there, _difference(first.usage[there], second.usage[there]))
        if change_here + change_there < 0:
            self._move_out(first)
            self._move_out(second)
            self._move_in(first, there)
            self._move_in(second, here)

    def _move_in(self, conversation: _Conversation, home: str) -> None:
        self.homes[conversation] = home
        self._apply(home, conversation.usage[home])

    def _move_out(self, conversation: _Conversation) -> None:
        home = self.homes.pop(conversation)
        self._apply(home, _difference({}, conversation.usage[home]))

    def _apply(self, name: str, change: Mapping[int, _Usage]) -> None:
        for period, usage in change.items():
            self._totals[name][period] = self._totals[name][period].plus(usage)
            self._costs[name][period] = self._cost(self._engines[name], self._totals[name][period])

    def _cost_change(self, name: str, change: Mapping[int, _Usage]) -> float:
        engine = self._engines[name]
        totals = self._totals[name]
        costs = self._costs[name]
        return sum(self._cost(engine, totals[period].plus(usage)) - costs[period] for period, usage in change.items())

    def _cost(self, engine: EngineOptions, usage: _Usage) -> float:
        """The summed latency of these turns."""
        if usage.users < _ROUNDING_ERROR:
            return 0.0
        overflow = max(0.0, usage.context_tokens / engine.kv_tokens - self._usable_memory)
        prefill_s = usage.prefill_s + min(1.0, overflow * _MISSES_PER_OVERFLOW) * usage.miss_s
        work_s = prefill_s + usage.decode_s

        # The users get through these turns in a time T, and the steps have the share 1 - work_s / T of it.
        # So T = between_s + stepping_s / (1 - work_s / T), of which this is the larger root.
        between_s = (usage.think_s + prefill_s) / usage.users
        stepping_s = usage.reply_tokens * engine.step / usage.users
        half_sum = (between_s + stepping_s + work_s) / 2
        total_s = half_sum + math.sqrt(max(0.0, half_sum**2 - between_s * work_s))

        return total_s * usage.users - usage.think_s


def _difference(added: Mapping[int, _Usage], removed: Mapping[int, _Usage]) -> dict[int, _Usage]:
    difference = dict(added)
    for period, usage in removed.items():
        difference[period] = difference.get(period, _Usage()).minus(usage)
    return difference
