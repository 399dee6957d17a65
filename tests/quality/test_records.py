"""Reading, writing and comparing EEE records."""

import json

import pytest

from gateway.stored.eee import writer
from gateway.stored.eee.reader import RecordError, read_scores
from gateway.stored.eee.recovery import recovery
from tests.quality.support import result, write_record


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


def test_any_value_will_do_in_the_fields_that_no_figure_depends_on(tmp_path):
    odd = result(0.5, min_score="-Infinity", score_type=None) | {"source_data": ["a url"], "generation_config": "none"}
    (read,) = read_scores(write_record(tmp_path / "r.json", "a/b", odd, evaluation_id=7))
    assert read.value == 0.5


@pytest.mark.parametrize(
    ("checkpoint", "folder"),
    [("Org/Big", "Org/Big"), ("hf.co/org/repo:Q4_K_M", "org/repo_Q4_K_M"), ("../weights/con", "local/x-con")],
)
def test_a_written_record_reads_back_whatever_its_checkpoint_is_called(tmp_path, checkpoint, folder):
    measured = writer.MeasuredScore(
        pin="m:v@gpu",
        variant="m:v",
        checkpoint=checkpoint,
        backend_kinds=["vllm"],
        task="my quiz",
        task_digest="abc",
        questions=4,
        settings={},
        value=0.625,
        standard_error=None,
        seed_scores={1: 0.5, 2: 0.75},
        call_counts={},
    )
    assert writer.write_record(tmp_path, measured).parent == tmp_path / "data/my_quiz" / folder
    (read,) = read_scores(tmp_path)
    assert (read.checkpoint, read.variant, read.source) == (checkpoint, "m:v", "measured")
    assert (read.value, read.standard_error, read.seed_scores) == (0.625, None, [0.5, 0.75])
