"""Paceline's load test, for Locust alone, its web UI, or a master with workers.

    locust -f loadtests/locustfile.py --headless -H http://127.0.0.1:4000 --profile chat

The master, or a lone Locust, conducts: it takes the targets in turn and stores the records. Each worker, or that lone
Locust, plays its share of the profile's users or arrivals.
"""

import argparse
import logging
import signal
import sys
from pathlib import Path
from typing import Any

import gevent
import msgspec
import prometheus_client
from locust import LoadTestShape, User, events, task
from locust.env import Environment
from locust.runners import MasterRunner, Runner, WorkerRunner

from loadtests.errors import Failure
from loadtests.generator import metrics
from loadtests.generator.conductor import HALT, ORDER, REPORT, Conductor
from loadtests.generator.options import add_options, plan_from
from loadtests.generator.player import Player, StageOrder, WorkerReport
from loadtests.records.measurement import Measurement
from loadtests.report.publish import publish

log = logging.getLogger("loadtests")


class Generator(User):
    """Stands for a process that makes load. It plays nothing itself, since Locust moves users when a worker joins."""

    @task
    def stay(self) -> None:
        gevent.sleep(3600)


class Orders:
    """Carries out the conductor's orders, on a worker or a lone Locust."""

    def __init__(self, environment: Environment, runner: Runner) -> None:
        self._environment, self._runner = environment, runner
        self._player: Player | None = None
        runner.register_message(ORDER, self._play)
        runner.register_message(HALT, self._halt)
        if isinstance(runner, WorkerRunner):
            events.test_stopping.add_listener(self._halt)

    def _play(self, msg: Any, **_: Any) -> None:
        self._player = Player(msgspec.msgpack.decode(msg.data, type=StageOrder), self._report, self._count)
        self._player.start()

    def _halt(self, **_: Any) -> None:
        if self._player:
            self._player.halt()

    def _report(self, report: WorkerReport) -> None:
        self._runner.send_message(REPORT, msgspec.msgpack.encode(report))

    def _count(self, record: Measurement) -> None:
        """Feeds Locust's own statistics and charts. They are rounded; the bench folder's are not."""
        if record.warmup or record.cancelled:
            return
        events.request.fire(
            request_type="POST",
            name=record.target,
            response_time=round(record.e2e_s * 1000),
            response_length=0,
            exception=record.error and Failure(record.error),
        )
        if record.ttft_s is not None:  # a row of its own, which Locust's totals leave out
            self._environment.stats.entries[record.target, "TTFT"].log(round(record.ttft_s * 1000), 0)


class Test:
    """One press of Start, on the master or a lone Locust."""

    current: "Test | None" = None

    def __init__(self, environment: Environment, options: argparse.Namespace) -> None:
        self.conductor: Conductor | None = None
        self.greenlet = gevent.spawn(self._run, environment, options)

    def _run(self, environment: Environment, options: argparse.Namespace) -> None:
        assert environment.runner
        try:
            plan = plan_from(options)
        except Failure as failure:
            log.error("%s", failure)
            environment.runner.log_exception("local", str(failure), str(failure))
            environment.process_exit_code = failure.exit_code
            return
        self.conductor = Conductor(plan, environment.runner)
        self.conductor.conduct()
        if not options.plan:  # otherwise `paceline bench` reports
            environment.process_exit_code = publish(Path(plan.folder))

    def halt(self) -> None:
        if self.conductor and not self.greenlet.dead:
            self.conductor.halt()
        else:
            self.greenlet.kill()


class UntilDone(LoadTestShape):
    use_common_options = True  # --users, --spawn-rate and --run-time reach the profile

    def tick(self) -> tuple[int, float] | None:
        if Test.current and Test.current.greenlet.dead:
            return None
        return self.runner.worker_count if isinstance(self.runner, MasterRunner) else 1, 100


def on_init(environment: Environment, **_: Any) -> None:
    runner = environment.runner
    assert runner
    if not isinstance(runner, MasterRunner):
        Orders(environment, runner)
    if not isinstance(runner, WorkerRunner):
        runner.register_message(REPORT, on_report)
        conduct_tests(environment)
        export_metrics(environment)


def on_report(msg: Any, **_: Any) -> None:
    if Test.current and Test.current.conductor:
        Test.current.conductor.reports.put(msgspec.msgpack.decode(msg.data, type=WorkerReport))


def conduct_tests(environment: Environment) -> None:
    options = environment.parsed_options
    assert options
    # A test that starts by itself takes the options as they were typed, before Locust fills in one user.
    as_typed = [argparse.Namespace(**vars(options))] if options.headless or options.autostart else []

    def start(**_: Any) -> None:
        Test.current = test = Test(environment, as_typed.pop() if as_typed else options)
        if options.headless:
            for number in (signal.SIGINT, signal.SIGTERM):
                gevent.signal_handler(number, test.halt)

    def stop(**_: Any) -> None:
        if test := Test.current:
            test.halt()
            test.greenlet.join(timeout=60)
            Test.current = None

    events.test_start.add_listener(start)
    events.test_stopping.add_listener(stop)


def export_metrics(environment: Environment) -> None:
    options = environment.parsed_options
    assert options
    if options.metrics_port:
        host = options.web_host.strip("*") or "0.0.0.0"
        try:
            prometheus_client.start_http_server(options.metrics_port, host, metrics.REGISTRY)
        except OSError as error:
            log.error("Cannot serve metrics on %s:%s: %s.", host, options.metrics_port, error.strerror)
            sys.exit(2)
    if environment.web_ui and environment.web_ui.app:
        headers = {"content-type": prometheus_client.CONTENT_TYPE_LATEST}
        environment.web_ui.app.add_url_rule(
            "/metrics", "metrics", lambda: (prometheus_client.generate_latest(metrics.REGISTRY), headers)
        )


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(on_init)
