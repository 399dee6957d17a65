"""Verdicts over several loads and settings, on queues whose right answers are known."""

import csv
import json
import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from loadtests.analysis.intervals import ratio_interval, student_t
from loadtests.analysis.merge import merge
from loadtests.analysis.summary import summarise
from loadtests.errors import UsageError
from loadtests.records import folder
from loadtests.report.publish import publish
from loadtests.workload.profile import Objective
from tests.loadtests.queues import Queue, played
from tests.released.support import RELEASE

CROSSING = {"quick": Queue(slots=1, service_s=0.1), "batch": Queue(slots=64, service_s=0.4)}  # They tie at 4 users.


def summary_of(queues, **settings):
    return summarise(*played(queues, **settings))


def test_the_verdict_names_the_winner_at_each_load_and_where_they_cross():
    verdict = summary_of(CROSSING, users=[1, 2, 4, 16], objective=Objective(ttft_s=1)).verdict
    assert [ranking.best for ranking in verdict.by_load if ranking.winner] == [["quick"], ["quick"], ["batch"]]
    assert sorted(verdict.by_load[2].tied) == ["batch", "quick"]
    assert verdict.winner is None
    assert verdict.sentence.startswith("In end-to-end time, quick wins at 1 and 2 users, by 2.0")
    assert " tie at 4 users; batch wins at 16 users, by " in verdict.sentence
    assert verdict.details == [
        "quick and batch cross between 2 and 16 users, near 4.",
        "batch holds the objective to at least 16 users; quick up to 4 users.",
    ]


def test_a_crossing_is_placed_between_the_loads_that_were_tried():
    [crossing] = summary_of(CROSSING, users=[1, 8]).verdict.crossings
    assert (crossing.low, crossing.high, crossing.near) == (1, 8, pytest.approx(4, rel=0.05))


def test_a_target_that_wins_at_every_load_is_the_winner():
    verdict = summary_of({"slow": Queue(8, 0.4), "fast": Queue(8, 0.2)}, rate=[2, 4]).verdict
    assert (verdict.winner, verdict.crossings) == ("fast", [])


def test_a_target_that_fails_at_a_load_loses_there():
    run, measurements = played(CROSSING, users=[1, 2])
    for measurement in measurements[::2]:
        if (measurement.target, measurement.load) == ("quick", 2):
            measurement.ok, measurement.error = False, "HTTP 503"
    assert summarise(run, measurements).verdict.sentence.endswith("batch wins at 2 users, where the others fail.")


def test_every_tied_target_is_named():
    queues = {"a": Queue(4, 0.5), "b": Queue(4, 0.505), "c": Queue(4, 0.51), "slow": Queue(4, 1)}
    verdict = summary_of(queues, users=4).verdict
    assert verdict.tied == ["a", "b", "c"]
    assert "between a, b and c: " in verdict.sentence and verdict.sentence.endswith("a is clearly ahead of slow.")


@pytest.mark.parametrize(
    ("freedom", "error_rate", "tabled"), [(2, 0.05, 4.303), (5, 0.05, 2.571), (2, 0.01, 9.925), (30, 0.001, 3.646)]
)
def test_students_t_agrees_with_the_tables(freedom, error_rate, tabled):
    assert student_t(freedom, error_rate) == tabled


def test_among_twelve_equals_chance_seldom_puts_one_behind_the_luckiest():
    def share_left_behind(claims):
        rng = random.Random(0)
        left_behind = 0
        for _ in range(200):
            ours, *others = ({repeat: [rng.lognormvariate(0, 0.2)] for repeat in range(3)} for _ in range(12))
            luckiest = min(others, key=lambda times: times[0][0] * times[1][0] * times[2][0])
            left_behind += ratio_interval(luckiest, ours, claims=claims).low > 1
        return left_behind / 200

    assert share_left_behind(claims=11) <= 0.025 < 0.05 < share_left_behind(claims=1)


def test_a_lead_that_is_clear_between_two_need_not_be_among_many():
    def comparison(queues):
        return summary_of(queues, users=1, duration_s=2).verdict.comparisons[0]

    pair = {"a": Queue(1, 0.5, drift=0.02), "b": Queue(1, 0.6, drift=0.02)}
    assert comparison(pair).clear
    assert not comparison(pair | {f"slow{n}": Queue(1, 1) for n in range(20)}).clear


def test_settings_are_unbeaten_unless_another_matches_them_everywhere():
    queues = {"1": Queue(1, 0.1), "2": Queue(2, 0.5), "8": Queue(8, 0.4), "16": Queue(16, 0.4)}
    summary = summary_of(queues, varied="SLOTS", users=[1, 4, 16])
    assert summary.frontier == ["SLOTS=1", "SLOTS=16"]  # Eight slots are as good as 16 until there are more users.


@pytest.mark.parametrize("duration_s", [5, 15, 60])
@pytest.mark.parametrize(("slots", "service_s"), [(1, 0.5), (1, 0.1), (4, 0.8), (16, 2)])
def test_a_sweep_is_within_15_percent_of_the_capacity_or_gives_no_figure(slots, service_s, duration_s):
    for seed in range(3):
        summary = summary_of(
            {"m": Queue(slots, service_s, spread=0.3 * seed)},
            sweep=True,
            rate=1,
            repeats=1,
            duration_s=duration_s,
            seed=seed,
            objective=Objective(ttft_s=30),  # No short stage could break this, however overloaded.
        )
        [result] = summary.results
        if result.max_rate or duration_s == 60:
            assert result.max_rate == pytest.approx(slots / service_s, rel=0.15)
        else:
            assert summary.verdict.sentence == "The run was too short to tell the highest rate of m."
            assert any("try --duration" in notice for notice in summary.notices)


def test_a_rate_whose_backlog_grew_is_not_held_though_every_request_was_good():
    summary = summary_of({"m": Queue(1, 0.1)}, rate=[4, 8, 12], objective=Objective(ttft_s=30))
    [result] = summary.results
    assert [point.figures.good_share for point in result.by_load] == [1, 1, 1]
    assert list(result.capacity.outcomes.values()) == ["held", "held", "backlog grew"]
    assert summary.verdict.sentence == "m holds the objective up to 8 requests a second."


def test_a_single_rate_says_when_its_backlog_grew():
    assert summary_of({"m": Queue(1, 0.1)}, rate=8).notices == []
    assert summary_of({"m": Queue(1, 0.1)}, rate=15).notices == [
        "m: the backlog grew, so a longer run would show longer times."
    ]


def test_a_threshold_must_be_met_at_every_load():
    summary = summary_of(CROSSING, users=[1, 16], thresholds=["e2e_p50_s<1", "max_users>=16"])
    [missed] = summary.missed_thresholds
    assert missed.startswith("quick at 16 users: e2e_p50_s is 1.")


def test_a_threshold_on_the_highest_load_is_missed_once_and_at_no_load():
    summary = summary_of(CROSSING, users=[1, 4, 16], objective=Objective(ttft_s=1), thresholds=["max_users>=16"])
    assert summary.missed_thresholds == ["quick: max_users is 4, and must be >= 16."]


def test_the_cache_hit_rate_is_a_share_of_all_prompt_tokens():
    run, measurements = played({"told": Queue(1, 1, spread=0), "untold": Queue(1, 1)}, users=1, repeats=1)
    measurements[0].cached_tokens = 8
    assert [result.row()["cache_hit_rate"] for result in summarise(run, measurements).results] == [0.08, None]


def test_a_released_run_compares_with_a_new_curve_at_the_load_that_they_share():
    def compared(rates):
        new = played({"new": Queue(8, 0.01)}, rate=rates, duration_s=2, input_tokens=20, output_tokens=8)
        return merge({Path("old"): folder.read_folder(RELEASE / "bench"), Path("new"): new})

    run, measurements = compared([3, 6, 12])
    summary = summarise(run, measurements)
    assert summary.verdict.sentence.startswith("In end-to-end time, new wins at 6 requests a second, by 3.")
    assert {each.load for each in summary.measurements if each.target == "m:big@fast"} == {6}
    with pytest.raises(UsageError, match=r"rate is 6\.0 and"):
        compared([3, 12])


def test_runs_that_read_a_file_differently_point_to_the_note_on_upgrading():
    old, new = played({"old": Queue(1, 1)}), played({"new": Queue(1, 1)})
    old.run.prompts, new.run.prompts = "2 prompts, digest a", "2 prompts, digest b"
    with pytest.raises(UsageError, match="an earlier Paceline read it differently"):
        merge({Path("old"): old, Path("new"): new})


def test_the_folder_has_a_row_for_each_load_and_setting_and_for_each_failure(tmp_path, capsys):
    run, measurements = played({"1": Queue(1, 0.1), "<b>8": Queue(8, 0.4)}, varied="SLOTS", users=[1, 8], duration_s=3)
    run.record_failure("m", {"SLOTS": "many"}, "<i>out of memory")
    folder.write_run(tmp_path, run)
    folder.append_measurements(tmp_path, measurements)
    assert publish(tmp_path) == 0

    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert [(row["target"], row["load"], row["settings"], row["outcome"]) for row in rows] == [
        ("m", "1", "SLOTS=1", "held"),
        ("m", "8", "SLOTS=1", "held"),
        ("m", "1", "SLOTS=<b>8", "held"),
        ("m", "8", "SLOTS=<b>8", "held"),
        ("m", "", "SLOTS=many", "did not start: <i>out of memory"),
    ]
    released_header = (RELEASE / "bench/summary.csv").read_text().splitlines()[0]
    assert ",".join(rows[0]).startswith(released_header)

    point = json.loads((tmp_path / "summary.json").read_text())["targets"][0]["points"][0]
    low, high = point["intervals"]["e2e_p50_s"]
    assert low < 0.1 < high < 0.11
    page = (tmp_path / "report.html").read_text()
    assert "SLOTS=&lt;b&gt;8" in page and "Did not start: &lt;i&gt;out of memory" in page
    assert "SLOTS=many did not start: <i>out of memory" in capsys.readouterr().out
    assert json.loads((tmp_path / "calibration.json").read_text())["targets"] == []


def test_replies_without_output_are_compared_by_requests_a_second(tmp_path, capsys):
    run, measurements = played(CROSSING, users=[1, 8], duration_s=3, endpoint="embeddings")
    whole = [replace(each, ttft_s=None, tpot_s=None, output_tokens=0, max_tokens=0, gaps_s=()) for each in measurements]
    folder.write_run(tmp_path, run)
    folder.append_measurements(tmp_path, whole)
    assert publish(tmp_path) == 0
    assert "quick and batch cross between 1 and 8 users" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "Requests a second" in page and "Output tokens" not in page and "Time to first token" not in page
