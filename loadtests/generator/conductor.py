"""Conducts a run from the Locust master, or from a lone Locust: hands out each stage, and stores what comes back."""

import logging
import secrets
from collections import Counter, defaultdict
from pathlib import Path

import gevent
import msgspec
from gevent.queue import Empty, Queue
from locust.runners import MasterRunner, Runner

from loadtests.analysis.figures import objective_holds
from loadtests.client.gateway import GatewayClient
from loadtests.errors import Failure
from loadtests.generator import metrics
from loadtests.generator.messages import HALT, ORDER, StageOrder, WorkerReport
from loadtests.records.folder import append_measurements, write_run
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Stage
from loadtests.run.prepare import PreparedRun
from loadtests.run.schedule import stages

WORKER_POLL_S = 0.05
SILENCE_S = 0.2  # After this long without a report, the conductor looks for lost workers.

log = logging.getLogger(__name__)


class Conductor:
    """Owns the `Run` while it is played, and is the only writer of its folder."""

    def __init__(self, prepared: PreparedRun, runner: Runner) -> None:
        self._run = prepared.run
        self._workload = prepared.workload
        self._folder = Path(prepared.folder)
        self._runner = runner
        self._targets = {target.name: target for target in prepared.run.targets}
        self._reports: Queue[WorkerReport] = Queue()
        # A sweep keeps each target's measurements at its present rate, until that rate has been judged.
        self._unjudged: dict[tuple[str, float | None], list[Measurement]] = defaultdict(list)
        self._halted = False

    def conduct(self) -> None:
        for name in self._targets:
            metrics.declare(name)
        try:
            for stage in stages(self._run.profile, list(self._targets), self._holds):
                worker_ids = self._await_workers()
                if self._halted:
                    return
                self._play(stage, worker_ids)
            self._run.complete = all(stage.complete for stage in self._run.stages)
        finally:
            write_run(self._folder, self._run)

    def receive(self, report: WorkerReport) -> None:
        self._reports.put(report)

    def halt(self) -> None:
        """Cancels the requests that are open and ends the run, keeping what was measured."""
        self._halted = True
        self._runner.send_message(HALT)

    def _fail(self, fault: str) -> None:
        self._run.faults.append(fault)
        self.halt()

    def _holds(self, target: str, rate: float) -> bool:
        return objective_holds(self._unjudged.pop((target, rate), []), self._run.profile.objective)

    def _active_workers(self) -> list[str]:
        if isinstance(self._runner, MasterRunner):
            return [worker.id for worker in self._runner.clients.running + self._runner.clients.spawning]
        return ["local"]

    def _await_workers(self) -> list[str]:
        """All that are connected, once they have started. One that joins later gets a share of the next stage."""
        while not self._halted and not self._all_workers_started():
            gevent.sleep(WORKER_POLL_S)
        return self._active_workers()

    def _all_workers_started(self) -> bool:
        if isinstance(self._runner, MasterRunner) and self._runner.clients.ready:  # These have only connected.
            return False
        return bool(self._active_workers())

    def _play(self, stage: Stage, worker_ids: list[str]) -> None:
        target = self._targets[stage.target]
        stage.workers = len(worker_ids)
        self._run.stages.append(stage)
        write_run(self._folder, self._run)
        log.info("%s: %s", stage.target, "warm-up" if stage.warmup else f"repeat {stage.repeat + 1}")

        others_before = _other_requests(target)
        self._send_orders(stage, target, worker_ids)
        backends = self._collect(stage, worker_ids)
        stage.complete = not self._halted
        others_during = _other_requests(target) - others_before
        stage.other_requests = sum(others_during[name] for name in backends & others_before.keys())

    def _send_orders(self, stage: Stage, target: BenchTarget, worker_ids: list[str]) -> None:
        salt = secrets.token_hex(8)
        for number, worker_id in enumerate(worker_ids):
            order = StageOrder(
                workload=self._workload, target=target, stage=stage, salt=salt, worker=number, workers=len(worker_ids)
            )
            self._runner.send_message(ORDER, msgspec.msgpack.encode(order), worker_id)

    def _collect(self, stage: Stage, worker_ids: list[str]) -> set[str]:
        """Stores reports until each worker has sent its last or is lost. Returns the backends that served."""
        open_requests = dict.fromkeys(worker_ids, 0)  # A worker leaves this when it stops playing.
        backends: set[str] = set()
        while open_requests:
            try:
                report = self._reports.get(timeout=SILENCE_S)
            except Empty:
                if self._halted:
                    self.halt()  # The first halt may have reached a worker before its order did.
                for worker_id in open_requests.keys() - self._active_workers():
                    del open_requests[worker_id]
                    self._fail(f"Worker {worker_id} was lost, and its share of the load with it.")
            else:
                self._store(stage, report)
                backends.update(each.backend for each in report.measurements if each.backend)
                worker_id = worker_ids[report.worker]
                open_requests[worker_id] = report.open_requests
                if report.last:
                    del open_requests[worker_id]
            metrics.OPEN.labels(stage.target).set(sum(open_requests.values()))
        return backends

    def _store(self, stage: Stage, report: WorkerReport) -> None:
        append_measurements(self._folder, report.measurements)
        metrics.observe(stage.target, report)
        stage.loop_lag_ms = dict(Counter(stage.loop_lag_ms) + Counter(report.loop_lag_ms))
        if report.last:
            stage.cpu_share = max(stage.cpu_share, round(report.cpu_share, 3))
        if report.fault and not self._halted:
            self._fail(report.fault)
        if self._run.profile.sweep and not stage.warmup:
            self._unjudged[stage.target, stage.rate] += [each.without_gaps() for each in report.measurements]


def _other_requests(target: BenchTarget) -> Counter[str]:
    """How many requests other than a benchmark's each backend has had, as far as a gateway can tell."""
    if not target.gateway:
        return Counter()
    try:
        backends = GatewayClient(target.gateway).status().backends
    except Failure:
        return Counter()
    return Counter({backend.name: backend.requests["live"] + backend.requests["eval"] for backend in backends})
