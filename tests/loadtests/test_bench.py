"""`paceline bench` and `paceline report`, with real Locust processes, against bare simulated engines."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from testbed.servers import PACELINE, eventually, free_port
from tests.loadtests.support import web_server


@pytest.mark.slow
def test_it_compares_servers_on_the_same_salted_load(rig, bench, out):
    fast = rig.engine(step=0.005, cache_tokens=10_000)
    slow = rig.engine(step=0.04, reasoning_tokens=4, tokens_per_chunk=2, model="other")
    targets = [f"--target=fast={fast.url}", f"--target=slow={slow.url}/v1/", f"--target=off=127.0.0.1:{free_port()}"]
    load = ["--rate=10", "--duration=0.6", "--warmup=0.2", "--repeats=3", "--input-tokens=40", "--output-tokens=8"]
    done = bench(*targets, *load, "--threshold", "e2e_p50_s<0.001", code=1, env={"PACELINE_API_KEY": "secret"})

    for text in ("Time to first token", "Time per output token", "End-to-end", "tokens a second", "Skipped off"):
        assert text in done.stdout
    assert "MISSED THRESHOLD: slow" in done.stdout
    assert "slow: chunks hold several tokens, so time per token may read 14% low" in done.stdout
    assert {"report.html", "summary.csv", "calibration.json"} <= {path.name for path in out.path.iterdir()}
    assert [(row["target"], row["requests"]) for row in out.json("summary")["targets"]] == [("fast", 18), ("slow", 18)]

    records = out.records()
    assert len(records) == len(fast.requests()) + len(slow.requests()) == 40
    assert all((each["ok"], each["prompt_tokens"], each["output_tokens"]) == (True, 40, 8) for each in records)
    schedules = [
        sorted((each["warmup"], each["repeat"], each["offset_s"]) for each in records if each["target"] == name)
        for name in ("fast", "slow")
    ]
    assert schedules[0] == schedules[1]
    assert all(each["first_answer_s"] >= each["ttft_s"] >= 0.08 for each in records if each["target"] == "slow")

    sent = sorted(fast.requests() + slow.requests(), key=lambda request: request["at"])
    assert not any(request["cached"] for request in sent)
    assert len({request["body"]["messages"][0]["content"] for request in sent}) == 40
    assert all(request["headers"]["x-paceline-source"] == "bench" for request in sent)
    assert not any("authorization" in request["headers"] for request in sent)
    assert max(each["last_token_at"] for each in fast.requests()[:8]) < slow.requests()[0]["at"]


@pytest.mark.slow
def test_arrivals_do_not_wait_for_an_overloaded_engine(rig, out):
    engine = rig.engine(step=0.01, slots=1, fault="stall")  # nothing ends until all have arrived
    flags = [f"--target=m={engine.url}", "--rate=40", "--duration=0.5", "--warmup=0", "--repeats=1"]
    run = rig.start([*PACELINE, "bench", "--out", out.path, "--output-tokens=5", *flags], free_port())
    eventually(lambda: len(engine.requests()) == 20, 90)
    engine.set(fault="none")
    out.check_exit(run.process.wait(60), 0, run.log.read_text())
    assert [record["ok"] for record in out.records()] == [True] * 20
    released = max(request["at"] for request in engine.requests())
    assert max(record["time"] + record["ttft_s"] for record in out.records()) > released + 18 * 0.05


@pytest.mark.slow
def test_every_kind_of_failure_gets_a_record(rig, bench, out):
    expected = {
        "http500": "HTTP 500: injected fault",
        "reset": "connection failed",
        "cut": "connection failed",
        "truncate": "without a finish reason",
        "error-event": "error in the stream: injected fault",
    }
    targets = [f"--target={fault}={rig.engine(step=0.005, fault=fault).url}" for fault in expected]
    summary = json.loads(bench(*targets, "--rate", 20, "--duration", 0.1, "--json", code=1).stdout)
    assert Counter(record["target"] for record in out.records()) == dict.fromkeys(expected, 2)
    assert all(not record["ok"] and expected[record["target"]] in record["error"] for record in out.records())
    assert [row["goodput_per_s"] for row in summary["targets"]] == [0] * 5


@pytest.mark.slow
def test_a_stall_times_out(rig, bench, out):
    profile = rig.write("p.yaml", "timeout_s: 0.2\nrate: 1")
    bench(f"--target=m={rig.engine(step=0.005, fault='stall').url}", "--profile", profile, code=1)
    assert [record["error"] for record in out.records()] == ["not done in 0.2 s"]


@pytest.fixture
def strict_server():
    """Wants a key, refuses fields that it does not know, and ends its streams by closing the connection."""

    def answer(request):
        if request.headers["authorization"] != "Bearer secret":
            return 401, ""
        if request.command == "GET":
            return 200, json.dumps({"data": [{"id": "a"}, {"id": "b"}]})
        if "ignore_eos" in json.loads(request.body):
            return 400, '{"error": {"message": "Unknown parameter: ignore_eos"}}'
        choices = [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]
        usage = {"prompt_tokens": 3, "completion_tokens": 2}
        return 200, f"data: {json.dumps({'choices': choices, 'usage': usage})}\n\n"

    with web_server(answer) as url:
        yield url


def test_a_keyed_server_needs_its_key_and_one_of_its_models(strict_server, refusal, monkeypatch):
    assert "PACELINE_API_KEY" in refusal(f"--target=a={strict_server}", code=2)
    monkeypatch.setenv("PACELINE_API_KEY", "secret")
    assert "serves a, b: name one" in refusal(f"--target=c={strict_server}", code=2)


@pytest.mark.slow
def test_a_strict_server_is_measured_and_its_free_lengths_are_flagged(strict_server, bench, out):
    done = bench(f"--target=b={strict_server}", "--rate=20", "--duration=0.2", env={"PACELINE_API_KEY": "secret"})
    assert "not held in 4 of 4 replies" in done.stdout
    assert not any("secret" in path.read_text() for path in out.path.iterdir())


@pytest.mark.slow
def test_runs_made_apart_are_compared(rig, bench, out):
    engine, prompts = rig.engine(step=0.002), rig.write("prompts.txt", "my private words")
    load = [f"--target=m={engine.url}", "--prompts", prompts, "--rate", 60, "--duration", 0.2]
    bench(*load, "--label", "before")
    engine.set(fault="http500")
    bench(*load, "--label", "after", code=1)
    assert {record["error"] for record in out.records()} == {"HTTP 500: error"}  # the engine's words may quote a prompt
    command = [*PACELINE, "report", out.path / "earlier-1", out.path, "--out", rig.folder / "both", "--json"]
    summary = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert [(row["target"], row["requests"]) for row in summary["targets"]] == [("m (before)", 12), ("m (after)", 12)]
    assert "not interleaved" in summary["verdict"]["sentence"]

    sent = [request["body"]["messages"][0]["content"] for request in engine.requests()]
    assert len(set(sent)) == 24 and all(text.endswith("my private words") for text in sent)
    assert not any("private" in path.read_text() for path in (rig.folder / "both").iterdir())


@pytest.mark.slow
def test_a_sweep_finds_a_rate_that_holds_and_one_that_does_not(rig, bench, out):
    engine = rig.engine(step=0.05, slots=1)  # 2 requests a second
    profile = rig.write("p.yaml", "{sweep: true, rate: 2, arrivals: constant, objective: {ttft_s: 0.4}}")
    bench(f"--target=m={engine.url}", "--profile", profile, "--output-tokens", 10)
    (row,) = out.json("summary")["targets"]
    failing = [point["rate"] for point in row["points"] if point["good_share"] < 0.95]
    assert failing and (row["max_rate"] or 0) < min(failing) <= 4  # a busy machine can only lower it


@pytest.fixture
def engine(rig):
    return rig.engine(step=0.01)


@pytest.fixture
def long_run(rig, engine, out):
    def start(*flags, until=out.records):
        port = free_port()
        flags = [f"--target=m={engine.url}", "--duration=60", "--warmup=0", f"--metrics-port={port}", *flags]
        run = rig.start([*PACELINE, "bench", "--out", out.path, *flags], port)
        eventually(until, 90)
        children = run.family()[1:]
        rig.callback(lambda: [child.kill() for child in children if child.is_running()])
        return run, children

    return start


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_keeps_what_was_measured(long_run, engine, out, workers):
    run, children = long_run(f"--workers={workers}")
    eventually(lambda: 'paceline_load_requests_total{outcome="ok",target="m"} 0.0' not in run.get("/metrics").text)
    engine.set(fault="stall")
    eventually(lambda: any(request["outcome"] != "done" for request in engine.requests()))  # It stays open now.
    assert 'paceline_load_time_to_first_token_seconds_count{target="m"}' in run.get("/metrics").text
    run.process.send_signal(signal.SIGINT)

    assert run.process.wait(60) == 130
    assert not psutil.wait_procs(children, timeout=60)[1]
    summary = out.json("summary")
    assert not summary["complete"] and summary["targets"][0]["requests"] and not summary["targets"][0]["failed"]
    assert any(record["cancelled"] for record in out.records())
    assert (out.path / "report.html").exists()


@pytest.mark.slow
def test_a_stalled_generator_makes_the_run_invalid(long_run, engine, out):
    engine.set(fault="stall")  # The stage cannot end before the generator has been held up.
    run, (locust,) = long_run("--rate=20", "--duration=4", "--repeats=1", until=engine.requests)
    locust.suspend()
    time.sleep(1)  # This is the lag that the run must notice. A longer one does as well.
    locust.resume()
    engine.set(fault="none")

    assert run.process.wait(60) == 3
    assert "INVALID RUN" in run.log.read_text() and "INVALID RUN" in (out.path / "report.html").read_text()
    assert len(out.records()) == 80
    assert all(record["ttft_s"] > record["lag_s"] for record in out.records())


@pytest.mark.slow
def test_a_lost_worker_makes_the_run_invalid(long_run, out):
    run, children = long_run("--workers=2")
    next(child for child in children if "--worker" in child.cmdline()).kill()
    assert run.process.wait(60) == 3
    assert any("was lost" in fault for fault in out.json("summary")["faults"])


@pytest.mark.slow
def test_a_worker_that_joins_late_gets_a_share_and_disturbs_nothing(long_run, rig, out):
    port = free_port()
    run, _ = long_run("--workers=1", f"--master-port={port}", "--rate=10", "--duration=1", "--repeats=100")
    (rig.folder / "remote").mkdir()
    command = [sys.executable, "-m", "locust", "-f", "-", "--worker", f"--master-port={port}"]
    rig.start(["sh", "-c", 'cd "$0" && exec "$@"', rig.folder / "remote", *command], port)
    eventually(lambda: any(stage["workers"] == 2 and stage["complete"] for stage in out.json("run")["stages"]), 90)
    whole = [stage["index"] for stage in out.json("run")["stages"] if stage["complete"]]
    records = [record for record in out.records() if record["stage"] in whole]
    assert Counter(record["stage"] for record in records if record["ok"]) == dict.fromkeys(whole, 10)
    assert {record["worker"] for record in records} == {0, 1}
    run.process.terminate()
    assert run.process.wait(60) == 130
