"""Every file that a release wrote still opens, through the commands that a user would run."""

import csv
import json
import os
import shutil
import subprocess

import pytest
import yaml

from loadtests.records.folder import read_run
from testbed.servers import PACELINE
from tests.released.support import API_KEY, KEY_HEADER, RELEASE, start_gateway


def paceline(*arguments, cwd):
    environment = os.environ | {"PACELINE_API_KEY": API_KEY}
    return subprocess.run([*PACELINE, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def targets_of(gateway):
    backends = gateway.get("/admin/backends", headers=KEY_HEADER).json()["backends"]
    return {target["name"]: target for backend in backends for target in backend["targets"]}


def assert_holds(found, released):
    """A later release may add keys to a document, but must keep each released value."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(found[key], value)
    elif isinstance(released, list):
        for found_item, released_item in zip(found, released, strict=True):
            assert_holds(found_item, released_item)
    else:
        assert found == pytest.approx(released)


def test_the_config_serves_each_variant_from_its_engine(gateway, engines):
    for pin, backend in [("m:big", "fast"), ("team:small", "slow")]:
        reply = gateway.chat(model=pin, headers=KEY_HEADER)
        assert reply.status_code == 200
        assert reply.headers["x-paceline-backend"] == backend
        assert engines[backend].requests()[-1]["body"]["top_k"] == 20
    assert gateway.chat().status_code == 401
    assert list(targets_of(gateway)) == ["m:big@fast", "m:small@slow"]


@pytest.mark.slow
def test_the_request_log_replays_as_a_trace(gateway, release):
    flags = ["--target", "m:big", "--warmup", "0", "--repeats", "1", "--out", "replay"]
    done = paceline("bench", "--url", gateway.url, "--trace", "trace.log", *flags, cwd=release)
    assert done.returncode in (0, 3), done.stderr  # On a busy machine the run counts as invalid, which is 3.

    def sizes(requests):
        return sorted((request["prompt_tokens"], request["output_tokens"]) for request in requests)

    assert sizes(read_lines(release / "replay/requests.jsonl")) == sizes(read_lines(RELEASE / "trace.log"))


def test_the_report_gives_the_released_figures(release):
    folder = shutil.copytree(RELEASE / "bench", release / "reported")
    (folder / "summary.csv").unlink()
    (folder / "summary.json").unlink()
    done = paceline("report", folder, cwd=release)
    assert done.returncode == 0, done.stderr
    assert_holds(read_table(folder / "summary.csv"), read_table(RELEASE / "bench/summary.csv"))
    released = json.loads((RELEASE / "bench/summary.json").read_text())
    assert_holds(json.loads((folder / "summary.json").read_text()), released)


def test_a_closed_loop_that_names_no_version_is_read_as_the_release_read_it(tmp_path):
    run = json.loads((RELEASE / "bench/run.json").read_text())
    run.pop("version")
    run["profile"] |= {"rate": None, "users": 3}
    run["stages"] = [stage | {"rate": None} for stage in run["stages"]]
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert {stage.load for stage in read_run(tmp_path).stages} == {3}


def test_the_eval_folder_resumes_with_nothing_left_to_ask(gateway, engines, release):
    def requests_received():
        return [len(engine.requests()) for engine in engines.values()]

    before = requests_received()
    flags = ["--task", "task.jsonl", "--seeds", "2", "--out", "eval", "--json"]
    done = paceline("eval", "--url", gateway.url, *flags, cwd=release)
    assert done.returncode == 0, done.stderr
    assert "48 of 48 answers" in done.stderr
    assert requests_received() == before
    assert (release / "eval/answers.jsonl").read_bytes() == (RELEASE / "eval/answers.jsonl").read_bytes()

    summary = json.loads((RELEASE / "eval/summary.json").read_text())
    assert_holds(json.loads(done.stdout), summary)
    for variant in summary["variants"]:
        record = json.loads((RELEASE / variant["record"]).read_text())
        del record["evaluation_id"], record["retrieved_timestamp"], record["eval_library"]["version"]
        assert_holds(json.loads((release / variant["record"]).read_text()), record)


@pytest.fixture(scope="module")
def informed_targets(module_rig, engines, release):
    """The targets of a gateway that has served nothing, but was given the calibration and the quality records."""
    config = yaml.safe_load((RELEASE / "paceline.yaml").read_text())
    config["server"]["request_log"] = "off"
    config["models"]["m"]["reference"] = "big"
    config["models"]["m"]["variants"]["small"]["quality"] = str(RELEASE / "eval")
    path = release / "informed.yaml"
    path.write_text(yaml.safe_dump(config))
    return targets_of(start_gateway(module_rig, engines, path, "--calibration", RELEASE / "bench"))


def test_the_calibration_teaches_a_gateway_the_measured_speeds(informed_targets):
    for row in read_table(RELEASE / "bench/summary.csv"):
        speed = informed_targets[row["target"]]["speed"]
        assert speed["decode_tokens_per_s"] == pytest.approx(1 / float(row["tpot_mean_s"]), rel=0.1)


def test_the_quality_records_give_a_variant_its_quality(informed_targets):
    small = informed_targets["m:small@slow"]
    assert (small["quality"], small["quality_source"], small["reference"]) == (1.0, "measured", "m:big")
