"""Simulated fleets, and the seeded traffic that is sent to them. The engine is testbed/engine.py."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from testbed.servers import EngineProcess, Rig

Options = dict[str, Any]  # The keys are fields of `EngineOptions`.

WARM_UP_S = 8.0  # Requests in this period are sent but not scored, so that a router may learn.
DURATION_S = 36.0
TIMEOUT_S = 12.0  # A request that fails or takes longer counts as taking this long.

FAST: Options = {"step": 0.008, "per_seq": 0.0008, "prefill_rate": 40000, "slots": 32}
MID: Options = {"step": 0.02, "per_seq": 0.002, "prefill_rate": 10000, "slots": 16}
SLOW: Options = {"step": 0.06, "per_seq": 0.015, "prefill_rate": 600, "slots": 4}
CACHING: Options = {"step": 0.01, "per_seq": 0.001, "prefill_rate": 10000, "slots": 32, "cache_tokens": 40000}

_DOCUMENT_WORDS = 3000
_QUESTION_WORDS = 60


class EngineChange(NamedTuple):
    at: float
    engine: int  # The engine is named by its place in the scenario's list.
    options: Options


class TimedRequest(NamedTuple):
    at: float
    body: dict[str, Any]


@dataclass(frozen=True)
class Scenario:
    engines: list[Options]
    rate: float  # The rate is in requests a second.
    documents: int = 0  # A document is a long prefix that recurs.
    changes: tuple[EngineChange, ...] = ()


SCENARIOS = {
    "unequal": Scenario([SLOW, MID, FAST], rate=9),
    "unequal-prefix": Scenario(
        [engine | {"cache_tokens": 60000} for engine in (SLOW, MID, FAST, FAST)], rate=14, documents=32
    ),
    "brownout": Scenario(
        [FAST] * 3,
        rate=14,
        changes=(EngineChange(at=12, engine=0, options=SLOW), EngineChange(at=26, engine=0, options=FAST)),
    ),
    "prefix": Scenario([CACHING] * 4, rate=12, documents=32),
}
MODES: dict[str, dict[str, bool]] = {  # Each mode gives arguments for `traffic`.
    "streamed": {},
    "plain": {"plain": True},
    "open-ended": {"open_ended": True},
    "plain+open-ended": {"plain": True, "open_ended": True},
}


def start_engines(rig: Rig, scenario: Scenario) -> list[EngineProcess]:
    return [rig.engine(log=0, **options) for options in scenario.engines]


def traffic(
    scenario: Scenario, seed: int, plain: bool = False, open_ended: bool = False, duration_s: float = DURATION_S
) -> Iterator[TimedRequest]:
    """Poisson arrivals. A seed gives the same times and prompts in every mode."""
    rng = random.Random(seed)
    documents = [_random_text(rng, _DOCUMENT_WORDS) for _ in range(scenario.documents)]
    at = rng.expovariate(scenario.rate)
    while at < duration_s:
        messages = _question_on_a_document(rng, documents) if documents else _lone_prompt(rng)
        body = {"model": "m", "stream": not plain, "messages": messages}
        max_tokens = rng.randint(20, 80)
        if not open_ended:
            body["max_tokens"] = max_tokens
        yield TimedRequest(at, body)
        at += rng.expovariate(scenario.rate)


def _question_on_a_document(rng: random.Random, documents: list[str]) -> list[dict[str, str]]:
    popularity = [1 / (rank + 4) for rank in range(len(documents))]
    [document] = rng.choices(documents, popularity)
    return [{"role": "system", "content": document}, {"role": "user", "content": _random_text(rng, _QUESTION_WORDS)}]


def _lone_prompt(rng: random.Random) -> list[dict[str, str]]:
    """Its length is heavy-tailed, with a median near 700 words."""
    words = min(4000, int(rng.lognormvariate(mu=6.5, sigma=0.9)) + 20)
    return [{"role": "user", "content": _random_text(rng, words)}]


def _random_text(rng: random.Random, words: int) -> str:
    return " ".join(f"{rng.getrandbits(20):x}" for _ in range(words))
