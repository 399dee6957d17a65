"""What replicas cost: one gateway, against two behind deploy/nginx.conf, and those two restarted in turn under load.

    python -m benchmarks.replicas [--scenario NAME] [--mode NAME] [--seed N ...]

Each run has a fresh fleet of its own. One gateway and two run at the same time, so that noise falls on both alike.
"""

import argparse
import asyncio
import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path

import uvloop

from benchmarks.fleets import MODES, SCENARIOS, TIMEOUT_S, WARM_UP_S, Scenario, traffic
from benchmarks.routing import Reply, drive, score
from testbed.servers import EngineProcess, Rig, config_for, free_port

NGINX_EXAMPLE = Path(__file__).parents[1] / "deploy" / "nginx.conf"
_STAGGER_S = 0.137  # so that the same arrival does not reach both in the same instant
_BETWEEN_RESTARTS_S = 2


class Replicas:
    """Two gateways behind the example's nginx config, of which only the ports are changed."""

    def __init__(self, rig: Rig, engines: Sequence[EngineProcess]) -> None:
        self._rig, self._config = rig, config_for(*engines)
        self.gateways = [rig.gateway(self._config) for _ in range(2)]
        port, example = free_port(), NGINX_EXAMPLE.read_text()
        for written, actual in zip((4000, 4001, 4002), (port, *(one.port for one in self.gateways)), strict=True):
            example = example.replace(f"127.0.0.1:{written}", f"127.0.0.1:{actual}")
        spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")  # their usual place is only root's to write
        conf = (
            f"daemon off; master_process off; pid {rig.folder}/{port}.pid; error_log stderr; events {{}}"
            f"http {{access_log off; {''.join(f'{name}_temp_path {rig.folder};' for name in spools)}\n{example}}}"
        )
        self.url = rig.start(["nginx", "-c", rig.write(f"{port}.conf", conf)], port).wait("/health/ready").url

    def restart(self, index: int) -> None:
        """As a service manager does: SIGTERM, then a new process on the same port."""
        old = self.gateways[index]
        old.process.terminate()
        assert old.process.wait(60) == 0, old.log.read_text()[-2000:]
        self.gateways[index] = self._rig.gateway(self._config, port=old.port)


def _fleet(rig: Rig, scenario: Scenario) -> list[EngineProcess]:
    return [rig.engine(log=0, **options) for options in scenario.engines]


async def one_against_two(scenario: Scenario, mode: str, seed: int) -> list[list[Reply]]:
    requests = list(traffic(scenario, seed, **MODES[mode]))
    with Rig() as rig:
        one, two = rig.gateway(config_for(*_fleet(rig, scenario))), Replicas(rig, _fleet(rig, scenario))
        first = asyncio.create_task(drive(one.url, requests))
        await asyncio.sleep(_STAGGER_S)
        return list(await asyncio.gather(first, drive(two.url, requests)))


async def restarted(scenario: Scenario, mode: str, seed: int) -> tuple[list[Reply], int]:
    """The replies, and how many restarts began while they were under way."""
    with Rig() as rig:
        replicas = Replicas(rig, _fleet(rig, scenario))
        load = asyncio.create_task(drive(replicas.url, traffic(scenario, seed, **MODES[mode])))
        await asyncio.sleep(WARM_UP_S)
        for restarts in itertools.count():
            if load.done():
                break
            await asyncio.to_thread(replicas.restart, restarts % 2)
            await asyncio.sleep(_BETWEEN_RESTARTS_S)
        return await load, restarts


def main() -> None:
    steady = [name for name, scenario in SCENARIOS.items() if not scenario.changes]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenario", default="unequal", choices=steady)
    parser.add_argument("--mode", default="streamed", choices=MODES)
    parser.add_argument("--seed", action="append", type=int)
    args = parser.parse_args()
    scenario = SCENARIOS[args.scenario]

    print(f"Mean latency in ms (scored requests that failed or took over {TIMEOUT_S:g} s)\n")
    print("| Seed | One gateway | Two | Ratio | Two, restarted in turn | Restarts | Errors, of all its requests |")
    print("|---" * 7 + "|", flush=True)
    ratios = []
    for seed in args.seed or [1, 2, 3]:
        one, two = map(score, uvloop.run(one_against_two(scenario, args.mode, seed)))
        replies, restarts = uvloop.run(restarted(scenario, args.mode, seed))
        errors = sum(not reply.ok and reply.e2e_s < TIMEOUT_S for reply in replies)
        cells = [f"{each.mean_s * 1e3:,.0f} ({each.failed})" for each in (one, two, score(replies))]
        ratios.append(two.mean_s / one.mean_s)
        cells.insert(2, f"{ratios[-1]:.2f}")
        print(f"| {seed} | {' | '.join(cells)} | {restarts} | {errors} of {len(replies)} |", flush=True)
    print(f"\nMean ratio: {statistics.fmean(ratios):.2f}")


if __name__ == "__main__":
    main()
