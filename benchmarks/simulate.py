"""How well the router places traffic, over many seeds: the scenarios of benchmarks/replay.py on the fake clock.

    python -m benchmarks.simulate [--traces DIR] [--scenario NAME ...] [--seeds N] [--router NAME ...] [--jobs N]

Without DIR, the traffic is generated to the shape of the public traces. Routers take no time of their own here, and the
figures do not depend on the machine. A run takes a second or two, and up to ten for the all-knowing router.

  paceline      the gateway's own router
  replicas:2    two of it that share nothing, and get the requests in turn
  scorer        our re-implementation of llm-d's default scoring, which is not llm-d
  all-knowing   a strong heuristic that sees the engines' insides and the future; it is no proven bound
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.all_knowing.strategies import best_score
from benchmarks.comparison import LEGEND, SCORE_TITLES, mean_ratio, score_cells, ttft_ratio
from benchmarks.scorer.clocked import ScorerFleet
from benchmarks.table import print_header, print_row
from benchmarks.traces.folder import read_trace
from gateway.stored.text import UnreadableFile
from gateway.stored.traces.rows import TraceRow
from testbed.fleet_model import FleetModel
from testbed.traffic.generated import generated_rows
from testbed.traffic.rows import UnfitTrace
from testbed.traffic.scenarios import TRACE_SCENARIOS, TraceScenario
from testbed.traffic.scoring import ReplayScore
from testbed.traffic.users import ScriptedUser

_ROUTERS = ["paceline", "replicas:2", "scorer", "all-knowing"]


def simulate(router: str, scenario: TraceScenario, users: Sequence[ScriptedUser]) -> ReplayScore:
    engines = scenario.engine_options()
    match router:
        case "scorer":
            return ScorerFleet(engines).play(users).score()
        case "all-knowing":
            return best_score(engines, users)
        case "replicas:2":
            return FleetModel(engines, replicas=2).play(users).score()
        case _:
            return FleetModel(engines).play(users).score()


def _play_seed(
    routers: Sequence[str], scenario: TraceScenario, recorded: list[TraceRow] | None, seed: int
) -> dict[str, ReplayScore]:
    rows = generated_rows(scenario.trace, seed) if recorded is None else recorded
    users = scenario.users(rows, seed)
    return {router: simulate(router, scenario, users) for router in routers}


def print_scenario(name: str, scores: Mapping[str, Sequence[ReplayScore]]) -> None:
    scorer = scores.get("scorer")
    all_knowing = scores.get("all-knowing")
    for router, by_seed in scores.items():
        print_row(
            name,
            router,
            *score_cells(by_seed),
            mean_ratio(by_seed, scorer) if scorer else "",
            ttft_ratio(by_seed, scorer) if scorer else "",
            mean_ratio(by_seed, all_knowing) if all_knowing else "",
        )


def compare(folder: Path | None, names: Sequence[str], seeds: int, routers: Sequence[str], jobs: int) -> None:
    traces = {TRACE_SCENARIOS[name].trace for name in names}
    recorded = {trace: read_trace(folder, trace) for trace in sorted(traces)} if folder else {}

    print(f"{'Recorded' if folder else 'Generated'} traffic, seeds 1 to {seeds}. {LEGEND}\n")
    print_header("Scenario", "Router", *SCORE_TITLES, "Mean ÷ scorer", "First token p99 ÷ scorer", "Mean ÷ all-knowing")
    with ProcessPoolExecutor(jobs) as pool:
        for name in names:
            scenario = TRACE_SCENARIOS[name]
            play_seed = partial(_play_seed, routers, scenario, recorded.get(scenario.trace))
            by_seed = list(pool.map(play_seed, range(1, seeds + 1)))
            print_scenario(name, {router: [scores[router] for scores in by_seed] for router in routers})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=Path, metavar="DIR", help="as for benchmarks.replay")
    parser.add_argument("--scenario", action="append", choices=TRACE_SCENARIOS, help="default: all")
    parser.add_argument("--seeds", type=int, default=10, metavar="N", help="plays seeds 1 to N (default: 10)")
    parser.add_argument("--router", action="append", choices=_ROUTERS, help="default: all")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")
    args = parser.parse_args()
    if args.seeds < 1 or args.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    try:
        compare(args.traces, args.scenario or list(TRACE_SCENARIOS), args.seeds, args.router or _ROUTERS, args.jobs)
    except (UnreadableFile, UnfitTrace) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
