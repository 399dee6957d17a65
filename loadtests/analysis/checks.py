"""What makes a run invalid, and what else a reader must know before trusting its figures."""

from collections import Counter

import numpy as np

from loadtests.analysis.figures import can_show
from loadtests.analysis.results import TargetResult
from loadtests.records.run import Run

MAX_LAG_S = 0.05
MAX_CPU_SHARE = 0.9
LENGTH_TOLERANCE = 0.05
MAX_CHUNK_BIAS = 0.03


def lag_p99_s(result: TargetResult) -> float:
    """The worse of how late requests were sent and how late the generator's timers fired."""
    ticks = sum((Counter(stage.loop_lag_ms) for point in result.points for stage in point.stages), Counter())
    timers = np.repeat(list(ticks), list(ticks.values())) / 1000
    sends = [record.lag_s for point in result.points for record in point.records]
    return max((float(np.percentile(lags, 99)) for lags in (timers, sends) if len(lags)), default=0.0)


def cpu_share(result: TargetResult) -> float:
    return max((stage.cpu_share for point in result.points for stage in point.stages), default=0.0)


def faults(run: Run, results: list[TargetResult]) -> list[str]:
    found = list(run.faults)
    for result in results:
        if (lag_s := lag_p99_s(result)) > MAX_LAG_S:
            found.append(
                f"The load generator lagged on {result.name}: p99 {lag_s * 1000:.0f} ms, where 50 ms is the limit. "
                "Give it a quieter machine, or more --workers."
            )
        if (share := cpu_share(result)) > MAX_CPU_SHARE:
            found.append(f"The load generator was CPU-bound on {result.name}: {share:.0%} of a core. Add --workers.")
    return found


def lengths_differ(results: list[TargetResult]) -> bool:
    """Whether some target wrote so much less, for what it was asked, that end-to-end times cannot be compared."""
    shares = []
    for result in results:
        if counted := [record for record in result.overall.records if record.ok and record.output_tokens]:
            shares.append(sum(each.output_tokens or 0 for each in counted) / sum(each.max_tokens for each in counted))
    return bool(shares) and max(shares) > min(shares) * (1 + LENGTH_TOLERANCE)


def notices(run: Run, results: list[TargetResult]) -> list[str]:
    found = list(run.notices)
    if not run.complete:
        found.append("The run was stopped early. Requests that were still open, often the slower ones, are left out.")
    if len(run.setups) > 1:
        found.append("The runs were made apart: whatever else changed between them counts as a difference too.")
    if run.profile.repeats < 3 and len(results) > 1 and not run.profile.sweep:
        found.append("With fewer than 3 repeats, the interval covers noise within a repeat but not drift between them.")
    for result in results:
        found += [f"{result.name}: {notice}." for notice in _target_notices(run, result)]
    return found


def _target_notices(run: Run, result: TargetResult) -> list[str]:
    found = []
    figures, succeeded = result.overall.figures, [record for record in result.overall.records if record.ok]
    if figures.failed:
        found.append(f"{figures.failed} of {figures.requests} requests failed, most with: {next(iter(figures.errors))}")
    if result.lacks_usage:
        found.append("replies carry no usage, so there are no figures per token")
    elif run.profile.fixed_output and (off := sum(record.output_tokens != record.max_tokens for record in succeeded)):
        found.append(f"output length was not held in {off} of {len(succeeded)} replies")
    # A first chunk of k tokens leaves k - 1 of the other n - 1 out of the time that is divided among them.
    chunked = [(n / (len(each.gaps_s) + 1) - 1) / (n - 1) for each in succeeded if (n := each.output_tokens or 0) > 1]
    if chunked and (bias := np.median(chunked)) > MAX_CHUNK_BIAS:
        found.append(f"chunks hold several tokens, so time per token may read {bias:.0%} low; longer replies cure that")
    share = run.profile.objective.share
    if result.max_rate and not can_show(figures.requests, min(share, 0.99)):  # no sample can show 100%
        found.append(
            f"its highest rate rests on {figures.requests} requests, too few to show that {share * 100:g}% are good; "
            "raise --duration or --repeats"
        )
    if result.target.busy:
        found.append(f"other traffic had {result.target.busy} requests open on it before the run")
    if others := sum(stage.other_requests for point in result.points for stage in point.stages):
        found.append(f"other traffic sent it {others} requests while it was measured")
    return found
