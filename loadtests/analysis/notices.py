"""What a reader must know before trusting a run's figures."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from loadtests.analysis.capacity import Outcome
from loadtests.analysis.figures import can_show
from loadtests.analysis.intervals import MIN_OBSERVATIONS
from loadtests.analysis.results import TargetResult
from loadtests.analysis.verdict import SpeedVerdict
from loadtests.records.run import Run
from loadtests.wording import counted, listed, times

MAX_CHUNK_BIAS = 0.03
HIGHEST_SHOWN_SHARE = 0.99  # No sample can show 100%, so a higher share is checked as this one.
WIDE_TIE = 1.25  # A tie between targets that are this far apart comes of noise, and does not show them to be alike.


def notices(run: Run, results: list[TargetResult], verdict: SpeedVerdict) -> list[str]:
    found = list(run.notices)
    if not run.complete:
        found.append("The run was stopped early. Requests that were still open, often the slower ones, are left out.")
    if len(run.setups) > 1:
        found.append("The runs were made apart: whatever else changed between them counts as a difference too.")
    if len(results) > 1 and not run.profile.sweep:
        found += _interval_notices(run, verdict)

    names_by_notice = defaultdict(list)
    for result in results:
        for notice in (*_reply_notices(result), *_capacity_notices(result), *_traffic_notices(result)):
            names_by_notice[notice].append(result.name)
    return found + [f"{listed(names)}: {notice}." for notice, names in names_by_notice.items()]


def _interval_notices(run: Run, verdict: SpeedVerdict) -> Iterator[str]:
    if run.profile.repeats < MIN_OBSERVATIONS:
        yield (
            f"With fewer than {MIN_OBSERVATIONS} repeats, "
            "the interval covers noise within a repeat but not drift between them."
        )
    comparisons = [each for ranking in verdict.by_load or [verdict] for each in ranking.comparisons]
    widest_tie = max((comparison.ratio for comparison in comparisons if not comparison.clear), default=1)
    if widest_tie > WIDE_TIE:
        yield f"Targets up to {times(widest_tie)} times apart tie, because the intervals are wide; raise --repeats."


def _reply_notices(result: TargetResult) -> Iterator[str]:
    points = result.judged
    errors = sum((Counter(point.figures.errors) for point in points), Counter())
    if errors:
        [(commonest_error, _)] = errors.most_common(1)
        requests = sum(point.figures.requests for point in points)
        yield f"{errors.total()} of {requests} requests failed, most with: {commonest_error}"

    succeeded = [measurement for point in points for measurement in point.succeeded]
    wrong_lengths = sum(each.output_tokens != each.max_tokens for each in succeeded)
    if any(point.lacks_usage for point in points):
        yield "replies carry no usage, so there are no figures per token"
    elif result.profile.fixed_output and wrong_lengths:
        yield f"output length was not held in {wrong_lengths} of {len(succeeded)} replies"

    bias = statistics.median([bias for point in points for bias in point.pacing.chunk_biases] or [0.0])
    if bias > MAX_CHUNK_BIAS:
        yield f"chunks hold several tokens, so time per token may read {bias:.0%} low; longer replies cure that"


def _capacity_notices(result: TargetResult) -> Iterator[str]:
    if not result.profile.has_several_loads:
        if Outcome.GREW in result.capacity.outcomes.values():
            yield "the backlog grew, so a longer run would show longer times"
        return
    if duration_s := result.capacity.needs_duration_s:
        yield f"the run was too short to tell the highest rate that holds; try --duration {duration_s}"

    share = result.profile.objective.share
    requests = result.overall.figures.requests
    if result.highest_load and not can_show(requests, min(share, HIGHEST_SHOWN_SHARE)):
        yield (
            f"the highest load rests on {counted(requests, 'request')}, "
            f"too few to show that {share * 100:g}% are good; raise --duration or --repeats"
        )


def _traffic_notices(result: TargetResult) -> Iterator[str]:
    if result.target.busy:
        yield f"other traffic had {result.target.busy} requests open on it before the run"
    other_requests = sum(stage.other_requests for stage in result.stages)
    if other_requests:
        yield f"other traffic sent it {other_requests} requests while it was measured"
