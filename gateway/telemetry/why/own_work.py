"""The work that an attempt gave its engine, and how long that usually takes if the engine has nothing else to do."""

from gateway.routing.prediction.work import decode_work
from gateway.telemetry.record import LastAttempt

_BUSY_FROM = 0.5  # An engine was busy if it had at least this many other requests, on average.
_LONG_PREFILL_TOKENS = 500
_LONG_REPLY_TOKENS = 100


class OwnWork:
    def __init__(self, attempt: LastAttempt) -> None:
        self.attempt = attempt
        self.was_cold = attempt.estimate.cold_start_s > 0
        self.shared_its_start = attempt.others_at_start >= _BUSY_FROM
        self.shared_its_decode = attempt.others_later >= _BUSY_FROM
        self.prompt_tokens = attempt.tokens.prompt or attempt.estimated_prompt_tokens
        self.output_tokens = attempt.tokens.output or 0

        steps = max(0, self.output_tokens - 1)
        self.decode_s = attempt.rates.seconds_for(decode_work(steps, 1, self.prompt_tokens + steps / 2))
        self.is_cache_reported = attempt.tokens.cached is not None
        cached_tokens = self._likely_cached_tokens() if attempt.tokens.cached is None else attempt.tokens.cached
        self.prefilled_tokens = max(0.0, self.prompt_tokens - cached_tokens)
        self.prefill_s = self._prefill_s(self.prefilled_tokens)
        earlier_tokens = min(attempt.prefilled_before.tokens, self.prompt_tokens) if attempt.prefilled_before else 0
        self.lost_tokens = max(0.0, earlier_tokens - cached_tokens)  # These were prefilled a second time.

    @property
    def has_long_prefill(self) -> bool:
        return self.prefilled_tokens >= _LONG_PREFILL_TOKENS

    @property
    def has_long_reply(self) -> bool:
        return self.output_tokens >= _LONG_REPLY_TOKENS

    @property
    def was_shared(self) -> bool:
        return self.shared_its_start or self.shared_its_decode

    @property
    def shows_its_load(self) -> bool:
        """Whether the model was cold, and the work that was timed with its load is known well enough to take off."""
        attempt = self.attempt
        is_much = self.has_long_prefill or (self.has_long_reply and not attempt.is_streamed)
        return self.was_cold and not attempt.is_length_unknown and (attempt.is_measured or not is_much)

    @property
    def unseen_miss_s(self) -> float:
        """What it would have added if an engine that does not report its cache had lost the prefix after all."""
        return 0.0 if self.is_cache_reported else self._prefill_s(self.prompt_tokens) - self.prefill_s

    def _prefill_s(self, tokens: float) -> float:
        rates = self.attempt.rates
        return rates.call_s + rates.prefill_s(self.prompt_tokens, tokens) + rates.step_s

    def _likely_cached_tokens(self) -> float:
        """The engine kept what it had been sent, unless it was idle and its time was nearer to that of a miss."""
        attempt = self.attempt
        sent_tokens = attempt.share_sent_before * self.prompt_tokens
        if self.shared_its_start or not attempt.is_measured or attempt.is_length_unknown:
            return sent_tokens
        started_at = attempt.first_output_at or attempt.ended_at - self.decode_s
        halfway_s = self._prefill_s(self.prompt_tokens - sent_tokens / 2)
        return sent_tokens if started_at - attempt.sent_at < halfway_s else 0.0
