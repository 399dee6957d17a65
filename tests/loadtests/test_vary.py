"""`paceline bench` over several loads and settings, with real gateways and Locust processes."""

import csv
import json
import signal
import sys
from collections import Counter

import pytest

from loadtests.client.loading import load_engines
from loadtests.errors import UsageError
from loadtests.run.settings import combinations, read_varied
from testbed.servers import PACELINE, ROOT, eventually, free_port
from tests.loadtests.support import web_server

CONFIG = """
# ${IN_A_COMMENT}
backends:
  e: {kind: vllm, url: "http://127.0.0.1:${PORT}", max_concurrency: "${LIMIT:-8}"}
models:
  m: {variants: {base: {checkpoint: m, backends: [e], defaults: {stop: "$${ESCAPED}"}}}}
"""


@pytest.fixture
def config(rig):
    return rig.write("gateway.yaml", CONFIG)


def rows_of(out):
    return list(csv.DictReader((out.path / "summary.csv").read_text().splitlines()))


def test_every_combination_of_values_is_tried_once(config):
    varied = read_varied(["PORT=1, 2,1", 'LIMIT="a,b",'], config)
    assert [tuple(settings.values()) for settings in combinations(varied)] == [
        ("1", "a,b"),
        ("1", ""),
        ("2", "a,b"),
        ("2", ""),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary=LIMT=1,2"], "never uses ${LIMT}, so varying it would change nothing. It uses LIMIT and PORT."),
        (["--vary=IN_A_COMMENT=1,2"], "never uses"),
        (["--vary=ESCAPED=1,2"], "never uses"),
        (["--vary=LIMIT"], "write a name and its values"),
        (["--vary=LIMIT=1", "--vary=LIMIT=2"], "twice"),
        ([f"--vary={name}={','.join(map(str, range(20)))}" for name in ("LIMIT", "PORT")], "400 combinations"),
        (["--rate=0,1"], "> 0"),
        (["--rate=1,nan"], "rate"),
        (["--rate=1,2", "--profile=sweep"], "only one"),
    ],
)
def test_a_bad_list_is_refused_before_anything_is_written(config, refusal, out, flags, message):
    assert message in refusal("--config", config, *flags, code=2)
    assert not out.path.exists()


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ('backends: {e: {api_key: "${X}"}}', "X=hush1,hush2"),
        ('backends: {e: {headers: {Authorization: "Bearer ${X}"}}}', "X=hush"),
        ("backends: {e: {params: {aws_secret_access_key: os.environ/X}}}", "X=hush"),
        ('backends: {e: {env: {HF_TOKEN: "${X}"}}}', "X=hush"),
        ('backends: {e: {command: "serve ${ENGINE_KEY}"}}', "ENGINE_KEY=hush"),
        ('backends: {e: {command: "serve --api-key ${X}"}}', "X=hush"),
        ('backends: {e: {command: [serve, --api-key, "${X}"]}}', "X=hush"),
        ("""backends: {e: {command: "serve --api-key '${X}'"}}""", "X=hush"),
        ('backends: {e: {command: "docker run -e HF_TOKEN=${X} engine"}}', "X=hush"),
        ('backends: {e: {url: "${X}"}}', "X=http://a,http://me:hush@b"),
        ('server: {api_keys: ["${X}"]}', "X=hush"),
        ('server: {api_keys: [{key: "${X}"}]}', "X=hush"),
    ],
)
def test_a_secret_is_not_varied_because_the_results_would_hold_it(write, text, flag):
    with pytest.raises(UsageError, match="holds a secret") as refused:
        read_varied([flag], write("gateway.yaml", text))
    assert "hush" not in str(refused.value)


def test_what_stands_beside_a_secret_can_be_varied(write):
    config = write("gateway.yaml", 'server: &loop {api_keys: [{key: "${KEY}", share: "${SHARE}"}], again: *loop}')
    assert read_varied(["SHARE=1,2"], config) == {"SHARE": ["1", "2"]}


def test_a_flag_that_follows_a_secret_one_can_be_varied(write):
    config = write("gateway.yaml", 'backends: {e: {command: [serve, --api-key, "${KEY}", --max-tokens, "${N}"]}}')
    assert read_varied(["N=1,2"], config) == {"N": ["1", "2"]}


def test_settings_need_a_config(refusal):
    assert "--vary needs --config" in refusal("--vary=LIMIT=1,2", code=2)


def test_a_gateway_that_is_away_between_two_stages_does_not_end_the_run():
    with web_server(lambda request: (502, "Bad gateway")) as url:
        assert load_engines(url, "m") is None


def test_each_load_of_a_list_is_played(rig, bench, out):
    engine = rig.engine(step=0.005)
    done = bench(f"--target=m={engine.url}", "--rate=40,10", "--duration=0.2", "--warmup=0.1", "--output-tokens=4")
    assert Counter((record["warmup"], record["load"]) for record in out.records()) == {
        (True, 40): 4,
        (False, 10): 2,
        (False, 40): 8,
    }
    assert [(row["target"], row["load"], row["requests"]) for row in rows_of(out)] == [
        ("m", "10", "2"),
        ("m", "40", "8"),
    ]
    assert " 50% m, 10 requests a second: 2 ok" in done.stderr


@pytest.mark.slow
def test_a_setting_that_fails_is_a_row_and_an_interrupted_run_resumes(rig, config, bench, out):
    first, second = rig.engine(step=0.002), rig.engine(step=0.002, fault="stall")
    ports = [first.port, "no-port", free_port(), second.port]
    flags = ["--config", config, f"--vary=PORT={','.join(map(str, ports))}", "--rate=10,20", "--output-tokens=4"]
    flags += ["--duration=0.3", "--warmup=0", "--repeats=1"]
    run = rig.start([*PACELINE, "bench", "--out", out.path, *flags], free_port())
    eventually(second.requests, 200)
    run.process.send_signal(signal.SIGINT)
    assert run.process.wait(60) == 130
    assert "That takes at least 0:00:02" in run.log.read_text() and "To resume" in run.log.read_text()

    second.set(fault="none")
    assert "resumed" in bench(*flags).stdout
    assert len(first.requests()) == 9
    assert Counter((record["settings"]["PORT"], record["load"], record["ok"]) for record in out.records()) == {
        (str(engine.port), load, True): count for engine in (first, second) for load, count in [(10, 3), (20, 6)]
    }
    *measured, bad_config, down = rows_of(out)
    assert len(measured) == 4 and out.json("summary")["complete"]
    assert bad_config["settings"] == "PORT=no-port" and "backends.e.url" in bad_config["outcome"]
    assert (down["target"], down["settings"]) == ("m:base@e", f"PORT={ports[2]}") and "it is down" in down["outcome"]


@pytest.mark.slow
def test_a_run_in_which_nothing_starts_fails_and_says_why(config, bench, out):
    done = bench("--config", config, "--vary=LIMIT=1", "--repeats=3", code=1)
    assert done.stderr.count("the variable PORT is not set") == 1
    assert "the variable PORT is not set" in (out.path / "report.html").read_text()


@pytest.mark.slow
def test_engines_that_take_turns_are_loaded_outside_the_stages_and_one_that_cannot_start_is_a_row(rig, bench, out):
    def backend(*flags):
        command = [sys.executable, "-m", "testbed.engine_server", "--port", "{port}", *flags]
        return {"kind": "vllm", "group": "gpu", "command": command, "env": {"PYTHONPATH": str(ROOT)}}

    backends = {"a": backend(), "b": backend(), "broken": backend("--no-such-flag")}
    config = {"backends": backends, "models": {"m": {"variants": {"v": {"checkpoint": "m", "backends": [*backends]}}}}}
    path = rig.write("turns.yaml", json.dumps(config))
    done = bench("--config", path, "--rate=10", "--duration=0.2", "--warmup=0.1", "--repeats=2", "--output-tokens=4")

    stages = [(stage["target"], stage["warmup"], bool(stage["load_s"])) for stage in out.json("run")["stages"]]
    warmed_and_measured = [(True, False), (False, True)]
    assert stages[:4] == [(name, *stage) for name in ("m:v@a", "m:v@b") for stage in warmed_and_measured]
    assert stages[-2:] == [("m:v@a", *stage) for stage in warmed_and_measured]
    assert all(record["ok"] for record in out.records()) and "Time to load" in done.stdout
    [failed] = out.json("summary")["failed_starts"]
    assert failed["target"] == "m:v@broken" and "--no-such-flag" in failed["cause"]
