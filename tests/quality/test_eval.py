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

KNOWN_ANSWERS = {"org/full": 16, "org/small": 8}  # The quiz has 20 questions.


def number_in(body):
    return int(body["messages"][0]["content"].split()[-1])


def usual(body):
    """Each checkpoint thinks aloud of the right answer, even where it then gives none."""
    number = number_in(body)
    answer = f"It is {number}." if number < KNOWN_ANSWERS[body["model"]] else "No idea"
    return f"<think>{number}</think>{answer}"


def configured(oracle):
    small = {"checkpoint": "org/small", "backends": ["e"], "defaults": {"top_k": 3, "enable_thinking": True}}
    full = {"checkpoint": "org/full", "backends": ["e"]}
    model = {"reference": "full", "min_quality": 0.9, "variants": {"small": small, "full": full}}
    # Injected faults must not open the breaker, or the tests would wait for it to close.
    backend = {"kind": "openai", "url": oracle.url, "health": {"failures": 1000}}
    return {"backends": {"e": backend}, "models": {"m": model}}


def stored_text(folder):
    return "".join(path.read_text() for path in folder.glob("**/*.json*"))


@pytest.fixture(scope="module")
def shared_oracle(module_rig):
    return module_rig.enter_context(Oracle(list(KNOWN_ANSWERS)))


@pytest.fixture(scope="module")
def gateway(module_rig, shared_oracle):
    return module_rig.gateway(configured(shared_oracle))


@pytest.fixture
def oracle(shared_oracle):
    shared_oracle.received.clear()
    shared_oracle.decide = usual
    return shared_oracle


@pytest.fixture
def quiz(gateway, tmp_path):
    """The arguments that put a quiz to the gateway."""
    (tmp_path / "quiz.csv").write_text("question,answer\n" + "".join(f"Say {n},{n}\n" for n in range(20)))
    return ["--url", gateway.url, "--task", "quiz.csv", "--out", "out", "--seeds", "2"]


@pytest.fixture
def evaluate(run, quiz):
    """Returns the summary's rows by their pins."""

    def evaluate(*flags, code=0):
        summary = json.loads(run(*quiz, "--json", *flags, code=code).out)
        return {row["target"]: row for row in summary["variants"]}

    return evaluate


def test_the_suggested_quality_path_holds_for_a_config_in_any_folder(run, quiz, oracle, tmp_path):
    assert f"`quality: {tmp_path.resolve() / 'out'}`" in run(*quiz).out


def test_variants_are_scored_on_the_same_requests(gateway, oracle, evaluate):
    before = gateway.metric("paceline_requests_total", source="eval")
    rows = evaluate("--set", "temperature=0.2")
    small = rows["m:small"]
    assert (rows["m:full"]["score"], small["score"], small["reference"], small["recovery"]) == (0.8, 0.4, "m:full", 0.5)
    assert small["difference_interval"] == pytest.approx([-0.636, -0.164], abs=0.002)
    eventually(lambda: gateway.metric("paceline_requests_total", source="eval") - before == 80)

    def sent_to(checkpoint):
        return {body["seed"]: body | {"model": ""} for body in oracle.bodies if body["model"] == checkpoint}

    sent = sent_to("org/full")
    assert sent == sent_to("org/small")
    assert len(sent) == 40
    first = sent[min(sent)]
    assert (first["temperature"], first["chat_template_kwargs"]) == (0.2, {"enable_thinking": False})


def test_the_folder_holds_records_that_route_and_no_text(oracle, evaluate, tmp_path):
    assert Path(evaluate()["m:small"]["record"]).parent == Path("out/data/quiz/org/small")
    assert "It is" not in stored_text(tmp_path / "out")
    assert "Say" not in stored_text(tmp_path / "out")

    config = configured(oracle)
    config["models"]["m"]["variants"]["small"]["quality"] = "out"
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    assert load_config(tmp_path / "c.yaml").quality_of("m", "small").recovery == 0.5


def test_the_table_compares_each_variant_with_the_chosen_reference(oracle, run, quiz):
    printed = run(*quiz, "--target", "org/full", "--reference", "m:small").out
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert "m:small 0.400 0.112 0 itself - 1.000" in lines
    assert "m:full 0.800 0.092 0 m:small +0.400 (+0.164 to +0.636) 2.000 (0.922 to 3.078)" in lines
    assert "m:full is clearly better than m:small on this task." in lines


def test_a_folder_is_not_resumed_with_other_settings(oracle, run, quiz, caplog):
    run(*quiz, "--target", "m:full", "--set", "temperature=0.2")
    run(*quiz, "--target", "m:full", code=2)
    assert "other questions or settings" in caplog.text


def test_failed_calls_are_not_scored_and_are_asked_again(oracle, evaluate, tmp_path):
    oracle.decide = lambda body: 500 if body["model"] == "org/small" and number_in(body) >= 10 else usual(body)
    small = evaluate(code=1)["m:small"]
    assert (small["failed"], small["score"], small["recovery"], small["record"]) == (20, 0.8, 0.8, None)
    assert next(iter(small["errors"])).startswith("HTTP 50")
    assert "Say" not in stored_text(tmp_path / "out")

    oracle.received.clear()
    oracle.decide = usual
    assert evaluate()["m:small"]["score"] == 0.4
    assert len(oracle.posts) == 20


def test_an_interrupted_run_resumes(oracle, run, quiz, evaluate, tmp_path, caplog):
    release = threading.Event()

    def stall_after_25(body):
        if len(oracle.posts) > 25:
            release.wait()
        return usual(body)

    oracle.decide = stall_after_25
    process = subprocess.Popen([*PACELINE, "eval", *quiz, "--concurrency", "1"], stdout=subprocess.DEVNULL)
    try:
        eventually(lambda: len(oracle.posts) == 26, 60)
        run(*quiz, code=2)
        assert "Another `paceline eval`" in caplog.text
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    finally:
        process.kill()
        release.set()
    answers = tmp_path / "out/answers.jsonl"
    with answers.open("a") as file:
        file.write('{"pin": "m:sm')

    assert sorted(row["score"] for row in evaluate().values()) == [0.4, 0.8]
    assert len(oracle.posts) == 81
    assert len([json.loads(line) for line in answers.read_text().splitlines()]) == 80


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a child to its parent")
@pytest.mark.parametrize(("ending", "code"), [("SIGHUP", 130), pytest.param("SIGKILL", -9, marks=pytest.mark.slow)])
def test_a_gateway_started_for_the_run_ends_with_it(oracle, rig, ending, code):
    release = threading.Event()
    rig.callback(release.set)

    def stall(body):
        release.wait()

    oracle.decide = stall
    config = rig.write("c.yaml", yaml.safe_dump(configured(oracle)))
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    command = rig.start([*PACELINE, "eval", "--config", config, "--out", rig.folder / "out"], free_port())
    signal.signal(signal.SIGHUP, before)
    eventually(lambda: oracle.posts, 90)
    _, gateway = command.family()
    rig.callback(lambda: gateway.is_running() and gateway.kill())

    def has_ended():
        try:
            return gateway.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    command.process.send_signal(getattr(signal, ending))
    assert command.process.wait(60) == code
    eventually(has_ended)


def test_thinking_that_was_cut_short_is_no_answer(oracle, evaluate):
    oracle.decide = lambda body: {"message": {"content": f"Perhaps {number_in(body)}"}, "finish_reason": "length"}
    (row,) = evaluate("--thinking", "--target", "m:full@e", "--set", "seed=null").values()
    assert (row["target"], row["score"], row["truncated"]) == ("m:full@e", 0, 40)
    assert not any("seed" in body for body in oracle.bodies)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "nope"], "Its targets are m:small@e"),
        (["--reference", "m"], "could be m:"),
        (["--set", "top_k=many"], "FIELD=JSON"),
        (["--set", "n=2"], "cannot change `n`"),
    ],
)
def test_bad_usage(run, quiz, caplog, flags, message):
    run(*quiz, *flags, code=2)
    assert message in caplog.text


def test_a_key_that_cannot_be_sent_is_named_but_never_printed(run, quiz, monkeypatch, caplog):
    monkeypatch.setenv("PACELINE_API_KEY", "sk-secret\nsecond line")
    run(*quiz, code=2)
    assert "PACELINE_API_KEY" in caplog.text
    assert "sk-secret" not in caplog.text


def test_an_imported_record_of_another_checkpoint_is_noticed(gateway, run, tmp_path):
    record = write_record(tmp_path / "r.json", "org/full", result(0.5, seeds=[0.4, 0.6]))
    printed = run("--import", record, "--url", gateway.url, "--target", "m", "--json", code=1)
    (row,) = json.loads(printed.out)["scores"]
    assert (row["source"], row["variants"], row["seed_standard_error"]) == ("published", ["m:full"], pytest.approx(0.1))
    assert printed.err == "Note: No score is for m:small: it runs org/small, not org/full.\n"


def test_a_record_that_cannot_be_imported_is_bad_usage(run, caplog):
    run("--import", "nowhere.json", code=2)
    assert "nowhere.json: No such file" in caplog.text
