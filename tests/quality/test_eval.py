"""`paceline eval`, through a real gateway."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import yaml

from gateway.config.load import load_config
from testbed.servers import PACELINE, eventually, free_port
from tests.quality.support import Oracle, result, write_record


def number_in(body):
    return int(body["messages"][0]["content"].split()[-1])


def usual(body):
    """`org/full` knows 16 of the 20 answers, and `org/small` 8. Each thinks aloud of the right one."""
    number = number_in(body)
    return f"<think>{number}</think>" + (
        f"It is {number}." if number < (16 if "full" in body["model"] else 8) else "No idea"
    )


@pytest.fixture(scope="module")
def fleet(module_rig):
    oracle = module_rig.enter_context(Oracle(["org/full", "org/small"]))
    module_rig.callback(oracle.shutdown)
    small = {"checkpoint": "org/small", "backends": ["e"], "defaults": {"top_k": 3, "enable_thinking": True}}
    model = {
        "reference": "full",
        "min_quality": 0.9,
        "variants": {"small": small, "full": {"checkpoint": "org/full", "backends": ["e"]}},
    }
    config = {"backends": {"e": {"kind": "openai", "url": oracle.url}}, "models": {"m": model}}
    return oracle, module_rig.gateway(config), config


@pytest.fixture
def oracle(fleet):
    fleet[0].bodies, fleet[0].answer = [], usual
    return fleet[0]


@pytest.fixture
def command(fleet, tmp_path):
    (tmp_path / "quiz.csv").write_text("question,answer\n" + "".join(f"Say {n},{n}\n" for n in range(20)))
    return [*PACELINE, "eval", "--url", fleet[1].url, "--task", "quiz.csv", "--out", "out", "--seeds", "2", "--json"]


@pytest.fixture
def evaluate(command, tmp_path):
    def evaluate(*flags, code=0):
        done = subprocess.run([*command, *flags], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return {row["target"]: row for row in json.loads(done.stdout)["variants"]} if done.stdout else done.stderr

    return evaluate


def test_variants_get_the_same_requests_and_their_records_route(fleet, oracle, evaluate, tmp_path):
    _, gateway, config = fleet
    before = gateway.metric("paceline_requests_total", source="eval")
    rows = evaluate("--set", "temperature=0.2")
    small = rows["m:small"]
    assert (rows["m:full"]["score"], small["score"], small["reference"], small["recovery"]) == (0.8, 0.4, "m:full", 0.5)
    assert small["difference_interval"] == pytest.approx([-0.636, -0.164], abs=0.002)
    assert gateway.metric("paceline_requests_total", source="eval") - before == 80

    sent = [
        sorted((body | {"model": ""} for body in oracle.bodies if body["model"] == name), key=lambda body: body["seed"])
        for name in oracle.models
    ]
    assert sent[0] == sent[1]
    assert len({body["seed"] for body in sent[0]}) == 40
    assert (sent[0][0]["temperature"], sent[0][0]["chat_template_kwargs"]) == (0.2, {"enable_thinking": False})
    assert not any("It is" in path.read_text() or "Say" in path.read_text() for path in tmp_path.glob("out/**/*.json*"))

    assert Path(small["record"]).parent == Path("out/data/quiz/org/small")
    routed = yaml.safe_load(yaml.safe_dump(config))
    routed["models"]["m"]["variants"]["small"]["quality"] = "out"
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(routed))
    assert load_config(tmp_path / "c.yaml").quality_of("m", "small").recovery == 0.5
    assert "other questions or settings" in evaluate(code=2)


def test_failed_calls_are_not_scored_and_are_asked_again(oracle, evaluate, tmp_path):
    oracle.answer = lambda body: 500 if "small" in body["model"] and number_in(body) >= 10 else usual(body)
    small = evaluate(code=1)["m:small"]
    assert (small["failed"], small["score"], small["recovery"], small["record"]) == (20, 0.8, 0.8, None)
    assert next(iter(small["errors"])).startswith("HTTP 50")
    assert not any("Say" in path.read_text() for path in tmp_path.glob("out/**/*.json*"))

    oracle.bodies, oracle.answer = [], usual
    assert evaluate()["m:small"]["score"] == 0.4
    assert len(oracle.bodies) == 20


def test_an_interrupted_run_resumes(oracle, command, evaluate, tmp_path):
    release = threading.Event()
    oracle.answer = lambda body: (len(oracle.bodies) <= 25 or release.wait(60)) and usual(body)
    process = subprocess.Popen([*command, "--concurrency", "1"], cwd=tmp_path, stdout=subprocess.DEVNULL)
    try:
        eventually(lambda: len(oracle.bodies) == 26, 60)
        assert "Another `paceline eval`" in evaluate(code=2)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 130
    finally:
        process.kill()
        release.set()
    with (tmp_path / "out/answers.jsonl").open("a") as file:
        file.write('{"pin": "m:sm')

    assert sorted(row["score"] for row in evaluate().values()) == [0.4, 0.8]
    assert len(oracle.bodies) == 81
    assert len([json.loads(line) for line in (tmp_path / "out/answers.jsonl").read_text().splitlines()]) == 80


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a child to its parent")
@pytest.mark.parametrize(("ending", "code"), [("SIGHUP", 130), ("SIGKILL", -9)])
def test_a_gateway_started_for_the_run_ends_with_it(fleet, oracle, rig, ending, code):
    release = threading.Event()
    rig.callback(release.set)
    oracle.answer = lambda body: release.wait(60) and ""
    command = [
        *PACELINE,
        "eval",
        "--config",
        rig.write("c.yaml", yaml.safe_dump(fleet[2])),
        "--out",
        rig.folder / "out",
    ]
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    run = rig.start(command, free_port())
    signal.signal(signal.SIGHUP, before)
    eventually(lambda: oracle.bodies, 90)
    (gateway,) = run.family()[1:]
    rig.callback(lambda: gateway.is_running() and gateway.kill())

    def has_ended():
        try:
            return gateway.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    run.process.send_signal(getattr(signal, ending))
    assert run.process.wait(60) == code
    eventually(has_ended)


def test_thinking_that_was_cut_short_is_no_answer(oracle, evaluate):
    oracle.answer = lambda body: {"message": {"content": f"Perhaps {number_in(body)}"}, "finish_reason": "length"}
    (row,) = evaluate("--thinking", "--target", "m:full@e", "--set", "seed=null").values()
    assert (row["target"], row["score"], row["truncated"]) == ("m:full@e", 0, 40)
    assert not any("seed" in body for body in oracle.bodies)


def test_bad_usage(evaluate):
    assert "Its targets are m:small@e" in evaluate("--target", "nope", code=2)
    assert "FIELD=JSON" in evaluate("--set", "top_k=many", code=2)


def test_an_imported_record_of_another_checkpoint_is_noticed(fleet, tmp_path):
    record = write_record(tmp_path / "r.json", "org/full", result(0.5, seeds=[0.4, 0.6]))
    command = [*PACELINE, "eval", "--import", record, "--url", fleet[1].url, "--target", "m", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    (row,) = json.loads(done.stdout)["scores"]
    assert (row["source"], row["variants"], row["seed_standard_error"]) == ("published", ["m:full"], pytest.approx(0.1))
    assert (done.returncode, done.stderr) == (1, "Note: No score is for m:small: it runs org/small, not org/full.\n")
