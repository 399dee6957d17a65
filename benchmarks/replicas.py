"""What replicas cost: one gateway, against two behind deploy/nginx.conf, and those two restarted in turn under load.

    python -m benchmarks.replicas [--scenario NAME] [--mode NAME] [--seed N ...]

Each run has a fresh fleet of its own. One gateway and two run at the same time, so that noise falls on both alike.
"""

import argparse
import asyncio
import statistics
from collections.abc import Sequence

import uvloop

from benchmarks.fleets import MODES, SCENARIOS, TIMEOUT_S, WARM_UP_S, Scenario, TimedRequest, start_engines, traffic
from benchmarks.open_loop import STAGGER_S, LatencyScore, ReplyTiming, drive, score
from benchmarks.peers import nginx_command
from benchmarks.table import print_header, print_row
from testbed.servers import ROOT, EngineProcess, Rig, config_for, free_port

NGINX_EXAMPLE = ROOT / "deploy" / "nginx.conf"
_BETWEEN_RESTARTS_S = 2


class Replicas:
    """Two gateways behind the example's nginx config, of which only the ports are changed."""

    def __init__(self, rig: Rig, engines: Sequence[EngineProcess]) -> None:
        self._rig = rig
        self._config = config_for(*engines)
        first = rig.gateway(self._config)
        second = rig.gateway(self._config)
        self.gateways = [first, second]

        port = free_port()
        example = NGINX_EXAMPLE.read_text()
        for written, actual in {4000: port, 4001: first.port, 4002: second.port}.items():
            example = example.replace(f"127.0.0.1:{written}", f"127.0.0.1:{actual}")
        self.url = rig.start(nginx_command(rig, port, example), port).wait("/health/ready").url

    def restart(self, index: int) -> None:
        """As a service manager does: SIGTERM, then a new process on the same port."""
        old = self.gateways[index]
        old.process.terminate()
        exit_code = old.process.wait(60)
        assert exit_code == 0, old.log.read_text()[-2000:]
        self.gateways[index] = self._rig.gateway(self._config, port=old.port)


async def one_against_two(scenario: Scenario, requests: list[TimedRequest]) -> tuple[LatencyScore, LatencyScore]:
    with Rig() as rig:
        gateway = rig.gateway(config_for(*start_engines(rig, scenario)))
        replicas = Replicas(rig, start_engines(rig, scenario))
        through_one = asyncio.create_task(drive(gateway.url, requests))
        await asyncio.sleep(STAGGER_S)
        through_two = asyncio.create_task(drive(replicas.url, requests))
        await asyncio.wait([through_one, through_two])
    return score(through_one.result()), score(through_two.result())


async def restarted(scenario: Scenario, requests: list[TimedRequest]) -> tuple[list[ReplyTiming], int]:
    """The replies, and how many restarts began while they were under way."""
    with Rig() as rig:
        replicas = Replicas(rig, start_engines(rig, scenario))
        load = asyncio.create_task(drive(replicas.url, requests))
        await asyncio.sleep(WARM_UP_S)
        restarts = 0
        while not load.done():
            await asyncio.to_thread(replicas.restart, restarts % 2)
            restarts += 1
            await asyncio.sleep(_BETWEEN_RESTARTS_S)
        return load.result(), restarts


def describe(result: LatencyScore) -> str:
    return f"{result.mean_s * 1e3:,.0f} ({result.failed})"


def main() -> None:
    steady = [name for name, scenario in SCENARIOS.items() if not scenario.changes]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenario", default="unequal", choices=steady)
    parser.add_argument("--mode", default="streamed", choices=MODES)
    parser.add_argument("--seed", action="append", type=int)
    args = parser.parse_args()
    scenario = SCENARIOS[args.scenario]

    print(f"Mean latency in ms (scored requests that failed or took over {TIMEOUT_S:g} s)\n")
    print_header(
        "Seed", "One gateway", "Two", "Ratio", "Two, restarted in turn", "Restarts", "Errors, of all its requests"
    )
    ratios = []
    for seed in args.seed or [1, 2, 3]:
        requests = list(traffic(scenario, seed, **MODES[args.mode]))
        one, two = uvloop.run(one_against_two(scenario, requests))
        ratio = two.mean_s / one.mean_s
        ratios.append(ratio)
        replies, restarts = uvloop.run(restarted(scenario, requests))
        errors = sum(not reply.ok and reply.e2e_s < TIMEOUT_S for reply in replies)
        print_row(
            seed,
            describe(one),
            describe(two),
            f"{ratio:.2f}",
            describe(score(replies)),
            restarts,
            f"{errors} of {len(replies)}",
        )
    print(f"\nMean ratio: {statistics.fmean(ratios):.2f}")


if __name__ == "__main__":
    main()
