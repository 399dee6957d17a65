"""The strategies that the all-knowing router tries, and its choice among them in hindsight."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.all_knowing.fleet import AllKnowingFleet
from benchmarks.all_knowing.homes import Homes, plan_homes, warm_prefill_s
from benchmarks.all_knowing.lane import Manner
from testbed.engine import EngineOptions
from testbed.traffic.scoring import ReplayScore
from testbed.traffic.users import ScriptedUser

_Strategy = tuple[Manner, Homes]

_EAGER = Manner(foresight=1, patience=0)
_PATIENT = Manner(foresight=1, patience=1)
_SHORT_SIGHTED = Manner(foresight=0, patience=1)


def best_score(engines: Sequence[Mapping[str, Any]], users: Sequence[ScriptedUser]) -> ReplayScore:
    options = {f"e{n}": EngineOptions(**one) for n, one in enumerate(engines)}
    has_sessions = any(len(user.turns) > 1 for user in users)
    strategies = _for_sessions(users, options) if has_sessions else _for_arrivals(users, options)
    scores = [AllKnowingFleet(engines, manner, homes).play(users).score() for manner, homes in strategies]
    return min(scores, key=lambda score: score.mean_s)


def _for_sessions(users: Sequence[ScriptedUser], engines: Mapping[str, EngineOptions]) -> Iterator[_Strategy]:
    """A turn that is held back may lose its cache meanwhile, so none of these is patient."""
    yield _EAGER, plan_homes(users, engines, token_s=0.035, usable_memory=0.85)
    yield _EAGER, plan_homes(users, engines, token_s=0.05, usable_memory=0.75)
    yield _EAGER, plan_homes(users, engines, token_s=0.065, usable_memory=0.85)


def _for_arrivals(users: Sequence[ScriptedUser], engines: Mapping[str, EngineOptions]) -> Iterator[_Strategy]:
    yield _EAGER, {}
    yield _PATIENT, {}
    yield _SHORT_SIGHTED, {}
    yield _PATIENT, _prefills_set_apart(users, engines)


def _prefills_set_apart(users: Sequence[ScriptedUser], engines: Mapping[str, EngineOptions]) -> Homes:
    """The requests with the most prefill for their replies get one engine, where they hold up few decode steps."""
    name = max(engines, key=lambda name: engines[name].prefill_rate)
    prefill_s = {turn: warm_prefill_s(turn, engines[name]) for user in users for turn in user.turns}
    share = engines[name].prefill_rate / sum(engine.prefill_rate for engine in engines.values())
    room_s = share * sum(prefill_s.values())
    homes = {}
    for turn in sorted(prefill_s, key=lambda turn: prefill_s[turn] / turn.reply_tokens, reverse=True):
        room_s -= prefill_s[turn]
        if room_s < 0:
            break
        homes[turn] = name
    return homes
