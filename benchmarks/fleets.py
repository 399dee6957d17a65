"""Simulated fleets, and the seeded traffic that is sent to them. The engine is testbed/engine.py."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Options = dict[str, float]

WARM_UP_S = 8.0  # sent but not scored, so that a router may learn
DURATION_S = 36.0
TIMEOUT_S = 12.0  # a request that fails or takes longer counts as this

FAST: Options = {"step": 0.008, "per_seq": 0.0008, "prefill_rate": 40000, "slots": 32}
MID: Options = {"step": 0.02, "per_seq": 0.002, "prefill_rate": 10000, "slots": 16}
SLOW: Options = {"step": 0.06, "per_seq": 0.015, "prefill_rate": 600, "slots": 4}
CACHING: Options = {"step": 0.01, "per_seq": 0.001, "prefill_rate": 10000, "slots": 32, "cache_tokens": 40000}


@dataclass(frozen=True)
class Scenario:
    engines: list[Options]
    rate: float  # requests a second
    documents: int = 0  # long prefixes that recur
    changes: tuple[tuple[float, int, Options], ...] = ()  # when, which engine, its new options


SCENARIOS = {
    "unequal": Scenario([SLOW, MID, FAST], rate=9),
    "unequal-prefix": Scenario([one | {"cache_tokens": 60000} for one in (SLOW, MID, FAST, FAST)], 14, documents=32),
    "brownout": Scenario([FAST] * 3, rate=14, changes=((12, 0, SLOW), (26, 0, FAST))),
    "prefix": Scenario([CACHING] * 4, rate=12, documents=32),
}
MODES = {
    "streamed": {},
    "plain": {"plain": True},
    "open-ended": {"open_ended": True},
    "plain+open-ended": {"plain": True, "open_ended": True},
}


def traffic(
    scenario: Scenario, seed: int, plain: bool = False, open_ended: bool = False, duration_s: float = DURATION_S
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Poisson arrivals, each with its request body."""
    rng = random.Random(seed)

    def text(words: int) -> str:
        return " ".join(f"{rng.getrandbits(20):x}" for _ in range(words))

    library, at = [text(3000) for _ in range(scenario.documents)], 0.0
    popularity = [1 / (rank + 4) for rank in range(scenario.documents)]
    while (at := at + rng.expovariate(scenario.rate)) < duration_s:
        if library:
            turns = [("system", rng.choices(library, popularity)[0]), ("user", text(60))]
        else:
            turns = [("user", text(min(4000, int(rng.lognormvariate(6.5, 0.9)) + 20)))]
        messages = [{"role": role, "content": content} for role, content in turns]
        limit = {"max_tokens": rng.randint(20, 80)}
        yield at, {"model": "m", "stream": not plain, "messages": messages, **({} if open_ended else limit)}
