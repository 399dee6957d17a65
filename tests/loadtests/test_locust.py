"""The locustfile under plain Locust: alone, as a master with workers, and from the web UI."""

import shutil
import sys

import pytest

from loadtests.run.launch import LOCUSTFILE
from testbed.servers import eventually, free_port, http

LOCUST = [sys.executable, "-m", "locust", "-f", LOCUSTFILE]


def finish(locust, out):
    out.check_exit(locust.process.wait(120), 0, locust.log.read_text())


@pytest.mark.slow
def test_headless_users_run_for_the_time_given(rig, out):
    flags = ["--headless", "-H", rig.engine(step=0.001).url, "-u", 3, "-t", 1, "--warmup", 0, "--out", out.path]
    finish(rig.start([*LOCUST, *flags], free_port()), out)
    profile = out.json("summary")["profile"]
    assert (profile["users"], profile["duration_s"], profile["repeats"]) == (3, 1, 1)
    assert out.records() and all(record["ok"] and record["offset_s"] < 1 for record in out.records())


@pytest.mark.slow
def test_a_lone_copy_of_the_locustfile_carries_each_conversation_of_an_open_loop_to_its_end(rig, out):
    engine = rig.engine(step=0.001, cache_tokens=100_000)
    profile = rig.write("p.yaml", "{rate: 30, turns: 3, think_s: 0.3, duration_s: 0.3, warmup_s: 0, repeats: 1}")
    flags = ["--headless", "-H", engine.url, "--profile", profile, "--out", out.path]
    copy = shutil.copy(LOCUSTFILE, rig.folder)
    finish(rig.start([sys.executable, "-m", "locust", "-f", copy, *flags], free_port()), out)

    assert sorted(record["turn"] for record in out.records()) == [0] * 3 + [1] * 3 + [2] * 3
    assert all(record["ok"] and bool(record["cached_tokens"]) == (record["turn"] > 0) for record in out.records())
    roles = [[message["role"] for message in request["body"]["messages"]] for request in engine.requests()]
    assert ["user", "assistant", "user"] in roles
    assert out.json("summary")["complete"]


@pytest.mark.slow
def test_a_master_and_two_workers_divide_the_schedule_that_bench_plays(rig, bench, out):
    def schedule():
        return sorted((each["offset_s"], each["prompt_tokens"], each["output_tokens"]) for each in out.records())

    engine, port = rig.engine(step=0.001), free_port()
    load = ["--profile", "burst", "--rate", 30, "--duration", 1, "--warmup", 0, "--repeats", 1, "--seed", 5]
    bench(f"--target=m={engine.url}", *load)
    alone = schedule()

    as_master = ["--master", "--master-bind-host=127.0.0.1", f"--master-bind-port={port}", "--expect-workers=2"]
    master = rig.start([*LOCUST, "--headless", "-H", engine.url, "--out", out.path, *as_master, *load], port)
    workers = [rig.start([*LOCUST, "--worker", f"--master-port={port}"], free_port()) for _ in range(2)]
    for locust in (master, *workers):
        finish(locust, out)

    assert schedule() == alone and len(alone) == 30
    assert len(engine.requests()) == 60
    assert sorted(record["worker"] for record in out.records()) == [0] * 15 + [1] * 15


@pytest.mark.slow
def test_the_web_ui_starts_stops_and_starts_again(rig, out):
    engine, port = rig.engine(step=0.002), free_port()
    flags = ["--web-host=127.0.0.1", f"--web-port={port}", "--out", out.path, "--warmup=0"]
    locust = rig.start([*LOCUST, *flags], port).wait("/")
    form = {"user_count": 2, "spawn_rate": 10, "host": engine.url, "profile": "smoke", "target": "", "rate": ""}

    http.post(f"{locust.url}/swarm", data=form | {"duration": 60})
    eventually(out.records, 60)
    locust.post("/stop")
    assert not out.json("summary")["complete"]
    assert {"POST", "TTFT"} <= {
        row["method"] for row in locust.get("/stats/requests").json()["stats"] if row["name"] == "m"
    }
    assert 'paceline_load_open_requests{target="m"} 0.0' in locust.get("/metrics").text

    http.post(f"{locust.url}/swarm", data=form | {"duration": 1, "rate": 5})
    eventually((out.path / "earlier-1" / "report.html").exists, 60)
    eventually((out.path / "report.html").exists, 60)
    assert out.json("summary")["complete"] and len(out.records()) == 5
