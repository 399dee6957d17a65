"""Works out a variant's recovery: its recorded scores as a share of its reference's."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from gateway.stored.eee.reader import PERCENT_SCALE, SHARE_SCALE, RecordedScore, RecordError

ScoresByMetric = dict[str, RecordedScore]

_MAX_LISTED = 8  # An error lists this many of a record's metrics.
_SUSPECT_RATIO = 10  # Scores of no stated scale that are further apart are taken for a share and a percentage.


def scores_of(scores: Iterable[RecordedScore], variant: str, checkpoint: str) -> list[RecordedScore]:
    """The scores that count for a variant.

    Variants may share a checkpoint, so those measured on the variant itself come first. Next come those measured on
    its checkpoint, and published ones last. The kinds are never mixed.
    """
    of_checkpoint = [score for score in scores if score.is_of(checkpoint)]
    of_variant = [score for score in of_checkpoint if score.variant == variant]
    if of_variant:
        return of_variant
    measured = [score for score in of_checkpoint if score.source == "measured"]
    if measured:
        return measured
    return of_checkpoint


def recovery(scores: Iterable[RecordedScore], reference: Iterable[RecordedScore]) -> float:
    """The mean recovery over the tasks that both have. Raises RecordError if the scores cannot be compared."""
    ours = _newest_by_task(scores)
    theirs = _newest_by_task(reference)
    task_recoveries = []
    for task in ours:
        if task not in theirs:
            continue
        ratios = [_ratio(our, their) for our, their in _comparable_pairs(ours[task], theirs[task])]
        if ratios:
            task_recoveries.append(statistics.fmean(ratios))
    if not task_recoveries:
        raise RecordError(
            f"its scores ({_listed(ours)}) share no task and metric with the reference's ({_listed(theirs)})"
        )
    return statistics.fmean(task_recoveries)


def _newest_by_task(scores: Iterable[RecordedScore]) -> dict[str, ScoresByMetric]:
    tasks: dict[str, ScoresByMetric] = defaultdict(dict)
    for score in sorted(scores, key=lambda score: score.written_at):
        tasks[score.task.casefold()][score.metric.casefold()] = score
    return tasks


def _listed(tasks: dict[str, ScoresByMetric]) -> str:
    names = [f"{task} {metric}" for task in tasks for metric in tasks[task]]
    return ", ".join(names[:_MAX_LISTED])


def _comparable_pairs(ours: ScoresByMetric, theirs: ScoresByMetric) -> list[tuple[RecordedScore, RecordedScore]]:
    pairs = [(ours[metric], theirs[metric]) for metric in ours if metric in theirs]
    if pairs:
        return pairs
    # `paceline eval` scores only the share of right answers, for which other harnesses have many names.
    our_first = next(iter(ours.values()))
    their_first = next(iter(theirs.values()))
    one_is_measured = "measured" in (our_first.source, their_first.source)
    if one_is_measured and _may_be_accuracy(our_first) and _may_be_accuracy(their_first):
        return [(our_first, their_first)]
    return []


def _may_be_accuracy(score: RecordedScore) -> bool:
    return score.scale is not None and not score.lower_is_better


def _ratio(score: RecordedScore, reference: RecordedScore) -> float:
    both_are_measured = score.source == reference.source == "measured"
    if both_are_measured and score.task_digest != reference.task_digest:
        raise RecordError(
            f"it and the reference ran `{score.task}` with other questions or settings; score them together"
        )
    numerator, denominator = _on_one_scale(score, reference)
    if score.lower_is_better:
        numerator, denominator = denominator, numerator
    if denominator <= 0 or numerator < 0:
        raise RecordError(f"the scores on `{score.task}`, {score.value:g} and {reference.value:g}, give no ratio")
    return numerator / denominator


def _on_one_scale(score: RecordedScore, reference: RecordedScore) -> tuple[float, float]:
    our_scale = _stated_scale(score)
    their_scale = _stated_scale(reference)
    if our_scale and their_scale:
        return score.value / our_scale, reference.value / their_scale
    if _scales_seem_to_differ(score, reference):
        raise RecordError(
            f"the scores on `{score.task}`, {score.value:g} and {reference.value:g}, seem to be on different scales; "
            "give both records a `max_score` of 1 or 100, or write the quality as a number"
        )
    return score.value, reference.value


def _stated_scale(score: RecordedScore) -> float | None:
    """A record that contradicts its own `max_score` states no scale."""
    if score.scale is None or score.value > score.scale:
        return None
    return score.scale


def _likely_scale(score: RecordedScore) -> float:
    stated = _stated_scale(score)
    if stated is not None:
        return stated
    return PERCENT_SCALE if score.value > SHARE_SCALE else SHARE_SCALE


def _scales_seem_to_differ(score: RecordedScore, reference: RecordedScore) -> bool:
    """Whether one looks like a share and the other like a percentage."""
    low, high = sorted([score.value, reference.value])
    if low <= 0 or _likely_scale(score) == _likely_scale(reference):
        return False
    one_is_stated = _stated_scale(score) is not None or _stated_scale(reference) is not None
    return one_is_stated or high > _SUSPECT_RATIO * low
