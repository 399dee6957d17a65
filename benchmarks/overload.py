"""Whether the gateway keeps serving in time when it is offered more than its fleet can do.

    python -m benchmarks.overload [--seed N ...]

Every request has a deadline for its first token. Capacity is what the fleet finishes a second with its slots all full.
"""

import argparse
import asyncio
import statistics

import uvloop

from benchmarks.fleets import DURATION_S, FAST, MID, SLOW, WARM_UP_S, Scenario, traffic
from benchmarks.peers import start_router
from benchmarks.routing import Reply, drive
from testbed.servers import Rig

ENGINES = [SLOW, MID, FAST]
DEADLINE_S = 1.0
LOADS = (0.75, 0.9, 1.0, 1.25, 2.0)


def capacity() -> float:
    bodies = [body for _, body in traffic(Scenario(ENGINES, rate=50), seed=0)]
    prompt = statistics.fmean(len(body["messages"][0]["content"].split()) for body in bodies)
    output = statistics.fmean(body["max_tokens"] for body in bodies)
    return sum(
        1 / (prompt / one["prefill_rate"] + output * (one["step"] / one["slots"] + one["per_seq"])) for one in ENGINES
    )


def measure(rates: list[float], seed: int) -> list[list[Reply]]:
    async def run_all() -> list[list[Reply]]:
        headers = {"x-paceline-ttft-ms": f"{DEADLINE_S * 1000:.0f}"}
        return await asyncio.gather(*(drive(url, sent, headers) for url, sent in zip(urls, requests, strict=True)))

    requests = [list(traffic(Scenario(ENGINES, rate), seed)) for rate in rates]
    with Rig() as rig:
        urls = [start_router(rig, "paceline", [rig.engine(log=0, **one) for one in ENGINES]).url for _ in rates]
        return [[reply for reply in replies if reply.at >= WARM_UP_S] for replies in uvloop.run(run_all())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", action="append", type=int)
    seeds, most = parser.parse_args().seed or [1, 2, 3], capacity()
    runs = [measure([load * most for load in LOADS], seed) for seed in seeds]
    print(f"Capacity {most:.1f} requests a second; seeds {seeds}\n")
    print("| Offered | Served in time a second, on each seed | Late or failed | Refused | Refused within 100 ms |")
    print("|---|---|---|---|---|")
    for load, by_seed in zip(LOADS, zip(*runs, strict=True), strict=True):
        in_time = [sum(one.ok and (one.ttft_s or 0) <= DEADLINE_S for one in replies) for replies in by_seed]
        refused = [one.e2e_s for replies in by_seed for one in replies if one.status == 429]
        other = sum(map(len, by_seed)) - sum(in_time) - len(refused)
        rates = ", ".join(f"{count / (DURATION_S - WARM_UP_S):.1f}" for count in in_time)
        quick = f"{statistics.fmean(seconds <= 0.1 for seconds in refused):.0%}" if refused else "-"
        print(f"| {load:g}x | {rates} | {other} | {len(refused)} | {quick} |")


if __name__ == "__main__":
    main()
