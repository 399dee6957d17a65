"""How the gateway's cost grows with open streams, backends and prompt size. Any failed request stops the run.

python -m benchmarks.scale
"""

import argparse
import resource
import time

from benchmarks.closed_loop import ClosedLoop
from benchmarks.table import print_header, print_row
from testbed.servers import EngineProcess, GatewayProcess, Rig, config_for

WARM_UP = ClosedLoop(users=4, seconds=0.5, max_tokens=2)
IDLE_S = 5


def warm_gateway(rig: Rig, *engines: EngineProcess) -> GatewayProcess:
    gateway = rig.gateway(config_for(*engines))
    WARM_UP.run(gateway)
    return gateway


def print_cost(case: str, cpu_s: float, unit: str, gateway: GatewayProcess) -> None:
    print_row(case, f"{cpu_s * 1e6:,.0f} µs a {unit}", f"{gateway.peak_rss_mb():.0f}")


def open_streams(rig: Rig, streams: int) -> None:
    engine = rig.engine(log=0, step=0.25)
    gateway = warm_gateway(rig, engine)
    cpu_s = ClosedLoop(users=streams, seconds=4, max_tokens=40, stream=True).cpu_per_token_s(gateway)
    print_cost(f"{streams:,} open streams", cpu_s, "chunk", gateway)
    assert engine.peak_open_requests() == streams, "not all streams reached the engine at once"


def many_backends(rig: Rig, count: int) -> None:
    gateway = warm_gateway(rig, *(rig.engine(log=0) for _ in range(count)))
    case = "1 backend" if count == 1 else f"{count} backends"
    print_cost(case, ClosedLoop(users=16, seconds=3).cpu_per_request_s(gateway), "request", gateway)

    before_s = gateway.cpu_s()
    time.sleep(IDLE_S)
    idle_share = (gateway.cpu_s() - before_s) / IDLE_S
    print_row(f"{case}, idle", f"{idle_share:.1%} of a core", "")


def long_prompt(rig: Rig, kilobytes: int) -> None:
    gateway = warm_gateway(rig, rig.engine(log=0, context=1_000_000))
    phrase = "lorem ipsum "
    prompt = phrase * (kilobytes * 1000 // len(phrase))
    cpu_s = ClosedLoop(users=8, seconds=3, prompt=prompt).cpu_per_request_s(gateway)
    print_cost(f"{kilobytes:,} kB prompt", cpu_s, "request", gateway)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print_header("Case", "CPU", "Peak RSS, MB")
    for streams in (200, 2000):
        with Rig() as rig:
            open_streams(rig, streams)
    for count in (1, 10, 100):
        with Rig() as rig:
            many_backends(rig, count)
    for kilobytes in (10, 100, 1000):
        with Rig() as rig:
            long_prompt(rig, kilobytes)


if __name__ == "__main__":
    main()
