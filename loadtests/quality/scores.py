"""A variant's score from its answers, and its recovery against the reference.

Answers to one question are not independent samples, so each question's mean over the seeds is one observation.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from loadtests.analysis.figures import SIGNIFICANCE
from loadtests.analysis.intervals import student_t
from loadtests.analysis.points import MAX_ERROR_RATE
from loadtests.quality.folder import Answer

_TAIL = 0.025  # A 95% interval leaves this much on each side.
_MIN_OBSERVATIONS = 3  # Fewer give no interval.


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float

    def within(self, lowest: float, highest: float) -> "Interval":
        return Interval(max(self.low, lowest), min(self.high, highest))


class VariantScore(Struct, kw_only=True):
    answered: int
    failed: int
    unasked: int
    truncated: int
    errors: dict[str, int]  # The most frequent comes first.
    score: float | None = None
    standard_error: float | None = None  # This one is across questions.
    seed_scores: dict[int, float] = {}
    seed_standard_error: float | None = None

    @property
    def missing(self) -> int:
        return self.failed + self.unasked

    @property
    def reliable(self) -> bool:
        """With more answers missing, the score describes only the questions that happened to get through."""
        return self.missing <= MAX_ERROR_RATE * (self.answered + self.missing)


class PairedComparison(Struct, kw_only=True):
    """A variant against its reference, on the questions and seeds that both answered."""

    difference: float | None = None
    difference_interval: Interval | None = None
    recovery: float | None = None
    recovery_interval: Interval | None = None


def standard_error(values: Sequence[float]) -> float | None:
    """The standard error of the mean, which needs two values."""
    if len(values) < 2:
        return None
    return statistics.stdev(values) / math.sqrt(len(values))


def score(answers: Sequence[Answer], wanted: int) -> VariantScore:
    marked = _marked(answers)
    question_scores = _question_scores(marked)
    seed_scores = _share_correct(marked, by=lambda answer: answer.seed)
    errors = Counter(answer.error for answer in answers if answer.error)
    return VariantScore(
        answered=len(marked),
        failed=len(answers) - len(marked),
        unasked=wanted - len(answers),
        truncated=sum(answer.truncated for answer in answers),
        errors=dict(errors.most_common()),
        score=statistics.fmean(question_scores) if marked else None,
        standard_error=standard_error(question_scores),
        seed_scores=seed_scores,
        seed_standard_error=standard_error(list(seed_scores.values())),
    )


def compare(answers: Sequence[Answer], reference: Sequence[Answer], *, with_itself: bool = False) -> PairedComparison:
    ours = _question_scores(_also_marked_in(reference, answers))
    theirs = _question_scores(_also_marked_in(answers, reference))
    if not ours:
        return PairedComparison()
    pairs = list(zip(ours, theirs, strict=True))
    our_score = statistics.fmean(ours)
    their_score = statistics.fmean(theirs)
    # However well two variants agree, they may differ on a share of questions that a sample of this size can miss.
    unseen_share = 0 if with_itself else 1 - _TAIL ** (1 / len(pairs))

    difference = our_score - their_score
    differences = [our - their for our, their in pairs]
    comparison = PairedComparison(difference=difference)
    if interval := t_interval(difference, differences, unseen_share):
        comparison.difference_interval = interval.within(-1, 1)
    if their_score > 0:
        recovery = our_score / their_score
        # By the delta method, the ratio varies as the mean of these residuals does.
        residuals = [(our - recovery * their) / their_score for our, their in pairs]
        comparison.recovery = recovery
        if interval := t_interval(recovery, residuals, unseen_share / their_score):
            comparison.recovery_interval = interval.within(0, math.inf)
    return comparison


def _marked(answers: Iterable[Answer]) -> list[Answer]:
    """The answers that are right or wrong. That of a failed call is neither."""
    return [answer for answer in answers if answer.correct is not None]


def _also_marked_in(others: Iterable[Answer], answers: Iterable[Answer]) -> list[Answer]:
    shared = {(other.seed, other.question) for other in _marked(others)}
    return [answer for answer in _marked(answers) if (answer.seed, answer.question) in shared]


def _question_scores(marked: Iterable[Answer]) -> list[float]:
    return list(_share_correct(marked, by=lambda answer: answer.question).values())


def _share_correct(marked: Iterable[Answer], by: Callable[[Answer], int]) -> dict[int, float]:
    """The share of right answers in each group, in the order of the groups' keys."""
    groups = defaultdict(list)
    for answer in marked:
        groups[by(answer)].append(bool(answer.correct))
    return {key: statistics.fmean(groups[key]) for key in sorted(groups)}


def t_interval(centre: float, observations: list[float], min_half_width: float = 0) -> Interval | None:
    error = standard_error(observations)
    if error is None or len(observations) < _MIN_OBSERVATIONS:
        return None
    freedom = len(observations) - 1
    # The approximation is within 1%, and it is what stored summaries were made with.
    multiple = student_t(freedom, SIGNIFICANCE) if freedom < 10 else 1.96 + 2.7 / freedom
    half_width = max(multiple * error, min_half_width)
    return Interval(centre - half_width, centre + half_width)
