"""How well routers place recorded traffic: public traces through each, over real sockets, on fresh simulated engines.

    python -m benchmarks.replay --traces DIR [--scenario NAME ...] [--seed N ...] [--router NAME ...]

One router takes about a minute for one scenario and seed, so the whole table takes over an hour. The routers are
Paceline, two replicas of it behind round-robin nginx, SMG, and `scorer`, which is our re-implementation of llm-d's
default scoring and is not llm-d. peers.py names others, and testbed/traffic/scenarios.py describes the scenarios.

The traces are not part of this project. They hold sizes and times, and no text. Put these anywhere below DIR; clones
of the three GitHub repositories will do:

  traces/trace_*.json, of callanjfox/kv-cache-tester (checked at 94f6046; Apache-2.0)
      Coding-agent sessions, copyright 2024 Callan Fox, recorded for research at WEKA. The first 150 are used that
      have no sub-agents, start at 60,000 tokens or fewer, and take 2 MB or less. Each ends before its first prompt
      above 128,000 tokens.
  FAST25-release/traces/conversation_trace.jsonl, of kvcache-ai/Mooncake (3b5a594; Apache-2.0)
      From the service behind Kimi. Qin and others, "Mooncake: Trading More Storage for Less Computation", FAST 2025.
      The first 5,000 rows are used.
  data/AzureLLMInferenceTrace_code.csv and _conv.csv, of Azure/AzurePublicDataset (b469a11; CC BY 4.0)
      By Microsoft. Patel, Choukse, Zhang, Shah, Goiri, Maleki and Bianchini, "Splitwise: Efficient generative LLM
      inference using phase splitting", ISCA 2024. The first 4,400 and 9,000 rows are used.

A file DIR/agents.csv, mooncake.csv, azure-code.csv or azure-conv.csv takes the place of its original. Its columns are
the fields of `TraceRow` in gateway/stored/traces/rows.py.
"""

import argparse
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import uvloop

from benchmarks.comparison import LEGEND, SCORE_TITLES, best_on_each_seed, mean_ratio, score_cells, ttft_ratio
from benchmarks.peers import installed, is_ours, start_router
from benchmarks.socket_playback import SocketRun, play
from benchmarks.table import print_header, print_row
from benchmarks.traces.folder import read_trace
from gateway.stored.text import UnreadableFile
from testbed.servers import Rig
from testbed.traffic.rows import UnfitTrace
from testbed.traffic.scenarios import TRACE_SCENARIOS, TraceScenario
from testbed.traffic.users import ScriptedUser

_ROUTERS = ["paceline", "replicas:2", "smg:cache_aware", "scorer"]
_SETTLING_S = 1  # The first request comes this long after the router starts.


def measure(router: str, scenario: TraceScenario, users: Sequence[ScriptedUser]) -> SocketRun:
    with Rig() as rig:
        engines = [rig.engine(**options) for options in scenario.engine_options()]
        server = start_router(rig, router, engines)
        time.sleep(_SETTLING_S)
        return uvloop.run(play(server.url, [engine.url for engine in engines], users))


def print_scenario(name: str, runs: Mapping[str, Sequence[SocketRun]]) -> None:
    scores = {router: [run.score for run in by_seed] for router, by_seed in runs.items()}
    best_peer = best_on_each_seed([by_seed for router, by_seed in scores.items() if not is_ours(router)])
    for router, by_seed in scores.items():
        ratios = [mean_ratio(by_seed, best_peer), ttft_ratio(by_seed, best_peer)] if best_peer else ["", ""]
        mark = " LAGGED" if any(run.lagged for run in runs[router]) else ""
        print_row(name, router + mark, *score_cells(by_seed), *ratios)


def compare(folder: Path, names: Sequence[str], seeds: Sequence[int], routers: Sequence[str]) -> None:
    traces = {TRACE_SCENARIOS[name].trace for name in names}
    rows = {trace: read_trace(folder, trace) for trace in sorted(traces)}

    print(f"Seeds {seeds}. {LEGEND} LAGGED marks a router for which the machine was too busy on some seed.\n")
    print_header("Scenario", "Router", *SCORE_TITLES, "Mean ÷ best peer", "First token p99 ÷ that peer")
    for name in names:
        scenario = TRACE_SCENARIOS[name]
        runs: dict[str, list[SocketRun]] = {router: [] for router in routers}
        for seed in seeds:
            users = scenario.users(rows[scenario.trace], seed)
            for router, by_seed in runs.items():
                run = measure(router, scenario, users)
                by_seed.append(run)
                print(f"{name}, seed {seed}, {router}: {run.score.mean_s * 1e3:,.0f} ms", file=sys.stderr)
        print_scenario(name, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=Path, required=True, metavar="DIR")
    parser.add_argument("--scenario", action="append", choices=TRACE_SCENARIOS, help="default: all")
    parser.add_argument("--seed", action="append", type=int, help="default: 1, 2 and 3")
    parser.add_argument("--router", action="append", metavar="PROGRAM[:POLICY]", help=f"default: {', '.join(_ROUTERS)}")
    args = parser.parse_args()
    routers = installed(args.router or _ROUTERS)
    try:
        compare(args.traces, args.scenario or list(TRACE_SCENARIOS), args.seed or [1, 2, 3], routers)
    except (UnreadableFile, UnfitTrace) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
