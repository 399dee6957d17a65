"""How well a router places requests: the same seeded, open-loop traffic through each, on a fresh fleet of its own.

    python -m benchmarks.routing [--scenario NAME ...] [--mode NAME ...] [--seed N ...] [--peer NAME ...]

The routers that are compared run at the same time, so that the machine's noise falls on all alike. Latency counts from
each request's scheduled time. A run in which the load generator fell behind is marked, and should not be believed.
"""

import argparse
import asyncio
import itertools
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import uvloop

from benchmarks.fleets import MODES, SCENARIOS, EngineChange, TimedRequest, start_engines, traffic
from benchmarks.open_loop import STAGGER_S, LatencyScore, drive, score
from benchmarks.peers import installed, program_of, start_router
from benchmarks.table import print_header, print_row
from testbed.servers import EngineProcess, Rig

OURS = "paceline"
# On each fleet, the peers that do best there. `--peer` plays others, such as smg:least_load.
BEST_PEERS = {
    "unequal": ["vllm-router:cache_aware"],
    "unequal-prefix": ["smg:cache_aware"],
    "brownout": ["vllm-router:cache_aware", "nginx:least_conn"],
    "prefix": ["smg:cache_aware"],
}
# Requests a second, over all runs at once, that two cores carry without lag.
_MAX_STREAMED_RATE = 90
_MAX_PLAIN_RATE = 180
_SETTLING_S = 1  # The first request comes this long after the last router starts.


@dataclass(frozen=True)
class RouterRun:
    router: str
    scenario: str
    seed: int


class StartedRun:
    """A run's engines and router, which wait for its traffic."""

    def __init__(self, rig: Rig, run: RouterRun, mode: str) -> None:
        self._scenario = SCENARIOS[run.scenario]
        self._engines: list[EngineProcess] = start_engines(rig, self._scenario)
        self._router = start_router(rig, run.router, self._engines)
        self._requests: list[TimedRequest] = list(traffic(self._scenario, run.seed, **MODES[mode]))

    async def play(self, delay_s: float) -> LatencyScore:
        await asyncio.sleep(delay_s)
        async with asyncio.TaskGroup() as tasks:
            for change in self._scenario.changes:
                tasks.create_task(self._apply(change))
            return score(await drive(self._router.url, self._requests))

    async def _apply(self, change: EngineChange) -> None:
        await asyncio.sleep(change.at)
        await asyncio.to_thread(self._engines[change.engine].set, **change.options)


def measure(wave: Sequence[RouterRun], mode: str) -> dict[RouterRun, LatencyScore]:
    """Plays all of these at once."""

    async def play_all(started: Sequence[StartedRun]) -> list[LatencyScore]:
        return await asyncio.gather(*(run.play(_SETTLING_S + place * STAGGER_S) for place, run in enumerate(started)))

    with Rig() as rig:
        with ThreadPoolExecutor(4) as pool:
            started = list(pool.map(lambda run: StartedRun(rig, run, mode), wave))
        return dict(zip(wave, uvloop.run(play_all(started)), strict=True))


def total_rate(runs: Sequence[RouterRun]) -> float:
    return sum(SCENARIOS[run.scenario].rate for run in runs)


def waves(peers: Mapping[str, list[str]], seeds: Sequence[int], max_rate: float) -> list[list[RouterRun]]:
    """Packs all the runs into few waves. Routers that are compared with each other share a wave."""
    comparisons = []
    for scenario, seed in itertools.product(peers, seeds):
        comparisons.append([RouterRun(router, scenario, seed) for router in (OURS, *peers[scenario])])

    packed: list[list[RouterRun]] = []
    for comparison in sorted(comparisons, key=total_rate, reverse=True):
        for wave in packed:
            if total_rate(wave + comparison) <= max_rate:
                wave.extend(comparison)
                break
        else:
            packed.append(comparison)
    return packed


def describe(by_seed: Sequence[LatencyScore]) -> str:
    mean_ms = statistics.fmean(result.mean_s for result in by_seed) * 1e3
    failed = ", ".join(str(result.failed) for result in by_seed)
    mark = " LAGGED" if any(result.lagged for result in by_seed) else ""
    return f"{mean_ms:,.0f} ({failed}){mark}"


def print_scenario(
    scenario: str, mode: str, peers: Sequence[str], seeds: Sequence[int], scores: Mapping[RouterRun, LatencyScore]
) -> None:
    def by_seed(router: str) -> list[LatencyScore]:
        return [scores[RouterRun(router, scenario, seed)] for seed in seeds]

    def against_the_best(seed: int) -> float:
        best_s = min(scores[RouterRun(peer, scenario, seed)].mean_s for peer in peers)
        return scores[RouterRun(OURS, scenario, seed)].mean_s / best_s

    theirs = "; ".join(f"{program_of(peer)} {describe(by_seed(peer))}" for peer in peers)
    ratios = ", ".join(f"{against_the_best(seed):.2f}" for seed in seeds) if peers else ""
    print_row(scenario, mode, describe(by_seed(OURS)), theirs, ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", action="append", metavar="PROGRAM[:POLICY]")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--seed", action="append", type=int)
    args = parser.parse_args()
    seeds = args.seed or [1, 2, 3]
    scenarios = args.scenario or SCENARIOS
    peers = {scenario: installed(args.peer or BEST_PEERS[scenario]) for scenario in scenarios}

    print(f"Mean latency in ms over seeds {seeds} (requests that failed or timed out, on each seed)\n")
    print_header("Fleet", "Requests", "Paceline", "Peers", "Against the best, on each seed")
    for mode in args.mode or MODES:
        max_rate = _MAX_PLAIN_RATE if MODES[mode].get("plain") else _MAX_STREAMED_RATE
        scores: dict[RouterRun, LatencyScore] = {}
        for wave in waves(peers, seeds, max_rate):
            scores |= measure(wave, mode)
        for scenario in peers:
            print_scenario(scenario, mode, peers[scenario], seeds, scores)


if __name__ == "__main__":
    main()
