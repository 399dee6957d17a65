"""What a reader must know before trusting a run's figures."""

import statistics
from collections.abc import Iterator

from loadtests.analysis.figures import can_show
from loadtests.analysis.intervals import MIN_OBSERVATIONS
from loadtests.analysis.results import TargetResult
from loadtests.records.run import Run

MAX_CHUNK_BIAS = 0.03
HIGHEST_SHOWN_SHARE = 0.99  # No sample can show 100%, so a higher share is checked as this one.


def notices(run: Run, results: list[TargetResult]) -> list[str]:
    found = list(run.notices)
    if not run.complete:
        found.append("The run was stopped early. Requests that were still open, often the slower ones, are left out.")
    if len(run.setups) > 1:
        found.append("The runs were made apart: whatever else changed between them counts as a difference too.")
    has_interval = len(results) > 1 and not run.profile.sweep
    if has_interval and run.profile.repeats < MIN_OBSERVATIONS:
        found.append(
            f"With fewer than {MIN_OBSERVATIONS} repeats, "
            "the interval covers noise within a repeat but not drift between them."
        )
    for result in results:
        found += [f"{result.name}: {notice}." for notice in _target_notices(run, result)]
    return found


def _target_notices(run: Run, result: TargetResult) -> Iterator[str]:
    figures = result.overall.figures
    succeeded = result.overall.succeeded
    if figures.failed:
        commonest_error = next(iter(figures.errors))
        yield f"{figures.failed} of {figures.requests} requests failed, most with: {commonest_error}"

    wrong_lengths = sum(each.output_tokens != each.max_tokens for each in succeeded)
    if result.lacks_usage:
        yield "replies carry no usage, so there are no figures per token"
    elif run.profile.fixed_output and wrong_lengths:
        yield f"output length was not held in {wrong_lengths} of {len(succeeded)} replies"

    bias = statistics.median(result.overall.pacing.chunk_biases or [0.0])
    if bias > MAX_CHUNK_BIAS:
        yield f"chunks hold several tokens, so time per token may read {bias:.0%} low; longer replies cure that"

    share = run.profile.objective.share
    if result.max_rate and not can_show(figures.requests, min(share, HIGHEST_SHOWN_SHARE)):
        yield (
            f"its highest rate rests on {figures.requests} requests, too few to show that {share * 100:g}% are good; "
            "raise --duration or --repeats"
        )

    if result.target.busy:
        yield f"other traffic had {result.target.busy} requests open on it before the run"
    other_requests = sum(stage.other_requests for stage in result.stages)
    if other_requests:
        yield f"other traffic sent it {other_requests} requests while it was measured"
