"""Quality against speed in the bench report."""

import json
import shutil
import subprocess

import pytest

from testbed.servers import PACELINE
from tests.released.support import RELEASE


def test_the_report_keeps_a_slower_target_that_answers_better(tmp_path):
    folder = shutil.copytree(RELEASE / "bench", tmp_path / "bench")
    run = json.loads((folder / "run.json").read_text())
    fast, slow = run["targets"]
    fast["quality"] = 0.9
    slow["quality"] = 1.0
    (folder / "run.json").write_text(json.dumps(run))
    summary = json.loads(subprocess.check_output([*PACELINE, "report", folder, "--json"]))
    assert sorted(summary["unbeaten"]) == ["m:big@fast", "m:small@slow"]
    assert "Quality against speed" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("method", "unbeaten"),
    [("teacher_forced", ["m:big@fast"]), ("first_difference", ["m:big@fast", "m:small@slow"])],
)
def test_the_report_takes_agreements_and_compares_only_those_of_one_method(tmp_path, method, unbeaten):
    folder = shutil.copytree(RELEASE / "bench", tmp_path / "bench")
    big, small = (target["checkpoint"] for target in json.loads((folder / "run.json").read_text())["targets"])
    floor = {"target": "m:big", "checkpoint": big, "method": "teacher_forced", "top1_agreement": 0.99}
    row = {"target": "m:small", "checkpoint": small, "method": method, "top1_agreement": 0.8}
    floor["reference"] = row["reference"] = "m:big"
    (tmp_path / "summary.json").write_text(json.dumps({"version": 1, "noise_floors": [floor], "fidelity": [row]}))
    summary = json.loads(subprocess.check_output([*PACELINE, "report", folder, "--fidelity", tmp_path, "--json"]))
    assert [target["quality"] for target in summary["targets"]] == [0.99, 0.8]
    assert sorted(summary["unbeaten"]) == unbeaten
    assert f"80% ({method})" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_the_report_marks_what_nothing_beats_on_both(rig, tmp_path):
    fast = rig.engine(step=0.002)
    slow = rig.engine(step=0.1)
    variants = {"full": (slow, 1.0), "<small>": (fast, 0.9), "worst": (rig.engine(step=0.05), 0.8), "new": (fast, None)}
    backends = {f"e{n}": {"kind": "vllm", "url": engine.url} for n, (engine, _) in enumerate(variants.values())}
    model = {
        name: {"checkpoint": "m", "backends": [backend], "quality": quality}
        for backend, (name, (_, quality)) in zip(backends, variants.items(), strict=True)
    }
    gateway = rig.gateway({"backends": backends, "models": {"m": {"variants": model}}})
    load = ["--users", "1", "--duration", "1", "--warmup", "0", "--repeats", "1", "--output-tokens", "10"]
    command = [*PACELINE, "bench", "--url", gateway.url, *load, "--metric", "e2e", "--out", tmp_path, "--json"]
    summary = json.loads(subprocess.run(command, capture_output=True).stdout)

    assert [target["quality"] for target in summary["targets"]] == [1.0, 0.9, 0.8, None]
    assert summary["unbeaten"] == ["m:full@e0", "m:<small>@e1"]
    page = (tmp_path / "report.html").read_text()
    assert "Quality against speed" in page
    assert "<small>" not in page
