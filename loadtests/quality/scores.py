"""A variant's score from its answers, and its recovery against the reference.

Answers to one question are not independent samples, so each question's mean over the seeds is one observation.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from gateway.stored.eee import mean_and_error
from loadtests.analysis.verdict import MAX_ERROR_RATE, t_975
from loadtests.quality.folder import Answer

Interval = tuple[float, float]  # 95%


class Result(Struct, kw_only=True):
    answered: int
    failed: int
    unasked: int
    truncated: int
    errors: dict[str, int]
    score: float | None = None
    standard_error: float | None = None  # across questions
    seed_scores: dict[int, float] = {}
    seed_standard_error: float | None = None

    @property
    def reliable(self) -> bool:
        """With more missing, the score describes only the questions that happened to get through."""
        return self.failed + self.unasked <= MAX_ERROR_RATE * (self.answered + self.failed + self.unasked)


@dataclass
class Comparison:
    difference: float | None = None
    difference_interval: Interval | None = None
    recovery: float | None = None
    recovery_interval: Interval | None = None


def score(answers: Sequence[Answer], wanted: int) -> Result:
    marks = _marks(answers)
    result = Result(
        answered=len(marks),
        failed=len(answers) - len(marks),
        unasked=wanted - len(answers),
        truncated=sum(answer.truncated for answer in answers),
        errors=dict(Counter(answer.error for answer in answers if answer.error).most_common()),
    )
    if marks:
        result.score, result.standard_error = mean_and_error(_by_question(marks, marks))
        result.seed_scores = _means((seed, mark) for (seed, _), mark in marks.items())
        result.seed_standard_error = mean_and_error(list(result.seed_scores.values()))[1]
    return result


def compare(answers: Sequence[Answer], reference: Sequence[Answer]) -> Comparison:
    """On the questions and seeds that both answered."""
    our_marks, their_marks = _marks(answers), _marks(reference)
    shared = sorted(our_marks.keys() & their_marks.keys())
    if not shared:
        return Comparison()
    ours, theirs = _by_question(our_marks, shared), _by_question(their_marks, shared)
    pairs = list(zip(ours, theirs, strict=True))
    difference = statistics.fmean(ours) - (base := statistics.fmean(theirs))
    # However well they agree, they may differ on a share of questions that a sample of this size can miss altogether.
    unseen = 0 if answers is reference else 1 - 0.025 ** (1 / len(pairs))
    comparison = Comparison(difference, _around(difference, [our - their for our, their in pairs], unseen))
    if base:
        ratio = comparison.recovery = statistics.fmean(ours) / base
        residuals = [(our - ratio * their) / base for our, their in pairs]  # delta method
        comparison.recovery_interval = _around(ratio, residuals, unseen / base)
    return comparison


def _marks(answers: Sequence[Answer]) -> dict[tuple[int, int], bool]:
    """By seed and question. A failed call has none."""
    return {(answer.seed, answer.question): answer.correct for answer in answers if answer.correct is not None}


def _by_question(marks: dict[tuple[int, int], bool], keys: Iterable[tuple[int, int]]) -> list[float]:
    return list(_means((question, marks[seed, question]) for seed, question in keys).values())


def _means(pairs: Iterable[tuple[int, bool]]) -> dict[int, float]:
    groups = defaultdict(list)
    for key, mark in pairs:
        groups[key].append(mark)
    return {key: statistics.fmean(groups[key]) for key in sorted(groups)}


def _around(centre: float, observations: list[float], least_reach: float) -> Interval | None:
    error, freedom = mean_and_error(observations)[1], len(observations) - 1
    if error is None or freedom < 2:
        return None
    reach = max(t_975(freedom) * error, least_reach)
    return centre - reach, centre + reach
