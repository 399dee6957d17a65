"""How well the first requests after a restart are routed on the unequal fleet, with the saved state and without it.

python -m benchmarks.restart
"""

import argparse
import statistics

import uvloop

from benchmarks.fleets import SCENARIOS, start_engines, traffic
from benchmarks.open_loop import drive
from benchmarks.table import print_header, print_row
from testbed.servers import GatewayProcess, Rig, config_for

_SCENARIO = SCENARIOS["unequal"]
_LEARNING_S = 12
_SCORED_S = 3


def _score(case: str, gateway: GatewayProcess) -> None:
    """Every case gets the same requests. These engines have no prefix cache to remember them by."""
    replies = uvloop.run(drive(gateway.url, traffic(_SCENARIO, seed=2, duration_s=_SCORED_S)))
    requests = gateway.get("/admin/requests", params={"limit": len(replies)}).json()["requests"]
    backends = [request["backend"] for request in requests]
    spread = ", ".join(str(backends.count(f"e{n}")) for n in range(len(_SCENARIO.engines)))
    times_s = [reply.e2e_s for reply in replies]
    failed = sum(not reply.ok for reply in replies)
    print_row(case, spread, f"{statistics.fmean(times_s):.2f}", f"{max(times_s):.2f}", failed)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print_header("The same requests", "On the slow, middle and fast engine", "Mean, s", "Longest, s", "Failed")
    with Rig() as rig:
        config = config_for(*start_engines(rig, _SCENARIO))
        state = ("--state", rig.folder / "state")
        gateway = rig.gateway(config, *state)
        uvloop.run(drive(gateway.url, traffic(_SCENARIO, seed=1, duration_s=_LEARNING_S)))
        _score("Last before the restart", gateway)
        gateway.process.terminate()
        gateway.process.wait()
        _score("First after it", rig.gateway(config, *state))
        _score("First without the state", rig.gateway(config, "--state", "off"))


if __name__ == "__main__":
    main()
