"""One attempt's place on a backend, and the work that the engine has done for it."""

from msgspec import Struct

from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.speed import Speed
from gateway.routing.prediction.work import Prefill, Work, decode_work
from gateway.routing.prediction.workload import Demand
from gateway.routing.state.prefills import SentPrompt


class Totals(Struct, frozen=True, gc=False):
    """A backend's running totals at one moment. The difference of two tells what it did in between."""

    at: float
    batch_seconds: float  # The batch size, integrated over time, comes to this.
    context_seconds: float  # The batch's tokens of context, integrated over time, come to this.


class Ticket(Struct, eq=False, kw_only=True):
    demand: Demand
    estimate: Estimate
    speed: Speed
    streamed: bool
    opened: Totals
    due_at: float  # By its estimate, it ends at this time.
    prompt: SentPrompt

    first_output: Totals | None = None
    prefilled_at_first_output: Prefill | None = None
    chunks: int = 0  # This many chunks have held output so far.
    has_slow_reader: bool = False  # If so, the times say nothing about the engine.
    is_trial: bool = False  # It was sent to find out how the target is doing.

    def became_a_trial(self) -> None:
        self.is_trial = True

    def output_began(self, totals: Totals, prefilled: Prefill) -> None:
        self.first_output = totals
        self.prefilled_at_first_output = prefilled

    def output_reached(self, chunks: int) -> None:
        self.chunks = chunks

    def reader_was_slow(self) -> None:
        self.has_slow_reader = True

    @property
    def shows_speed(self) -> bool:
        """Whether its time so far is the engine's work alone."""
        return not self.has_slow_reader and not self.estimate.cold_start_s

    @property
    def prefill_per_step_s(self) -> float:
        return self.prompt.prefill.seconds / self.demand.output_tokens

    @property
    def tokens_seen(self) -> float:
        return self.chunks * self.speed.tokens_per_chunk

    @property
    def max_tokens_written(self) -> float:
        """The most that the engine can have written, given that the request is still open."""
        return self.tokens_seen + 1 if self.streamed else self.demand.max_output_tokens

    def start_work(self, own_prefill: Prefill) -> Work:
        """The work from `prompt.since` to its first token."""
        return self.estimate.start_work.plus(self.prompt.ahead.plus(own_prefill).work)

    def decode_work(self, output_tokens: float, until: Totals, prefilled: Prefill) -> Work:
        """The steps after its first token, and the later requests' prefills that held them up.

        `prefilled` is all that the engine has prefilled by `until`.
        """
        since = self.first_output or self.opened
        elapsed_s = until.at - since.at
        steps = max(0.0, output_tokens - 1)
        if elapsed_s <= 0:
            return decode_work(steps, 1, self.demand.context_tokens)

        mean_batch = (until.batch_seconds - since.batch_seconds) / elapsed_s
        mean_context_tokens = (until.context_seconds - since.context_seconds) / elapsed_s
        work = decode_work(steps, mean_batch, mean_context_tokens)
        later_prefills = prefilled.minus(self.prefilled_at_first_output or self.prompt.done_with_it)
        return work.plus(later_prefills.work) if later_prefills.tokens > 0 else work

    def whole_work(self, output_tokens: float, until: Totals, prefilled: Prefill) -> Work:
        """The work from `prompt.since` to `until`, if its prompt needed what was expected."""
        return self.start_work(self.prompt.prefill).plus(self.decode_work(output_tokens, until, prefilled))

    def whole_s(self, output_tokens: float, until: Totals, prefilled: Prefill) -> float:
        """The seconds for `whole_work`. It builds no `Work`, because every reading of progress asks many tickets."""
        rates = self.speed.rates
        prompt = self.prompt
        tokens = prompt.ahead.tokens + prompt.prefill.tokens
        pairs = prompt.ahead.attention_pairs + prompt.prefill.attention_pairs
        since = self.first_output or self.opened
        elapsed_s = until.at - since.at
        if elapsed_s <= 0:
            in_each_step_s = rates.in_each_step_s(1, self.demand.context_tokens)
        else:
            batch_seconds = until.batch_seconds - since.batch_seconds
            context_seconds = until.context_seconds - since.context_seconds
            in_each_step_s = (batch_seconds * rates.sequence_s + context_seconds * rates.context_token_s) / elapsed_s
            before = self.prefilled_at_first_output or prompt.done_with_it
            if prefilled.tokens > before.tokens:
                tokens += prefilled.tokens - before.tokens
                pairs += prefilled.attention_pairs - before.attention_pairs
        prefill_s = tokens * rates.prefill_token_s + pairs * rates.attention_pair_s
        decode_s = (output_tokens - 1) * (rates.step_s + in_each_step_s) if output_tokens > 1 else 0.0
        return rates.seconds_for(self.estimate.start_work) + prefill_s + decode_s
