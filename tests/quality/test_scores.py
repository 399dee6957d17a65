"""The arithmetic of scores and their intervals."""

import random
import statistics

import pytest

from gateway.stored.eee.reader import read_scores
from loadtests.quality.folder import Answer
from loadtests.quality.scores import compare, score, standard_error
from tests.quality.support import result, write_record


def answers(*seeds):
    """A row for each seed: 1 is right, 0 wrong, and None a failed call."""
    return [
        Answer(
            pin="m:v",
            checkpoint="c",
            seed=seed,
            question=number,
            correct=None if mark is None else bool(mark),
            error="HTTP 500" if mark is None else None,
        )
        for seed, marks in enumerate(seeds, 1)
        for number, mark in enumerate(marks, 1)
    ]


def test_eight_seeds_of_aime25_give_the_mean_and_error_that_red_hat_published(tmp_path):
    right = [28, 28, 28, 28, 28, 27, 28, 28]
    (read,) = read_scores(write_record(tmp_path / "r.json", "a/b", result(0.93, seeds=[n / 30 for n in right])))
    ours = score(answers(*([1] * n + [0] * (30 - n) for n in right)), 240)
    published = pytest.approx((0.929167, 0.004167), abs=1e-6)
    assert (statistics.fmean(read.seed_scores), standard_error(read.seed_scores)) == published
    assert (ours.score, ours.seed_standard_error) == published


def test_more_seeds_of_the_same_answers_add_no_certainty():
    once = score(answers([1, 1, 0, 0]), 4)
    often = score(answers(*[[1, 1, 0, 0]] * 9), 36)
    assert once.standard_error == often.standard_error == pytest.approx((1 / 3 / 4) ** 0.5)


def test_a_failed_call_is_neither_right_nor_wrong():
    ours = answers([1, None, 1, 0])
    assert (score(ours, 4).score, score(ours, 4).failed, score(ours, 4).reliable) == (2 / 3, 1, False)
    assert compare(ours, answers([1, 1, 1, 0])).recovery == 1
    assert score(answers([None]), 1).score is None
    assert compare(ours, answers([0, 0, 0, 0])).recovery is None


@pytest.mark.parametrize(("questions", "reach"), [(30, 0.1157), (300, 0.0122)])
def test_full_marks_on_both_sides_are_no_certainty(questions, reach):
    """The reach is that of Clopper and Pearson's interval for no event in so many trials."""
    found = compare(answers([1] * questions), answers([1] * questions))
    assert found.difference_interval == pytest.approx((-reach, reach), abs=1e-4)
    assert found.recovery_interval == pytest.approx((1 - reach, 1 + reach), abs=1e-4)


def test_no_interval_leaves_the_range_of_its_figure():
    rng = random.Random(2)
    for _ in range(300):
        questions = rng.randint(3, 8)
        ours, theirs = (answers([rng.random() < ease for _ in range(questions)]) for ease in rng.sample([0, 0.5, 1], 2))
        found = compare(ours, theirs)
        assert -1 <= found.difference_interval.low <= found.difference <= found.difference_interval.high <= 1
        if found.recovery_interval:
            assert 0 <= found.recovery_interval.low <= found.recovery <= found.recovery_interval.high


def test_the_intervals_hold_the_truth_about_95_times_in_100():
    rng = random.Random(1)
    differences_held = 0
    recoveries_held = 0
    for _ in range(400):
        ease = [rng.random() for _ in range(60)]
        ours, theirs = (answers(*([rng.random() < p * kept for p in ease] for _ in range(3))) for kept in (0.8, 1))
        found = compare(ours, theirs)
        differences_held += found.difference_interval.low < -0.1 < found.difference_interval.high
        recoveries_held += found.recovery_interval.low < 0.8 < found.recovery_interval.high
    assert [differences_held, recoveries_held] == pytest.approx([380, 380], abs=12)
