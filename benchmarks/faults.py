"""Whether accounting and memory hold through 10,000 requests with random disconnects and engine faults.

python -m benchmarks.faults
"""

import uvloop

from testbed.chaos import IMPATIENT, chaos
from testbed.servers import Rig, config_for, eventually

ROUNDS, REQUESTS = 5, 2000
OUTCOMES = ("ok", "client_error", "backend_error", "refused", "cancelled")


def main() -> None:
    print("| Sent | Counted | " + " | ".join(OUTCOMES) + " | In flight | Queued | RSS, MB |\n" + "|---" * 10 + "|")
    with Rig() as rig:
        engines = [rig.engine(log=0, step=0.001) for _ in range(3)]
        gateway = rig.gateway(config_for(*engines, max_concurrency=8, timeouts=IMPATIENT))
        for done in range(1, ROUNDS + 1):
            uvloop.run(chaos(gateway, engines, REQUESTS, seed=done))
            eventually(lambda: not any(engine.get("/_log").json()["open"] for engine in engines))
            figures = [
                done * REQUESTS,
                gateway.metric("paceline_requests_total"),
                *(gateway.metric("paceline_requests_total", outcome=outcome) for outcome in OUTCOMES),
                gateway.metric("paceline_inflight_requests"),
                gateway.metric("paceline_queued_requests"),
            ]
            print(
                "| " + " | ".join(f"{figure:,.0f}" for figure in figures) + f" | {gateway.rss_mb():.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
