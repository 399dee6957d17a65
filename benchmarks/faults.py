"""Whether accounting and memory hold through 10,000 requests with random disconnects and engine faults.

python -m benchmarks.faults
"""

import argparse

import uvloop

from benchmarks.table import print_header, print_row
from testbed.chaos import IMPATIENT, chaos
from testbed.servers import Rig, config_for, eventually

ROUNDS = 5
REQUESTS_PER_ROUND = 2000
OUTCOMES = ("ok", "client_error", "backend_error", "refused", "cancelled")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print_header("Sent", "Counted", *OUTCOMES, "In flight", "Queued", "RSS, MB")
    with Rig() as rig:
        engines = [rig.engine(log=0, step=0.001) for _ in range(3)]
        gateway = rig.gateway(config_for(*engines, max_concurrency=8, timeouts=IMPATIENT))
        for number in range(1, ROUNDS + 1):
            uvloop.run(chaos(gateway, engines, REQUESTS_PER_ROUND, seed=number))
            eventually(lambda: not any(engine.open_requests() for engine in engines))
            counts = [
                number * REQUESTS_PER_ROUND,
                gateway.metric("paceline_requests_total"),
                *(gateway.metric("paceline_requests_total", outcome=outcome) for outcome in OUTCOMES),
                gateway.metric("paceline_inflight_requests"),
                gateway.metric("paceline_queued_requests"),
            ]
            print_row(*(f"{count:,.0f}" for count in counts), f"{gateway.rss_mb():.1f}")


if __name__ == "__main__":
    main()
