"""What a router costs: its CPU time for a request, an agent's request and a streamed chunk, and the latency it adds.

    python -m benchmarks.overhead [--runs N] [ROUTER ...]
    python -m benchmarks.overhead --runs 7 paceline paceline:../an-older-checkout

Routers take turns, and each figure is the median of the runs. Paceline runs with metrics, routing and its log on.
`paceline:PATH` is another checkout of Paceline, or the `paceline` command of another install.
"""

import argparse
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from benchmarks.closed_loop import ClosedLoop
from benchmarks.peers import installed, start_router
from benchmarks.table import print_header, print_row
from testbed.servers import Rig

PLAIN_WARM_UP = ClosedLoop(users=8, seconds=1)
LONE_USER = ClosedLoop(users=1, seconds=1)
PLAIN = ClosedLoop(users=64, seconds=3)
AGENTS = ClosedLoop(users=8, seconds=2, as_agent=True)
STREAMED_WARM_UP = ClosedLoop(users=4, seconds=0.1, max_tokens=4, stream=True)
STREAMED = ClosedLoop(users=100, seconds=3, max_tokens=200, stream=True)


class Overhead(NamedTuple):
    request_cpu_us: float
    agent_request_cpu_us: float
    chunk_cpu_us: float
    added_latency_us: float
    rss_mb: float


def measure(name: str) -> Overhead:
    with Rig() as rig:
        engine = rig.engine(log=0)
        router = start_router(rig, name, [engine])
        PLAIN_WARM_UP.run(router)
        added_latency_s = LONE_USER.median_latency_s(router) - LONE_USER.median_latency_s(engine)
        request_cpu_s = PLAIN.cpu_per_request_s(router)
        agent_request_cpu_s = AGENTS.cpu_per_request_s(router)
    with Rig() as rig:
        engine = rig.engine(log=0, step=0.02, reasoning_tokens=STREAMED.max_tokens // 2)
        router = start_router(rig, name, [engine])
        STREAMED_WARM_UP.run(router)
        chunk_cpu_s = STREAMED.cpu_per_token_s(router)
        rss_mb = router.rss_mb()
    return Overhead(request_cpu_s * 1e6, agent_request_cpu_s * 1e6, chunk_cpu_s * 1e6, added_latency_s * 1e6, rss_mb)


def measure_in_turns(routers: Sequence[str], runs: int) -> dict[str, list[Overhead]]:
    """The order is reversed after each run, so that a drift in the machine's speed favours no router."""
    results: dict[str, list[Overhead]] = {name: [] for name in routers}
    order = list(results)
    for _ in range(runs):
        for name in order:
            results[name].append(measure(name))
        order.reverse()
    return results


def print_table(results: Mapping[str, list[Overhead]], summarise: Callable[[Sequence[float]], str]) -> None:
    print_header(
        "Router", "CPU µs a request", "CPU µs an agent's request", "CPU µs a chunk", "Added latency, µs", "RSS, MB"
    )
    for name, runs in results.items():
        columns = zip(*runs, strict=True)
        print_row(name, *(summarise(column) for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("routers", nargs="*", default=["paceline", "smg", "vllm-router", "nginx"])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    results = measure_in_turns(installed(args.routers), args.runs)
    print_table(results, lambda figures: f"{statistics.median(figures):,.0f}")
    if args.runs > 1:
        print(f"\nThe lowest and highest of the {args.runs} runs:\n")
        print_table(results, lambda figures: f"{min(figures):,.0f} to {max(figures):,.0f}")


if __name__ == "__main__":
    main()
