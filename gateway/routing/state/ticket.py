"""One attempt's place on a backend, and the work that the engine has done for it."""

from typing import NamedTuple

from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.work import Work
from gateway.routing.prediction.workload import Demand


class Totals(NamedTuple):
    """A backend's running totals at one moment. The difference of two tells what it did in between."""

    at: float
    batch_seconds: float  # This is the batch size, integrated over time.
    prefill_tokens: float


class Ticket:
    __slots__ = ("chunks", "demand", "estimate", "first_output", "has_slow_reader", "opened", "speed", "streamed")

    def __init__(self, demand: Demand, estimate: Estimate, speed: Speed, opened: Totals, *, streamed: bool) -> None:
        self.demand = demand
        self.estimate = estimate
        self.speed = speed
        self.opened = opened
        self.streamed = streamed
        self.first_output: Totals | None = None
        self.chunks = 0  # This many chunks have held output so far.
        self.has_slow_reader = False  # If so, the times say nothing about the engine.

    def output_began(self, totals: Totals) -> None:
        self.first_output = totals

    def output_reached(self, chunks: int) -> None:
        self.chunks = chunks

    def reader_was_slow(self) -> None:
        self.has_slow_reader = True

    @property
    def shows_speed(self) -> bool:
        """Whether its time so far is the engine's work alone."""
        return not self.has_slow_reader and not self.estimate.cold_start_s

    @property
    def tokens_seen(self) -> float:
        return self.chunks * self.speed.tokens_per_chunk

    @property
    def max_tokens_written(self) -> float:
        """The most that the engine can have written, given that the request is still open."""
        return self.tokens_seen + 1 if self.streamed else self.demand.max_output_tokens

    def decode_work(self, output_tokens: float, until: Totals) -> Work:
        """The steps after its first token, and the later requests' prefills that held them up."""
        since = self.first_output or self.opened
        elapsed_s = until.at - since.at
        mean_batch = (until.batch_seconds - since.batch_seconds) / elapsed_s if elapsed_s > 0 else 1
        steps = max(0.0, output_tokens - 1)
        return Work(
            prefill_tokens=until.prefill_tokens - self.opened.prefill_tokens,
            steps=steps,
            sequence_steps=steps * mean_batch,
        )

    def explained_s(self, output_tokens: float, until: Totals) -> float:
        """How long it should have taken to write so many tokens, at the learned speed."""
        return self.speed.rates.seconds_for(self.whole_work(output_tokens, until))

    def whole_work(self, output_tokens: float, until: Totals) -> Work:
        return self.estimate.start_work.plus(self.decode_work(output_tokens, until))
