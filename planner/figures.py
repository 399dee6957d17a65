"""What a replay, or the log itself, comes to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from gateway.simulation.trip import Trip
from loadtests.workload.profile import Objective
from planner.replay import Replay
from planner.traffic import Arrival

Miss = Literal["refused", "ttft", "tpot", "e2e"]


class Timing(NamedTuple):
    arrival: Arrival
    backend: str | None
    ttft_s: float | None  # It is None if the log does not show it.
    e2e_s: float | None  # It is None if the request was not served.

    def miss(self, objective: Objective) -> Miss | None:
        """The first part of the objective that it misses. A request's own deadline counts too."""
        if self.e2e_s is None:
            return "refused"
        if self.ttft_s is not None:
            if self.ttft_s > min(objective.ttft_s or inf, self.arrival.logged.ttft_limit_s or inf):
                return "ttft"
            steps = self.arrival.output_tokens - 1
            if steps and (self.e2e_s - self.ttft_s) / steps > (objective.tpot_s or inf):
                return "tpot"
        return "e2e" if self.e2e_s > (objective.e2e_s or inf) else None


class Figures(Struct, kw_only=True):
    """The times are those of the requests that were served."""

    requests: int
    refused: int
    good_share: float  # This share of all requests is within the objective.
    ttft_p50_s: float | None
    ttft_p95_s: float | None
    ttft_p99_s: float | None
    e2e_mean_s: float | None
    e2e_p50_s: float | None
    e2e_p95_s: float | None
    e2e_p99_s: float | None


class BackendFigures(Struct, kw_only=True):
    name: str
    request_share: float
    use: float  # This is the share of its time that its work would take in full batches.
    largest_batch: int
    longest_prompt_tokens: int


def timing_of(arrival: Arrival, trip: Trip) -> Timing:
    if trip.error:
        return Timing(arrival, trip.backend, None, None)
    return Timing(arrival, trip.backend, trip.ttft_s, trip.e2e_s)


def replayed_timings(replay: Replay) -> list[Timing]:
    return [timing_of(arrival, trip) for arrival, trip in replay.trips]


def figures_of(timings: Sequence[Timing], objective: Objective) -> Figures:
    served = [timing for timing in timings if timing.e2e_s is not None]
    ttft_p50_s, ttft_p95_s, ttft_p99_s = _percentiles(timing.ttft_s for timing in served)
    e2e_p50_s, e2e_p95_s, e2e_p99_s = _percentiles(timing.e2e_s for timing in served)
    return Figures(
        requests=len(timings),
        refused=len(timings) - len(served),
        good_share=sum(timing.miss(objective) is None for timing in timings) / len(timings),
        ttft_p50_s=ttft_p50_s,
        ttft_p95_s=ttft_p95_s,
        ttft_p99_s=ttft_p99_s,
        e2e_mean_s=sum(timing.e2e_s or 0 for timing in served) / len(served) if served else None,
        e2e_p50_s=e2e_p50_s,
        e2e_p95_s=e2e_p95_s,
        e2e_p99_s=e2e_p99_s,
    )


def _percentiles(times: Iterable[float | None]) -> list[float] | list[None]:
    known = [time for time in times if time is not None]
    return list(map(float, np.percentile(known, [50, 95, 99]))) if known else [None] * 3


def backend_figures(replay: Replay) -> list[BackendFigures]:
    requests: Counter[str | None] = Counter()
    longest_tokens: Counter[str | None] = Counter()
    for arrival, trip in replay.trips:
        requests[trip.backend] += 1
        longest_tokens[trip.backend] = max(longest_tokens[trip.backend], arrival.prompt_tokens)
    return [
        BackendFigures(
            name=name,
            request_share=requests[name] / len(replay.trips),
            use=use.used_s / replay.duration_s if use.used_s else 0.0,
            largest_batch=use.largest_batch,
            longest_prompt_tokens=longest_tokens[name],
        )
        for name, use in replay.use.items()
    ]
