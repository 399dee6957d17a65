"""Plays one process's share of a stage, and watches whether the process keeps up."""

import itertools
import time
from collections import Counter
from collections.abc import Callable

import gevent
from gevent.pool import Group
from msgspec import Struct

from loadtests.generator.client import ChatClient
from loadtests.records.measurement import Measurement
from loadtests.records.run import BenchTarget, Stage
from loadtests.workload.conversations import BenchWorkload, Script, ScriptedTurn
from loadtests.workload.prompts import Message

LEAD_S = 0.2  # a conversation is written this long before it is due
RAMP_S_PER_USER = 0.01
TICK_S = 0.01
REPORT_S = 0.5


class StageOrder(Struct):
    """Of every `workers` arrivals or users, play the one at `worker`."""

    workload: BenchWorkload
    target: BenchTarget
    stage: Stage
    salt: str
    worker: int
    workers: int


class WorkerReport(Struct):
    """What happened since the last one."""

    worker: int
    records: list[Measurement]
    loop_lag_ms: dict[int, int]
    open_requests: int
    cpu_share: float
    fault: str | None
    last: bool


class Player:
    def __init__(
        self, order: StageOrder, report: Callable[[WorkerReport], None], finished: Callable[[Measurement], None]
    ) -> None:
        self._order, self._report, self._finished = order, report, finished
        self._profile, self._stage = order.workload.profile, order.stage
        self._client = ChatClient(order.target, self._profile, private=bool(order.workload.prompts))
        self._script = Script(order.workload, order.stage.draw, order.salt)
        self._greenlets = Group()
        self._watcher = gevent.Greenlet(self._watch)
        self._records: list[Measurement] = []
        self._lags: Counter[int] = Counter()
        self._open = 0
        self._cpu_share = 0.0
        self._fault: str | None = None

    def start(self) -> None:
        self._spawn(self._play)
        self._ending = gevent.spawn(self._end)

    def halt(self) -> None:
        """Cancels the requests that are open, and reports them."""
        if self._greenlets:
            self._fault = self._fault or "A worker was stopped, and its share of the load with it."
            self._greenlets.kill()
        self._ending.join()

    def _play(self) -> None:
        order, stage = self._order, self._stage
        arrivals = order.workload.arrivals(stage.rate, stage.duration_s, stage.draw) if stage.rate else []
        self._write(0)  # whatever this has to load, it loads before the clock starts
        self._start = time.perf_counter() + LEAD_S
        self._watcher.start()
        for user in range(order.worker, self._profile.users or 0, order.workers):
            self._spawn(self._be_user, user)
        for number in range(order.worker, len(arrivals), order.workers):
            self._sleep_until(arrivals[number] - LEAD_S)
            self._spawn(self._arrive, number, arrivals[number])

    def _end(self) -> None:
        self._greenlets.join()
        self._watcher.kill()
        self._client.close()
        self._send_report(last=True)

    def _spawn(self, function: Callable[..., None], *arguments: float) -> None:
        def guarded() -> None:
            try:
                function(*arguments)
            except Exception as error:
                self._fault = f"The load generator failed: {error!r}."
                raise

        self._greenlets.spawn(guarded)

    def _arrive(self, number: int, offset_s: float) -> None:
        self._converse(number, self._write(number), offset_s)

    def _be_user(self, user: int) -> None:
        users, duration_s = self._profile.users or 1, self._stage.duration_s
        ramp_s = RAMP_S_PER_USER * users if self._profile.ramp_s is None else self._profile.ramp_s
        offset_s = min(ramp_s, duration_s / 2) * user / users
        for number in itertools.count(user, users):
            turns = self._write(number)
            offset_s = max(offset_s, self._now())
            if offset_s >= duration_s:
                return
            offset_s = self._converse(number, turns, offset_s)

    def _write(self, number: int) -> list[ScriptedTurn]:
        if self._profile.media:  # encoding would hold up the streams that are being timed
            return list(gevent.get_hub().threadpool.apply(self._script.conversation, (number,)))
        return self._script.conversation(number)

    def _converse(self, number: int, turns: list[ScriptedTurn], offset_s: float) -> float:
        """Returns when the next thing that this user says would be due."""
        messages: list[Message] = []
        for index, turn in enumerate(turns):
            messages += turn.messages
            self._sleep_until(offset_s)
            record = Measurement(
                target=self._stage.target,
                warmup=self._stage.warmup,
                stage=self._stage.index,
                repeat=self._stage.repeat,
                conversation=number,
                turn=index,
                worker=self._order.worker,
                time=round(time.time() - self._now() + offset_s, 6),
                offset_s=round(offset_s, 6),
                max_tokens=turn.output_tokens,
            )
            messages.append({"role": "assistant", "content": self._request(messages, record)})
            # A pause after a failure keeps a user from spinning on a target that refuses at once.
            offset_s = self._now() + max(self._profile.think_s, 0 if record.ok else 0.1)
            # An open loop's rate counts every turn, so its conversations finish however slow the target is.
            if not record.ok or (not self._stage.rate and offset_s >= self._stage.duration_s):
                break
        return offset_s

    def _request(self, messages: list[Message], record: Measurement) -> str:
        self._open += 1
        try:
            return self._client.chat(messages, record, self._start + record.offset_s)
        except gevent.GreenletExit:
            record.cancelled, record.error = True, "the run was stopped"
            record.e2e_s = round(self._now() - record.offset_s, 6)
            raise
        finally:
            self._open -= 1
            self._records.append(record)
            self._finished(record)

    def _watch(self) -> None:
        """A late timer means that events were read late. Ticks keep their schedule, so a stall counts in full."""
        self._sleep_until(0)
        cpu_start_s = time.process_time()
        for tick in itertools.count(1):
            self._sleep_until(tick * TICK_S)
            self._lags[int((self._now() - tick * TICK_S) * 1000)] += 1
            if tick * TICK_S <= self._stage.duration_s:
                self._cpu_share = (time.process_time() - cpu_start_s) / self._now()
            if tick % round(REPORT_S / TICK_S) == 0:
                self._send_report(last=False)

    def _send_report(self, *, last: bool) -> None:
        records, lags, self._records, self._lags = self._records, dict(self._lags), [], Counter()
        self._report(WorkerReport(self._order.worker, records, lags, self._open, self._cpu_share, self._fault, last))

    def _now(self) -> float:
        return time.perf_counter() - self._start

    def _sleep_until(self, offset_s: float) -> None:
        while (wait_s := offset_s - self._now()) > 0:
            gevent.sleep(wait_s)
