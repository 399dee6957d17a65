"""Connects a `Player` to Locust, on a worker or a lone Locust."""

from typing import Any

import msgspec
from locust import events
from locust.env import Environment
from locust.rpc.protocol import Message
from locust.runners import WorkerRunner

from loadtests.errors import Failure
from loadtests.generator.messages import HALT, ORDER, REPORT, StageOrder, WorkerReport
from loadtests.generator.player import Player
from loadtests.records.measurement import Measurement


class WorkerRole:
    """Carries out the conductor's orders."""

    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self._runner = environment.runner
        self._statistics = environment.stats
        self._player: Player | None = None

    def listen(self) -> None:
        self._runner.register_message(ORDER, self._play)
        self._runner.register_message(HALT, self._halt)
        if isinstance(self._runner, WorkerRunner):
            events.test_stopping.add_listener(self._halt)

    def _play(self, msg: Message, **_: Any) -> None:
        order = msgspec.msgpack.decode(msg.data, type=StageOrder)
        self._player = Player(order, send_report=self._send_report, on_measured=self._show_in_locust)
        self._player.start()

    def _halt(self, **_: Any) -> None:
        if self._player:
            self._player.halt()

    def _send_report(self, report: WorkerReport) -> None:
        self._runner.send_message(REPORT, msgspec.msgpack.encode(report))

    def _show_in_locust(self, measurement: Measurement) -> None:
        """Feeds Locust's own statistics and charts. They are rounded; the bench folder's are not."""
        if measurement.warmup or measurement.cancelled:
            return
        events.request.fire(
            request_type="POST",
            name=measurement.target,
            response_time=round(measurement.e2e_s * 1000),
            response_length=0,
            exception=Failure(measurement.error) if measurement.error else None,
        )
        if measurement.ttft_s is not None:
            # Logging straight to a row keeps it out of Locust's totals.
            row = self._statistics.entries[measurement.target, "TTFT"]
            row.log(round(measurement.ttft_s * 1000), content_length=0)
