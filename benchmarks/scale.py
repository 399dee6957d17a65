"""How the gateway's cost grows with open streams, backends and prompt size. Any failed request stops the run.

python -m benchmarks.scale
"""

import resource
import time
from typing import Any

from benchmarks.overhead import cpu_per_request_s
from testbed.servers import GatewayProcess, Rig, config_for


def report(
    case: str, unit: str, gateway: GatewayProcess, users: int, seconds: float, per: int = 1, **fields: Any
) -> None:
    cpu_per_request_s(gateway, 4, 0.5, max_tokens=2)
    cost_s = cpu_per_request_s(gateway, users, seconds, **fields) / per
    print(f"| {case} | {cost_s * 1e6:,.0f} µs a {unit} | {gateway.peak_rss_mb():.0f} |", flush=True)


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("| Case | CPU | Peak RSS, MB |\n|---|---|---|")
    for streams in (200, 2000):
        with Rig() as rig:
            engine = rig.engine(log=0, step=0.25)
            gateway = rig.gateway(config_for(engine))
            report(f"{streams:,} open streams", "chunk", gateway, streams, 4, per=40, max_tokens=40, stream=True)
            assert engine.get("/_log").json()["peak"] == streams, "not all streams reached the engine at once"
    for count in (1, 10, 100):
        with Rig() as rig:
            gateway = rig.gateway(config_for(*(rig.engine(log=0) for _ in range(count))))
            case = f"{count} backend{'s' * (count > 1)}"
            report(case, "request", gateway, 16, 3, max_tokens=16)
            before = gateway.cpu_s()
            time.sleep(5)
            print(f"| {case}, idle | {(gateway.cpu_s() - before) / 5:.1%} of a core | |", flush=True)
    for kilobytes in (10, 100, 1000):
        with Rig() as rig:
            gateway = rig.gateway(config_for(rig.engine(log=0, context=1_000_000)))
            prompt = "lorem ipsum " * (kilobytes * 1000 // 12)
            report(f"{kilobytes:,} kB prompt", "request", gateway, 8, 3, prompt=prompt, max_tokens=16)


if __name__ == "__main__":
    main()
