"""Whether the gateway keeps serving in time when it is offered more than its fleet can do.

    python -m benchmarks.overload [--seed N ...]

Every request has a deadline for its first token. Capacity is what the fleet finishes a second with its slots all full.
"""

import argparse
import asyncio
import itertools
import statistics
from collections.abc import Sequence

import uvloop

from benchmarks.fleets import DURATION_S, FAST, MID, SLOW, WARM_UP_S, Scenario, TimedRequest, start_engines, traffic
from benchmarks.open_loop import ReplyTiming, after_warm_up, drive
from benchmarks.peers import start_router
from benchmarks.table import print_header, print_row
from testbed.servers import Rig

ENGINES = [SLOW, MID, FAST]
LOADS = (0.75, 0.9, 1.0, 1.25, 2.0)  # Each load is a multiple of the capacity.
DEADLINE_S = 1.0
QUICK_REFUSAL_S = 0.1


def fleet_capacity() -> float:
    """Requests a second, for a request of the mean size."""
    bodies = [request.body for request in traffic(Scenario(ENGINES, rate=50), seed=0)]
    prompt_tokens = statistics.fmean(len(body["messages"][0]["content"].split()) for body in bodies)
    output_tokens = statistics.fmean(body["max_tokens"] for body in bodies)
    capacity = 0.0
    for engine in ENGINES:
        prefill_s = prompt_tokens / engine["prefill_rate"]
        decode_s = output_tokens * (engine["step"] / engine["slots"] + engine["per_seq"])
        capacity += 1 / (prefill_s + decode_s)
    return capacity


def measure(capacity: float, seed: int) -> dict[float, list[ReplyTiming]]:
    """The scored replies at each load. All loads run at once, each on a fleet of its own."""
    traffic_by_url: dict[str, list[TimedRequest]] = {}

    async def drive_all() -> list[list[ReplyTiming]]:
        headers = {"x-paceline-ttft-ms": f"{DEADLINE_S * 1000:.0f}"}
        return await asyncio.gather(*(drive(url, requests, headers) for url, requests in traffic_by_url.items()))

    with Rig() as rig:
        for load in LOADS:
            scenario = Scenario(ENGINES, rate=load * capacity)
            gateway = start_router(rig, "paceline", start_engines(rig, scenario))
            traffic_by_url[gateway.url] = list(traffic(scenario, seed))
        runs = uvloop.run(drive_all())
    return {load: after_warm_up(replies) for load, replies in zip(LOADS, runs, strict=True)}


def is_in_time(reply: ReplyTiming) -> bool:
    return reply.ok and reply.ttft_s is not None and reply.ttft_s <= DEADLINE_S


def print_load(load: float, replies_by_seed: Sequence[list[ReplyTiming]]) -> None:
    in_time_by_seed = [sum(map(is_in_time, replies)) for replies in replies_by_seed]
    rates = ", ".join(f"{count / (DURATION_S - WARM_UP_S):.1f}" for count in in_time_by_seed)
    all_replies = list(itertools.chain(*replies_by_seed))
    refused = [reply for reply in all_replies if reply.status == 429]
    late_or_failed = len(all_replies) - sum(in_time_by_seed) - len(refused)
    quick_share = "-"
    if refused:
        quick_share = f"{statistics.fmean(reply.e2e_s <= QUICK_REFUSAL_S for reply in refused):.0%}"
    print_row(f"{load:g}x", rates, late_or_failed, len(refused), quick_share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", action="append", type=int)
    seeds = parser.parse_args().seed or [1, 2, 3]
    capacity = fleet_capacity()
    runs = [measure(capacity, seed) for seed in seeds]
    print(f"Capacity {capacity:.1f} requests a second; seeds {seeds}\n")
    print_header(
        "Offered", "Served in time a second, on each seed", "Late or failed", "Refused", "Refused within 100 ms"
    )
    for load in LOADS:
        print_load(load, [run[load] for run in runs])


if __name__ == "__main__":
    main()
