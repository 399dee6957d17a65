"""The messages between the master and its workers. A lone Locust sends them to itself."""

from msgspec import Struct

from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Stage
from loadtests.workload.conversations import BenchWorkload

ORDER = "paceline_order"  # This carries a StageOrder to one worker.
HALT = "paceline_halt"  # This goes to every worker, and carries nothing.
REPORT = "paceline_report"  # This carries a WorkerReport to the master.


class StageOrder(Struct, kw_only=True):
    """Tells a worker to play its share of a stage: of every `workers` arrivals or users, the one at `worker`."""

    workload: BenchWorkload
    target: BenchTarget
    stage: Stage
    salt: str
    worker: int
    workers: int


class WorkerReport(Struct, kw_only=True):
    """What happened on a worker since its previous report."""

    worker: int
    measurements: list[Measurement]
    loop_lag_ms: dict[int, int]
    open_requests: int
    cpu_share: float
    fault: str | None
    last: bool  # The worker has finished its share of the stage.
