"""Conducts a run from the Locust master, or from a lone Locust: hands out each stage, and stores what comes back."""

import logging
import secrets
from collections import Counter
from pathlib import Path

import gevent
import msgspec
from gevent.queue import Empty, Queue
from locust.runners import MasterRunner, Runner
from msgspec.structs import replace

from loadtests.analysis.capacity import Bracket, capacity
from loadtests.analysis.points import MeasuredStages
from loadtests.client.gateway import GatewayClient
from loadtests.client.loading import load_engines
from loadtests.errors import Failure, TargetSkipped
from loadtests.generator import metrics
from loadtests.generator.messages import HALT, ORDER, StageOrder, WorkerReport
from loadtests.records.folder import MeasurementReader, append_measurements, write_run
from loadtests.records.run import BenchTarget, Stage
from loadtests.run.prepare import PreparedRun
from loadtests.run.schedule import Step, steps
from loadtests.workload.profile import Load

WORKER_POLL_S = 0.05
SILENCE_S = 0.2  # After this long without a report, the conductor looks for lost workers.

log = logging.getLogger(__name__)


class Conductor:
    """Owns the `Run` while a part of it is played, and is the only writer of its folder."""

    def __init__(self, prepared: PreparedRun, runner: Runner) -> None:
        self._run = prepared.run
        self._workload = prepared.workload
        self._folder = Path(prepared.folder)
        self._runner = runner
        self._targets = {target.name: target for target in prepared.targets}
        self._repeats = prepared.repeats
        self._warm: set[str] = set()
        self._reports: Queue[WorkerReport] = Queue()
        # Only a sweep reads these. It takes them from the folder, which also has those from before an interruption.
        self._measured = MeasuredStages(self._run.profile.objective)
        self._reader = MeasurementReader(self._folder)
        self._halted = False

    def conduct(self) -> None:
        for name in self._targets:
            metrics.declare(name)
        try:
            for step in steps(self._run.profile, list(self._targets), self._repeats, self._find_bracket):
                if self._is_due(step):
                    self._take(step)
                if self._halted:
                    return
            self._run.end_part()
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

    def _find_bracket(self, name: str, rates: list[Load]) -> Bracket:
        self._measured.add(self._reader.read_new())
        stages = [stage for stage in self._run.stages_of(self._targets[name]) if stage.rate in rates]
        return capacity(self._measured.points(stages), self._run.profile).bracket

    def _is_due(self, step: Step) -> bool:
        """A resumed run has played some steps already, and a target that failed to start plays no more."""
        target = self._targets[step.target]
        played = {(stage.load, stage.repeat) for stage in self._run.stages_of(target) if not stage.warmup}
        return (step.load, step.repeat) not in played and not self._run.has_failed(target.name, target.settings)

    def _take(self, step: Step) -> None:
        """Warms the target up first, if it is new to this part of the run or its engine has just been loaded."""
        target = self._targets[step.target]
        try:
            load_s = load_engines(target.gateway, target.model) if target.gateway else None
        except TargetSkipped as cause:
            self._run.record_failure(target.name, target.settings, str(cause))
            return
        profile = self._run.profile
        if profile.warmup_s and (load_s or target.name not in self._warm):
            # The highest load reaches the batch sizes that an engine may still have to compile.
            warmup = self._new_stage(target, step.load if profile.sweep else profile.loads[-1])
            self._play(replace(warmup, warmup=True, duration_s=profile.warmup_s))
            self._warm.add(target.name)
        self._play(replace(self._new_stage(target, step.load), repeat=step.repeat, load_s=load_s))

    def _new_stage(self, target: BenchTarget, load: Load) -> Stage:
        rate = load if self._run.profile.rate else None
        return Stage(
            index=len(self._run.stages),
            target=target.name,
            settings=target.settings,
            rate=rate,
            users=None if rate else int(load),
            duration_s=self._workload.duration_at(rate),
        )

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

    def _play(self, stage: Stage) -> None:
        worker_ids = self._await_workers()
        if self._halted:
            return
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


def _other_requests(target: BenchTarget) -> Counter[str]:
    """How many requests other than a benchmark's each backend has had, as far as a gateway can tell."""
    if not target.gateway:
        return Counter()
    try:
        backends = GatewayClient(target.gateway).status().backends
    except Failure:
        return Counter()
    return Counter({backend.name: backend.requests["live"] + backend.requests["eval"] for backend in backends})
