"""The routers that Paceline is compared with, and the tables that compare them."""

import random
import subprocess
import sys

import aiohttp
import pytest

from benchmarks import replay
from benchmarks.peers import start_router
from benchmarks.scorer.scoring import WeightedScorer
from benchmarks.simulate import simulate
from benchmarks.socket_playback import SocketPlayer, SocketRun
from gateway.stored.traces.rows import TraceRow
from gateway.wire.gauges import Load
from testbed.servers import ROOT
from testbed.traffic.arrivals import ArrivalLoad
from testbed.traffic.generated import generated_rows
from testbed.traffic.hardware import MID, SMALL
from testbed.traffic.prompts import prompts_for
from testbed.traffic.scenarios import TraceScenario
from testbed.traffic.scoring import ReplayScore
from testbed.traffic.sessions import SessionLoad
from testbed.traffic.users import ScriptedUser, UserTurn


def chat(word):
    return {"messages": [{"role": "user", "content": f"{word} " * 1000}]}


@pytest.mark.parametrize(
    ("load", "chosen"),
    [
        (Load(running=9, waiting=5, cache_usage=0.4), "warm"),
        (Load(running=9, waiting=0, cache_usage=1.0), "warm"),
        (Load(running=9, waiting=5, cache_usage=0.6), "cold"),
    ],
)
def test_the_scorer_weighs_a_prefix_against_the_queue_and_the_memory(load, chosen):
    scorer = WeightedScorer(["cold", "warm"], random.Random(1))
    scorer.scraped("cold", Load(running=1, waiting=0, cache_usage=0.01))
    assert scorer.place(chat("a")) == "warm"
    scorer.scraped("warm", load)
    assert scorer.place(chat("a")) == chosen


@pytest.mark.parametrize(
    ("scenario", "most"),
    [
        (TraceScenario("agents", [SMALL, MID], SessionLoad(fill=0.75, think_s=10)), 0.9),
        (TraceScenario("mooncake", [SMALL, MID], ArrivalLoad(0.75)), 0.8),
        (TraceScenario("mooncake", [SMALL, MID], ArrivalLoad(1.1)), 0.6),
    ],
    ids=["sessions", "arrivals", "overload"],
)
def test_the_all_knowing_router_beats_the_scorer_clearly(scenario, most):
    users = scenario.users(generated_rows(scenario.trace, seed=1), seed=1)
    assert simulate("all-knowing", scenario, users).mean_s < most * simulate("scorer", scenario, users).mean_s


async def test_a_session_goes_through_the_scorers_proxy_to_one_engine_and_a_broken_reply_is_a_failure(rig):
    engines = [rig.engine(step=0.001, kv_tokens=10_000) for _ in range(2)]
    proxy = start_router(rig, "scorer", engines)
    rows = [TraceRow(500 + 100 * n, 5, back=1, shared=400 + 100 * n) for n in range(4)]
    prompts = prompts_for(rows, 1, random.Random(1))
    turns = [UserTurn.of(row, prompt, 1) for row, prompt in zip(rows, prompts, strict=True)]

    async with aiohttp.ClientSession() as session:
        player = SocketPlayer(session, proxy.url)
        await player.play(ScriptedUser(0, turns))
        cached_tokens = [engine.get("/_log").json()["cached_tokens"] for engine in engines]
        for engine in engines:
            engine.set(fault="truncate")
        await player.play(ScriptedUser(player.now, turns[:1]))

    assert sorted(cached_tokens) == [0, 496 + 592 + 688]
    assert [timing.outcome for timing in player.timings] == ["done"] * 4 + ["failed"]


def test_a_ratio_is_to_the_best_peer_of_each_seed_and_names_the_worst_seed(capsys):
    def runs(*means_s):
        return [SocketRun(ReplayScore(mean_s, 0.1, 1.0, 0.9, 0, 1, 100), lagged=False) for mean_s in means_s]

    by_router = {"paceline": runs(1, 4), "replicas:2": runs(1, 1), "scorer": runs(8, 2), "smg": runs(8, 5)}
    replay.print_scenario("agents", by_router)
    first_row = capsys.readouterr().out.splitlines()[0]
    assert first_row == "| agents | paceline | 2,000 | 1,000 | 90% | 2 | 0 | 0.50 (2.00) | 1.00 (1.00) |"


@pytest.mark.parametrize("name", ["replay", "simulate"])
def test_a_folder_without_traces_ends_the_command_with_advice(name, tmp_path):
    command = [sys.executable, "-m", f"benchmarks.{name}", "--traces", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("says where to get them.\n")


@pytest.mark.slow
def test_the_simulation_needs_no_file():
    command = [sys.executable, "-m", "benchmarks.simulate", "--scenario=agents-unequal", "--seeds=1"]
    table = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    routers = [line.split(" | ")[1] for line in table.splitlines() if line.startswith("| agents-unequal")]
    assert routers == ["paceline", "replicas:2", "scorer", "all-knowing"]
