"""Connects a `Conductor` to Locust, on the master or a lone Locust."""

import argparse
import copy
import logging
import signal
from pathlib import Path
from typing import Any

import gevent
import msgspec
from locust import events
from locust.env import Environment
from locust.rpc.protocol import Message

from loadtests.errors import Failure
from loadtests.generator.conductor import Conductor
from loadtests.generator.messages import REPORT, WorkerReport
from loadtests.generator.options import prepare_from
from loadtests.report.publish import publish

STOP_TIMEOUT_S = 60

log = logging.getLogger(__name__)


class MasterRole:
    """Makes one run each time that Locust starts a test. In the web UI, that is each press of Start."""

    def __init__(self) -> None:
        self._test: _LocustTest | None = None
        self._typed_options: argparse.Namespace | None = None

    def listen(self, environment: Environment) -> None:
        assert environment.runner
        options = environment.parsed_options
        assert options
        if options.headless or options.autostart:
            # Locust is about to fill in one user if none was typed, and that would override the profile.
            self._typed_options = copy.copy(options)
        environment.runner.register_message(REPORT, self._receive_report)
        events.test_start.add_listener(self._start_test)
        events.test_stopping.add_listener(self._stop_test)

    def is_finished(self) -> bool:
        return self._test is not None and self._test.is_finished()

    def _start_test(self, environment: Environment, **_: Any) -> None:
        options = environment.parsed_options
        if self._typed_options:
            options = self._typed_options
            self._typed_options = None  # Later tests are started from the web form.
        assert options
        self._test = _LocustTest(environment, options)
        if options.headless:
            gevent.signal_handler(signal.SIGINT, self._test.halt)
            gevent.signal_handler(signal.SIGTERM, self._test.halt)

    def _stop_test(self, **_: Any) -> None:
        test = self._test
        if test:
            test.halt()
            test.wait(STOP_TIMEOUT_S)
            self._test = None

    def _receive_report(self, msg: Message, **_: Any) -> None:
        if self._test:
            self._test.receive(msgspec.msgpack.decode(msg.data, type=WorkerReport))


class _LocustTest:
    """Prepares, conducts and publishes one run, in a greenlet of its own."""

    def __init__(self, environment: Environment, options: argparse.Namespace) -> None:
        self._conductor: Conductor | None = None
        self._greenlet = gevent.spawn(self._run, environment, options)

    def is_finished(self) -> bool:
        return bool(self._greenlet.dead)

    def receive(self, report: WorkerReport) -> None:
        if self._conductor:
            self._conductor.receive(report)

    def halt(self) -> None:
        if self._conductor and not self.is_finished():
            self._conductor.halt()
        else:
            self._greenlet.kill()

    def wait(self, timeout_s: float) -> None:
        self._greenlet.join(timeout_s)

    def _run(self, environment: Environment, options: argparse.Namespace) -> None:
        assert environment.runner
        try:
            prepared = prepare_from(options)
        except Failure as failure:
            log.error("%s", failure)
            environment.runner.log_exception("local", str(failure), str(failure))  # The web UI shows this.
            environment.process_exit_code = failure.exit_code
            return
        self._conductor = Conductor(prepared, environment.runner)
        self._conductor.conduct()
        if not options.plan:  # `paceline bench` publishes the runs that it started.
            environment.process_exit_code = publish(Path(prepared.folder))
