"""Plays a run of `paceline bench` part by part: finds or starts a gateway, chooses its targets, and runs Locust."""

import argparse
import contextlib
import logging
import time

from loadtests.cli.progress import follow
from loadtests.client import targets
from loadtests.client.connect import find_gateway, gateway_source, gateway_with
from loadtests.client.gateway import GatewayClient
from loadtests.errors import Failure, UsageError
from loadtests.records.folder import prepare_folder, read_run, write_run
from loadtests.records.run import BenchTarget, Run, Settings, describe_settings
from loadtests.report.load import describe_load
from loadtests.run.estimate import describe_time_needed
from loadtests.run.launch import LocustLayout, locust
from loadtests.run.options import read_workload
from loadtests.run.prepare import PreparedRun, chosen_folder, new_run
from loadtests.run.resume import digest_of, interrupted_run, resume
from loadtests.run.schedule import Part, parts
from loadtests.run.settings import combinations, read_config, read_varied
from loadtests.wording import clock_time

log = logging.getLogger(__name__)


class BenchRun:
    """Owns the `Run` between its parts. During a part Locust's conductor does, and hands it back in the folder."""

    def __init__(self, args: argparse.Namespace) -> None:
        """Raises UsageError, before anything has been started or written."""
        self._args = args
        self._specs: list[str] = args.target or []
        self._workload = read_workload(args)
        self._url, self._config = gateway_source(args.url, args.config)
        if not args.vary and not targets.needs_gateway(self._specs):
            self._config = None
        self._varied: dict[str, list[str]] = {}
        if args.vary:
            if not self._config:
                raise UsageError("--vary needs --config: it starts a gateway on that file for each value.")
            self._varied = read_varied(args.vary, self._config)
        self._parts = parts(self._workload.profile, combinations(self._varied))
        self.folder = chosen_folder(args)
        self.has_begun = False  # Until it has, any run in the folder is an earlier one.

    def play(self) -> None:
        if self._varied:
            self._play_each_setting()
        else:
            self._play_once()

    def _play_once(self) -> None:
        with self._gateway_if_needed() as gateway:
            found = targets.resolve(self._specs, gateway, self._workload).or_fail()
            run = self._open(gateway)
            run.notices += [notice for notice in found.notices if notice not in run.notices]
            for target in found.usable:
                run.add_target(target)
            self._announce(run)
            [part] = self._parts
            self._measure(run, found.usable, part)

    def _gateway_if_needed(self) -> contextlib.AbstractContextManager[GatewayClient | None]:
        if targets.needs_gateway(self._specs):
            return find_gateway(self._args.url, self._args.config, or_default=not self._specs)
        return contextlib.nullcontext()

    def _play_each_setting(self) -> None:
        run = self._open(gateway=None)
        write_run(self.folder, run)
        self._announce(run)
        times_s: list[float] = []  # These are the times of the parts that measured something.
        for number in range(run.parts_done, run.parts):
            part = self._parts[number]
            started_at = time.monotonic()
            stages_before = len(run.stages)
            if not run.has_failed_whole(part.settings):
                log.warning("Starting %s%s.", describe_settings(part.settings), self._time_left(run, times_s))
                run = self._play_setting(run, part)
            else:
                self._skip_part(run)
            if run.parts_done == number:  # Locust stopped early.
                return
            if len(run.stages) > stages_before:
                times_s.append(time.monotonic() - started_at)

    def _time_left(self, run: Run, times_s: list[float]) -> str:
        if not times_s:
            return ""
        parts_left = sum(not run.has_failed_whole(part.settings) for part in self._parts[run.parts_done :])
        return f", with about {clock_time(parts_left * sum(times_s) / len(times_s))} to go"

    def _play_setting(self, run: Run, part: Part) -> Run:
        assert self._config
        with contextlib.ExitStack() as stack:
            try:
                gateway = stack.enter_context(gateway_with(self._config, part.settings))
                usable = self._find_targets(run, gateway, part.settings)
            except Failure as failure:
                _record_failure(run, "", part.settings, str(failure))
                usable = []
            if not usable:
                self._skip_part(run)
                return run
            return self._measure(run, usable, part)

    def _find_targets(self, run: Run, gateway: GatewayClient, settings: Settings) -> list[BenchTarget]:
        """Adds those that are up to the run, and records why the others are not."""
        found = targets.resolve(self._specs, gateway, self._workload)
        if not found.usable and not found.skipped:
            problems = [f"{each.name}: {each.problem}" for each in gateway.status().backends if each.problem]
            raise Failure("; ".join(["the gateway serves no model", *problems]))
        for name, reason in found.skipped.items():
            _record_failure(run, name, settings, reason)
        for target in found.usable:
            target.settings = settings
            run.add_target(target)
        return [target for target in found.usable if not run.has_failed(target.name, settings)]

    def _skip_part(self, run: Run) -> None:
        run.end_part()
        write_run(self.folder, run)

    def _open(self, gateway: GatewayClient | None) -> Run:
        """The interrupted run in the folder, if this command would have made the same one, or else a new run."""
        run = new_run(self._args, self._workload, gateway)
        run.varied = self._varied
        run.parts = len(self._parts)
        run.digest = digest_of(run, self._specs, self._url, self._config and read_config(self._config))

        earlier = interrupted_run(self.folder)
        if earlier and earlier.digest == run.digest:
            resume(earlier, self.folder, now=run.setups[0].started)
            write_run(self.folder, earlier)
            run = earlier
        else:
            if earlier:
                log.warning("The interrupted run in %s had other flags or files, so it is set aside.", self.folder)
            prepare_folder(self.folder)
        self.has_begun = True
        return run

    def _announce(self, run: Run) -> None:
        for notice in run.notices:
            log.warning("%s", notice)
        log.warning("Load: %s. %s", describe_load(run), describe_time_needed(run, self._workload, self._specs))

    def _measure(self, run: Run, usable: list[BenchTarget], part: Part) -> Run:
        prepared = PreparedRun(
            run=run, workload=self._workload, folder=str(self.folder), targets=usable, repeats=part.repeats
        )
        with locust(prepared, _layout(self._args)) as processes:
            follow(prepared, processes.is_running)
        return read_run(self.folder)


def _record_failure(run: Run, target: str, settings: Settings, cause: str) -> None:
    if not run.has_failed(target, settings):
        run.record_failure(target, settings, cause)
        log.warning("%s did not start: %s", run.title(target, settings), cause)


def _layout(args: argparse.Namespace) -> LocustLayout:
    return LocustLayout(
        local_workers=args.workers,
        remote_workers=args.remote_workers,
        bind=args.bind,
        master_port=args.master_port,
        metrics_port=args.metrics_port,
    )
