"""The arithmetic, and reading records."""

import json
import random

import pytest

from gateway.stored.eee import RecordError, mean_and_error, read_scores, recovery
from loadtests.quality.folder import Answer
from loadtests.quality.scores import compare, score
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
    for figures in mean_and_error(read.seed_scores), (ours.score, ours.seed_standard_error):
        assert figures == pytest.approx((0.929167, 0.004167), abs=1e-6)


def test_more_seeds_of_the_same_answers_add_no_certainty():
    once, often = score(answers([1, 1, 0, 0]), 4), score(answers(*[[1, 1, 0, 0]] * 9), 36)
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


def test_the_intervals_hold_the_truth_about_95_times_in_100():
    rng, held = random.Random(1), [0, 0]
    for _ in range(400):
        ease = [rng.random() for _ in range(60)]
        ours, theirs = (answers(*([rng.random() < p * kept for p in ease] for _ in range(3))) for kept in (0.8, 1))
        found = compare(ours, theirs)
        held[0] += found.difference_interval[0] < -0.1 < found.difference_interval[1]
        held[1] += found.recovery_interval[0] < 0.8 < found.recovery_interval[1]
    assert held == pytest.approx([380, 380], abs=12)


@pytest.mark.parametrize(
    ("ours", "theirs", "share"),
    [
        ([result(0.4), result(0.9, "other")], [result(0.5)], 0.8),
        (
            [result(0.4), result(0.4, metric="avg"), result(0.3, "b")],
            [result(0.5), result(0.5, metric="avg"), result(0.3, "b")],
            0.9,
        ),
        ([result(40, max_score=100)], [result(0.5)], 0.8),
        ([result(40, max_score=100)], [result(50, max_score=None)], 0.8),
        ([result(0.96, max_score=None)], [result(1.2, max_score=None)], 0.8),
        ([result(10, lower_is_better=True, max_score="Infinity")], [result(8, lower_is_better=True)], 0.8),
    ],
    ids=["shared tasks", "tasks weigh alike", "percent", "one scale stated", "no scale stated", "lower is better"],
)
def test_recovery(tmp_path, ours, theirs, share):
    both = (read_scores(write_record(tmp_path / "r.json", "a/b", *results)) for results in (ours, theirs))
    assert recovery(*both) == pytest.approx(share)


@pytest.mark.parametrize(("of_45", "of_09"), [(100, None), (None, 1), (None, None), (1, 1)])
def test_a_percentage_is_not_divided_by_a_share(tmp_path, of_45, of_09):
    results = result(45, max_score=of_45), result(0.9, max_score=of_09)
    both = [read_scores(write_record(tmp_path / "r.json", "a/b", one)) for one in results]
    for pair in both, both[::-1]:
        with pytest.raises(RecordError, match="different scales"):
            recovery(*pair)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_later_version_saved_another_way_reads_the_same(tmp_path, encoding):
    path = write_record(tmp_path / "r.json", "a/b", result(0.5))
    before = read_scores(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"schema_version": "0.10.0", "new": 1}), encoding)
    assert read_scores(tmp_path) == before


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"schema_version": "0.2.1"}, "is 0.2.1"),
        ({"model_info": {}}, "`id`"),
        ({"evaluation_results": [result(float("nan"))]}, "score"),
        ({"evaluation_results": [result(1, seeds=["x"])]}, "float"),
    ],
)
def test_a_bad_record_is_refused_with_the_cause(tmp_path, fields, cause):
    with pytest.raises(RecordError, match=rf"r\.json is not an EEE record.*{cause}"):
        read_scores(write_record(tmp_path / "r.json", "a/b", result(0.5), **fields))
