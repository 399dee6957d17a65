"""Plays one process's share of a stage, and watches whether the process keeps up."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable

import gevent
from gevent.pool import Group

from loadtests.generator.client import BenchClient
from loadtests.generator.messages import StageOrder, WorkerReport
from loadtests.records.measurement import Measurement
from loadtests.workload.messages import Message
from loadtests.workload.script import Script, ScriptedTurn

LEAD_S = 0.2  # A conversation is written this long before it is due.
RAMP_S_PER_USER = 0.01
PAUSE_AFTER_FAILURE_S = 0.1  # This keeps a user from spinning on a target that refuses at once.
TICK_S = 0.01
TICKS_PER_REPORT = 50


class Player:
    """Every offset here is in seconds since the start of the stage."""

    def __init__(
        self,
        order: StageOrder,
        *,
        send_report: Callable[[WorkerReport], None],
        on_measured: Callable[[Measurement], None],
    ) -> None:
        self._order = order
        self._send_report = send_report
        self._on_measured = on_measured
        self._profile = order.workload.profile
        self._stage = order.stage
        self._client = BenchClient(order.target, self._profile, private=bool(order.workload.prompts))
        self._script = Script(order.workload, order.stage.draw, order.salt, order.stage.rate)

        self._playing = Group()
        self._watcher = gevent.Greenlet(self._watch)
        self._finisher = gevent.Greenlet(self._finish)
        self._started_at = 0.0  # This is on the `perf_counter` clock.

        self._unreported: list[Measurement] = []
        self._unreported_lag_ms: Counter[int] = Counter()
        self._open_requests = 0
        self._cpu_share = 0.0
        self._fault: str | None = None

    def start(self) -> None:
        self._spawn(self._play)
        self._finisher.start()

    def halt(self) -> None:
        """Cancels the requests that are open, and reports them."""
        if self._playing:
            if not self._fault:
                self._fault = "A worker was stopped, and its share of the load with it."
            self._playing.kill()
        self._finisher.join()

    def _spawn(self, function: Callable[..., None], *arguments: float) -> None:
        def noting_faults() -> None:
            try:
                function(*arguments)
            except Exception as error:
                self._fault = f"The load generator failed: {error!r}."
                raise

        self._playing.spawn(noting_faults)

    def _finish(self) -> None:
        self._playing.join()
        self._watcher.kill()
        self._client.close()
        self._report(last=True)

    def _play(self) -> None:
        stage = self._stage
        if stage.rate:
            self._play_open_loop(self._order.workload.arrivals(stage.rate, stage.duration_s, stage.draw))
        else:
            assert stage.users, "a stage has a rate or users"
            self._play_closed_loop(stage.users)

    def _start_clock(self) -> None:
        self._write_conversation(0)  # Whatever writing has to import is imported before anything is timed.
        self._started_at = time.perf_counter() + LEAD_S
        self._watcher.start()

    def _own_share(self, count: int) -> range:
        return range(self._order.worker, count, self._order.workers)

    def _play_open_loop(self, arrivals_s: list[float]) -> None:
        self._start_clock()
        for number in self._own_share(len(arrivals_s)):
            self._sleep_until(arrivals_s[number] - LEAD_S)
            self._spawn(self._play_arrival, number, arrivals_s[number])

    def _play_arrival(self, number: int, offset_s: float) -> None:
        self._converse(number, self._write_conversation(number), offset_s)

    def _play_closed_loop(self, users: int) -> None:
        ramp_s = self._profile.ramp_s
        if ramp_s is None:
            ramp_s = RAMP_S_PER_USER * users
        ramp_s = min(ramp_s, self._stage.duration_s / 2)
        self._start_clock()
        for user in self._own_share(users):
            self._spawn(self._play_user, user, users, ramp_s * user / users)

    def _play_user(self, user: int, users: int, offset_s: float) -> None:
        """The users take the conversations in turn, so that no two have the same one."""
        for number in itertools.count(user, step=users):
            turns = self._write_conversation(number)
            offset_s = max(offset_s, self._now())
            if offset_s >= self._stage.duration_s:
                return
            offset_s = self._converse(number, turns, offset_s)

    def _write_conversation(self, number: int) -> Iterable[ScriptedTurn]:
        if self._profile.media:  # Encoding on this thread would hold up the streams that are being timed.
            return list(gevent.get_hub().threadpool.apply(self._script.conversation, (number,)))
        return self._script.conversation(number)

    def _converse(self, number: int, turns: Iterable[ScriptedTurn], offset_s: float) -> float:
        """Returns when the next thing that this user says would be due."""
        history: list[Message] = []
        for turn_number, turn in enumerate(turns):
            messages = turn.messages if turn.is_whole else history + turn.messages
            self._sleep_until(offset_s)
            measurement = Measurement(
                target=self._stage.target,
                load=self._stage.load,
                settings=self._stage.settings,
                warmup=self._stage.warmup,
                stage=self._stage.index,
                repeat=self._stage.repeat,
                conversation=number,
                turn=turn_number,
                worker=self._order.worker,
                time=round(time.time() - self._now() + offset_s, 6),
                offset_s=round(offset_s, 6),
                max_tokens=turn.output_tokens,
            )
            answer = self._request(turn._replace(messages=messages), measurement)
            if not measurement.ok:
                return self._now() + max(self._profile.think_s, PAUSE_AFTER_FAILURE_S)
            history = [*messages, {"role": "assistant", "content": answer}]
            offset_s = self._now() + turn.pause_s
            # An open loop's rate counts every turn, so its conversations finish however slow the target is.
            if not self._stage.rate and offset_s >= self._stage.duration_s:
                break
        return offset_s

    def _request(self, turn: ScriptedTurn, measurement: Measurement) -> str:
        self._open_requests += 1
        try:
            return self._client.send(turn, measurement, due=self._started_at + measurement.offset_s)
        except gevent.GreenletExit:
            measurement.cancelled = True
            measurement.error = "the run was stopped"
            measurement.e2e_s = round(self._now() - measurement.offset_s, 6)
            raise
        finally:
            self._open_requests -= 1
            self._unreported.append(measurement)
            self._on_measured(measurement)

    def _watch(self) -> None:
        """A late timer means that events were read late. Ticks keep their schedule, so a stall counts in full."""
        self._sleep_until(0)
        cpu_at_start_s = time.process_time()
        for tick in itertools.count(1):
            due_s = tick * TICK_S
            self._sleep_until(due_s)
            lag_ms = int((self._now() - due_s) * 1000)
            self._unreported_lag_ms[lag_ms] += 1
            if due_s <= self._stage.duration_s:
                self._cpu_share = (time.process_time() - cpu_at_start_s) / self._now()
            if tick % TICKS_PER_REPORT == 0:
                self._report(last=False)

    def _report(self, *, last: bool) -> None:
        report = WorkerReport(
            worker=self._order.worker,
            measurements=self._unreported,
            loop_lag_ms=dict(self._unreported_lag_ms),
            open_requests=self._open_requests,
            cpu_share=self._cpu_share,
            fault=self._fault,
            last=last,
        )
        # Other greenlets run while the report is sent, and what they measure belongs in the next one.
        self._unreported = []
        self._unreported_lag_ms = Counter()
        self._send_report(report)

    def _now(self) -> float:
        return time.perf_counter() - self._started_at

    def _sleep_until(self, offset_s: float) -> None:
        while (wait_s := offset_s - self._now()) > 0:
            gevent.sleep(wait_s)
