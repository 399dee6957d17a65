"""Figures, verdicts and reports from made-up records, so that the right answers are known."""

import csv
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gateway.stored.calibration import read_calibration, write_calibration
from loadtests.analysis.calibration import measured_targets
from loadtests.analysis.figures import Distribution
from loadtests.analysis.intervals import ratio_interval
from loadtests.analysis.merge import merge
from loadtests.analysis.summary import summarise
from loadtests.errors import UsageError
from loadtests.records import folder
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Run, RunSetup, Stage
from loadtests.report.publish import publish
from loadtests.report.summary_files import summary_document
from loadtests.run.resume import interrupted_run
from loadtests.workload.profile import Objective, Profile


def made_up(slowness, *, noise=0.02, seed=0, count=20, **settings):
    """A run in which each target's requests take `slowness[target]` seconds, a fifth of it to the first token."""
    profile, rng, records = Profile(**settings), random.Random(seed), []
    targets = [BenchTarget(name, "http://engine/v1", "m") for name in slowness]
    run = Run(
        setups=[RunSetup("", "today", {}, "a CPU")], profile_name="p", profile=profile, targets=targets, complete=True
    )
    for repeat in range(profile.repeats):
        for name, seconds in slowness.items():
            load = {"users": profile.users, "rate": profile.rate}
            stage = Stage(index=len(run.stages), target=name, repeat=repeat, duration_s=10, complete=True, **load)
            run.stages.append(stage)
            for number in range(count):
                e2e_s = seconds * rng.lognormvariate(0, noise)
                times = {"offset_s": 5 * number / count, "ttft_s": e2e_s / 5, "tpot_s": e2e_s / 50, "e2e_s": e2e_s}
                tokens = {"prompt_tokens": 9, "output_tokens": 41, "max_tokens": 41, "gaps_s": [0.1] * 40}
                records.append(Measurement(target=name, ok=True, stage=stage.index, **times, **tokens))
    return folder.MeasuredRun(run, records)


def fail(record, error="HTTP 500: boom"):
    record.ok, record.error = False, error


@pytest.mark.parametrize(("rank", "needed"), [(50, 1), (90, 29), (95, 59), (99, 299)])
def test_a_percentile_needs_a_sample_that_supports_it(rank, needed):
    assert Distribution({1.0: needed - 1}).percentile(rank) is None
    assert Distribution(Counter(range(needed))).percentile(rank) == pytest.approx((needed - 1) * rank / 100)


@pytest.mark.parametrize("seed", range(20))
def test_counted_gaps_give_the_figures_of_all_the_gaps(seed):
    rng = random.Random(seed)
    run, records = made_up({"a": 1})
    for record in records:
        record.gaps_s = [round(rng.expovariate(500), 4) for _ in range(rng.randrange(30))]
    fail(records[0])
    gaps_s = [gap_s for record in records[1:] for gap_s in record.gaps_s]

    summary = summarise(run, iter(records))
    times = summary.results[0].overall.figures.times
    assert times["gap_mean_s"] == pytest.approx(np.mean(gaps_s))
    assert [times[f"gap_p{rank}_s"] for rank in (50, 90, 99)] == pytest.approx(np.percentile(gaps_s, [50, 90, 99]))
    assert not any(measurement.gaps_s for measurement in summary.measurements)


def test_failures_and_slow_requests_count_against_goodput_and_warm_ups_nowhere():
    run, records = made_up({"a": 1}, noise=0, repeats=2)
    run.stages[1].warmup = True
    fail(records[0])
    records[1].ttft_s = 3
    records[2].cancelled = True
    (row,) = summary_document(summarise(run, records))["targets"]
    assert (row["requests"], row["failed"], row["errors"]) == (19, 1, {"HTTP 500: boom": 1})
    assert (row["requests_per_s"], row["goodput_per_s"], row["output_tokens_per_s"]) == (1.8, 1.7, 73.8)
    assert row["good_share"] == 17 / 19


def test_throughput_counts_the_time_that_a_backlog_took():
    run, records = made_up({"a": 1}, noise=0, repeats=1)
    records[0].e2e_s = 40
    assert summarise(run, records).results[0].row()["requests_per_s"] == 0.5


@pytest.mark.parametrize("repeats", [3, 6])
def test_the_interval_covers_the_truth_95_times_in_100_despite_drift_between_repeats(repeats):
    rng = random.Random(0)

    def target(seconds):
        drifts = [rng.lognormvariate(0, 0.1) for _ in range(repeats)]
        return dict(enumerate([seconds * drift * rng.lognormvariate(0, 0.3) for _ in range(20)] for drift in drifts))

    found = [ratio_interval(target(1), target(1.2)) for _ in range(1000)]
    assert 930 <= sum(low <= 1.2 <= high for _, low, high in found) <= 970


@pytest.mark.parametrize("repeats", [1, 2, 3])
@pytest.mark.parametrize(("slowness", "winner"), [(1, None), (1.04, None), (1.2, "a"), (0.8, "b")])
def test_a_winner_needs_more_than_the_margin(slowness, winner, repeats):
    verdict = summarise(*made_up({"a": 1, "b": slowness}, repeats=repeats)).verdict
    assert verdict.winner == winner
    assert ("no clear difference" in verdict.sentence) == (winner is None)


def test_the_verdict_in_words():
    def sentence(slowness, **options):
        return summarise(*made_up(slowness, noise=0, **options)).verdict.sentence

    assert sentence({"b": 1.8, "a": 1}, metric="ttft") == (
        "a reaches the first token 1.80 times sooner than b, 95% interval 1.80 to 1.80."
    )
    assert sentence({"a": 1, "b": 1.01, "c": 2}).endswith(
        "1.01 to 1.01, allowing for the 3 tried; a is clearly ahead of c."
    )
    assert sentence({"a": 1}) == "a has a median end-to-end time of 1.00 s."
    assert sentence({"a": 1, "b": 2}, count=1, repeats=1).startswith("No verdict: too few requests")


def test_a_target_cannot_win_by_failing_or_by_writing_less():
    run, records = made_up({"flaky": 1, "steady": 2})
    for record in records[:12]:
        fail(record)
    verdict = summarise(run, records).verdict
    assert verdict.leader == "steady" and "flaky failed 20% of its requests" in verdict.sentence

    run, records = made_up({"terse": 1, "full": 1})
    for record in records:
        if record.target == "terse":
            record.output_tokens, record.e2e_s = 20, record.e2e_s / 2
    summary = summarise(run, records)
    assert (summary.verdict.metric, summary.verdict.winner) == ("tpot", None)
    assert "terse: output length was not held in 60 of 60 replies." in summary.notices


@pytest.mark.parametrize(("metric", "winner"), [("e2e", None), ("ttft", "silent")])
def test_a_target_without_usage_cannot_win_on_end_to_end_time(metric, winner):
    run, records = made_up({"silent": 1, "counted": 2}, metric=metric)
    for record in records:
        if record.target == "silent":
            record.output_tokens = record.tpot_s = None
    verdict = summarise(run, records).verdict
    assert (verdict.leader, verdict.winner) == (winner, winner)
    assert ("replies from silent carry no usage" in verdict.sentence) == (winner is None)


@pytest.mark.parametrize(("count", "noticed"), [(58, True), (59, False)])
def test_a_sweep_says_when_its_rate_rests_on_too_few_requests(count, noticed):
    run, records = made_up({"a": 1}, sweep=True, rate=1, repeats=1, count=count)
    run.stages[0].rate = 1
    assert (
        any(f"{count} requests, too few to show that 95%" in one for one in summarise(run, records).notices) == noticed
    )


@pytest.mark.parametrize(
    ("stage", "lag_s", "fault"),
    [
        ({"cpu_share": 0.89, "loop_lag_ms": {0: 995, 400: 5}}, 0.04, None),
        ({"cpu_share": 0.91}, 0, "CPU-bound"),
        ({"loop_lag_ms": {0: 980, 60: 20}}, 0, "lagged"),
        ({}, 0.06, "lagged"),
    ],
)
def test_a_generator_that_fell_behind_makes_the_run_invalid(stage, lag_s, fault):
    run, records = made_up({"a": 1})
    for name, value in stage.items():
        setattr(run.stages[0], name, value)
    for record in records[:3]:
        record.lag_s = lag_s
    summary = summarise(run, records)
    assert summary.exit_code == (3 if fault else 0)
    assert not fault or fault in summary.faults[0]


@pytest.mark.parametrize(
    ("rule", "code"), [("e2e_p95_s<2", 0), ("e2e_p50_s < .5", 1), ("e2e_p99_s<2", 1), ("failed<=0", 0)]
)
def test_a_threshold_fails_when_missed_or_not_measurable(rule, code):
    assert summarise(*made_up({"a": 1}, thresholds=[rule])).exit_code == code


def test_a_sweep_shows_each_target_at_the_highest_rate_that_held():
    run, records = made_up({"a": 1, "b": 1}, sweep=True, rate=1, objective=Objective(ttft_s=1), count=30)
    for stage in run.stages:
        stage.rate = 2**stage.repeat
    for record in records:
        if run.stages[record.stage].rate > {"a": 2, "b": 1}[record.target]:
            record.ttft_s = 5
    summary = summarise(run, records)
    assert [(result.max_rate, result.overall.figures.good_share) for result in summary.results] == [(2, 1), (1, 1)]
    assert summary.verdict.sentence.startswith("a holds the objective up to 2 requests a second; b up to 1")


def test_runs_made_apart_give_the_same_verdict_or_say_why_not():
    together = summarise(*made_up({"a": 1, "b": 1.2}, noise=0)).verdict.sentence
    apart = merge({Path("x"): made_up({"a": 1}, noise=0), Path("y"): made_up({"b": 1.2}, noise=0, warmup_s=9)})
    assert summarise(*apart).verdict.sentence == together.removesuffix(".") + " (not interleaved)."

    run, _ = merge({Path("x"): made_up({"a": 1}), Path("y"): made_up({"a": 1})})
    assert [target.name for target in run.targets] == ["a (x)", "a (y)"]
    with pytest.raises(UsageError, match="don't match: users is 4 and 8"):
        merge({Path("x"): made_up({"a": 1}), Path("y"): made_up({"b": 1}, users=8)})
    with pytest.raises(UsageError, match="sweep is True and False"):
        merge({Path("x"): made_up({"a": 1}, sweep=True, rate=1), Path("y"): made_up({"b": 1}, rate=1)})


def test_calibration_counts_the_company_that_each_request_had():
    run, (first, second) = made_up({"a": 1}, count=2, repeats=1)
    first.offset_s, first.ttft_s, first.e2e_s = 0, 1, 3
    second.offset_s, second.lag_s, second.queue_s, second.ttft_s, second.e2e_s = 0.2, 0.1, 0.2, 1.8, 5.8
    (measured,) = measured_targets(run, [first, second])
    assert (measured.backend, measured.url, measured.served_name) == (None, "http://engine", "m")
    assert [(each.concurrency, each.ahead, each.ttft_s) for each in measured.samples] == [(2, 0, 1), (1.25, 1, 1.5)]


def test_the_gateway_reads_the_calibration_that_bench_writes(tmp_path):
    measured = measured_targets(*made_up({"a": 1}, count=100))
    write_calibration(tmp_path, measured)
    assert read_calibration(tmp_path) == measured
    assert len(measured[0].samples) == 200


def test_users_text_stays_text_in_the_page_the_terminal_and_the_spreadsheet(tmp_path, capsys):
    name = "=1+1 <script>$x[/b]"
    run, records = made_up({name: 1, "b": 2})
    fail(records[0], "<img src=x>")
    folder.write_run(tmp_path, run)
    folder.append_measurements(tmp_path, records)
    with (tmp_path / "requests.jsonl").open("a") as file:
        file.write('{"target": "cut sho')
    assert publish(tmp_path) == 0

    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and page.count("<svg") == 3
    assert not any(text in page for text in ("<script", "<img", 'href="http', "@import"))
    assert name in capsys.readouterr().out
    assert next(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))["target"] == "'" + name


@pytest.mark.filterwarnings("error")
def test_a_run_stopped_before_anything_was_measured_still_reports(tmp_path, capsys):
    run, _ = made_up({"a": 1, "b": 1}, sweep=True, rate=1)
    run.stages, run.complete = [], False
    folder.write_run(tmp_path, run)
    folder.append_measurements(tmp_path, [])
    assert publish(tmp_path) == 1
    assert "stopped early" in capsys.readouterr().out


@pytest.fixture
def stored_run(tmp_path):
    run, records = made_up({"a": 1})
    run.complete = False
    folder.write_run(tmp_path, run)
    folder.append_measurements(tmp_path, records)
    return tmp_path


def test_a_damaged_run_is_not_resumed(stored_run):
    assert interrupted_run(stored_run)
    path = stored_run / "run.json"
    path.write_bytes(path.read_bytes().replace(b'"a"', b'"\xe9"'))
    assert interrupted_run(stored_run) is None


def test_a_blank_line_does_not_keep_a_run_from_resuming(stored_run):
    path = stored_run / "requests.jsonl"
    path.write_bytes(b"\n" + path.read_bytes())
    folder.drop_measurements(stored_run, from_stage=1)
    assert [each.stage for each in folder.read_folder(stored_run).measurements] == [0] * 20


def test_a_result_that_cannot_be_written_is_named(stored_run):
    (stored_run / "summary.csv").mkdir()
    with pytest.raises(UsageError, match=r"Cannot write results to .*summary\.csv"):
        publish(stored_run)


def test_an_earlier_run_in_the_folder_is_kept(tmp_path):
    for text in "ab":
        (tmp_path / "requests.jsonl").write_text(text)
        folder.prepare_folder(tmp_path)
    assert [path.read_text() for path in sorted(tmp_path.glob("**/requests.jsonl"))] == ["a", "b", ""]
