"""Runs a plan from the Locust master, or from a lone Locust: hands out each stage, and stores what comes back."""

import logging
import secrets
from collections import Counter
from pathlib import Path

import gevent
import msgspec
from gevent.queue import Empty, Queue
from locust.runners import MasterRunner, Runner

from gateway.stored.json_file import write_json
from loadtests.analysis.figures import objective_holds
from loadtests.client.gateway import GatewayClient
from loadtests.errors import Failure
from loadtests.generator import metrics
from loadtests.generator.player import StageOrder, WorkerReport
from loadtests.records import folder as records
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Stage
from loadtests.run.schedule import stages
from loadtests.run.setup import PreparedRun

ORDER, HALT, REPORT = "paceline_order", "paceline_halt", "paceline_report"  # Locust messages

log = logging.getLogger(__name__)


class Conductor:
    def __init__(self, plan: PreparedRun, runner: Runner) -> None:
        self.reports: Queue[WorkerReport] = Queue()
        self._plan, self._run, self._folder, self._runner = plan, plan.run, Path(plan.folder), runner
        self._targets = {target.name: target for target in plan.run.targets}
        self._swept: dict[tuple[str, float | None], list[Measurement]] = {}
        self._halted = False

    def conduct(self) -> None:
        for name in self._targets:
            metrics.declare(name)
        try:
            for stage in stages(self._run.profile, list(self._targets), self._holds):
                workers = self._await_workers()
                if self._halted:
                    return
                self._play(stage, workers)
            self._run.complete = all(stage.complete for stage in self._run.stages)
        finally:
            self._save()

    def halt(self) -> None:
        """Cancels the requests that are open and ends the run, keeping what was measured."""
        self._halted = True
        self._runner.send_message(HALT)

    def _fail(self, fault: str) -> None:
        self._run.faults.append(fault)
        self.halt()

    def _holds(self, target: str, rate: float) -> bool:
        return objective_holds(self._swept.pop((target, rate), []), self._run.profile.objective)

    def _workers(self) -> list[str]:
        if isinstance(self._runner, MasterRunner):
            return [worker.id for worker in self._runner.clients.running + self._runner.clients.spawning]
        return ["local"]

    def _await_workers(self) -> list[str]:
        """All that are connected, once they have started; one that joins later gets a share of the next stage."""
        while isinstance(self._runner, MasterRunner) and not self._halted:
            if self._workers() and not self._runner.clients.ready:
                break
            gevent.sleep(0.05)
        return self._workers()

    def _play(self, stage: Stage, workers: list[str]) -> None:
        target, salt = self._targets[stage.target], secrets.token_hex(8)
        stage.workers = len(workers)
        self._run.stages.append(stage)
        self._save()
        log.info("%s: %s", stage.target, "warm-up" if stage.warmup else f"repeat {stage.repeat + 1}")
        others_before = _other_traffic(target)
        for number, worker in enumerate(workers):
            order = StageOrder(self._plan.workload, target, stage, salt, number, len(workers))
            self._runner.send_message(ORDER, msgspec.msgpack.encode(order), worker)
        backends = self._collect(stage, workers)
        stage.complete = not self._halted
        others = _other_traffic(target)
        stage.other_requests = sum((others - others_before)[name] for name in backends if name in others_before)

    def _collect(self, stage: Stage, workers: list[str]) -> set[str | None]:
        """Stores reports until each worker has sent its last. Returns the backends that served."""
        playing = dict.fromkeys(range(len(workers)), 0)  # each one's open requests
        backends: set[str | None] = set()
        while playing:
            try:
                report = self.reports.get(timeout=0.2)
            except Empty:
                if self._halted:  # again, in case it overtook the order
                    self.halt()
                for number in [number for number in playing if workers[number] not in self._workers()]:
                    del playing[number]
                    self._fail(f"Worker {workers[number]} was lost, and its share of the load with it.")
            else:
                self._store(stage, report)
                backends |= {record.backend for record in report.records}
                playing[report.worker] = report.open_requests
                if report.last:
                    del playing[report.worker]
            metrics.OPEN.labels(stage.target).set(sum(playing.values()))
        return backends

    def _store(self, stage: Stage, report: WorkerReport) -> None:
        records.append_records(self._folder, report.records)
        metrics.observe(stage.target, report)
        stage.loop_lag_ms = dict(Counter(stage.loop_lag_ms) + Counter(report.loop_lag_ms))
        if report.last:
            stage.cpu_share = max(stage.cpu_share, round(report.cpu_share, 3))
        if report.fault and not self._halted:
            self._fail(report.fault)
        if self._run.profile.sweep and not stage.warmup:
            self._swept.setdefault((stage.target, stage.rate), []).extend(report.records)

    def _save(self) -> None:
        write_json(self._folder / records.RUN_FILE, self._run)


def _other_traffic(target: BenchTarget) -> Counter[str | None]:
    """How many requests other than a benchmark's each backend has had, as far as a gateway can tell."""
    try:
        backends = GatewayClient(target.gateway).status().backends if target.gateway else []
    except Failure:
        backends = []
    return Counter({each.name: each.requests["live"] + each.requests["eval"] for each in backends})
