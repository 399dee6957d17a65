"""All that is kept of a request. It never holds a prompt, a reply or a key."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from gateway.routing.catalog.specs import TargetId, TargetSpec
from gateway.routing.decisions import Grounds
from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.work import Rates, decode_work
from gateway.stored.request_log import Outcome, Priority, Source
from gateway.telemetry.recent_prompts import SharedPrefix
from gateway.wire.adjustments import Adjustment

_LONG_PREFILL_TOKENS = 500
_LONG_REPLY_TOKENS = 100


class TokenCounts(Struct, frozen=True, kw_only=True):
    """None means that a count is unknown."""

    prompt: int | None = None
    cached: int | None = None
    output: int | None = None


NO_TOKENS = TokenCounts()


class FailedAttempt(NamedTuple):
    target: TargetId
    error_code: str


class Circumstances(Struct, frozen=True, kw_only=True):
    """What was known when an attempt was sent. The attempt's own reply goes on to change it."""

    rates: Rates
    is_measured: bool  # If not, the rates are a guess.
    other_requests: float  # These were open on its backend, other senders' included.
    prompt_tokens: float  # This is an estimate.
    sent_here_share: float  # The target had been sent this share of the prompt before.
    seen_share: float  # This is the largest such share among all the request's targets.
    seen_on: str  # This backend had been sent that largest share.


class LastAttempt(Struct, frozen=True, kw_only=True):
    target: TargetSpec
    estimate: Estimate
    is_trial: bool
    sent_at: float
    first_output_at: float | None  # It is None if the engine's reply was not streamed.
    ended_at: float  # While the attempt is open, this is the present.
    is_streamed: bool
    has_failed: bool
    reader_wait_s: float  # For this long, the stream waited for the client to read it.
    other_requests: float  # Its backend had about this many beside it.
    circumstances: Circumstances
    tokens: TokenCounts

    @property
    def prompt_tokens(self) -> float:
        return self.tokens.prompt or self.circumstances.prompt_tokens

    @property
    def cached_tokens(self) -> float:
        """An engine that does not report them is taken to have kept what it was sent."""
        reported = self.tokens.cached
        return self.circumstances.sent_here_share * self.prompt_tokens if reported is None else reported

    @property
    def has_long_prefill(self) -> bool:
        return self.prompt_tokens - self.cached_tokens >= _LONG_PREFILL_TOKENS

    @property
    def has_long_reply(self) -> bool:
        return (self.tokens.output or 0) >= _LONG_REPLY_TOKENS

    @property
    def usual_prefill_s(self) -> float:
        """The time to its first token, had it had the engine to itself."""
        rates = self.circumstances.rates
        uncached_tokens = max(0.0, self.prompt_tokens - self.cached_tokens)
        return rates.call_s + rates.prefill_s(self.prompt_tokens, uncached_tokens) + rates.step_s

    @property
    def usual_decode_s(self) -> float:
        """The time for its further tokens, had it had the engine to itself."""
        steps = max(0, (self.tokens.output or 0) - 1)
        return self.circumstances.rates.seconds_for(decode_work(steps, 1, self.prompt_tokens + steps / 2))


class Journey(Struct, frozen=True, kw_only=True):
    """What dispatch did with a request. The defaults are those of a request that never got that far."""

    grounds: Grounds = Grounds()
    queue_s: float = 0.0
    key_wait_s: float = 0.0  # This part of `queue_s` was spent behind the key's own `max_concurrency`.
    swap_wait_s: float = 0.0  # In this part, its engine waited for another to drain and stop, or for a back-off.
    load_s: float = 0.0  # In this part, the gateway was starting its engine.
    attempts: int = 0
    earlier_attempts_s: float = 0.0  # The attempts before the last took this long.
    failed_attempts: Sequence[FailedAttempt] = ()
    last_attempt: LastAttempt | None = None
    adjusted: Sequence[Adjustment] = ()  # These are the names in `x-paceline-adjusted`.


class RequestShape(Struct, frozen=True, kw_only=True):
    """What the body asked for. The defaults are those of a body that could not be read."""

    stream: bool = False
    max_tokens: int | None = None
    choices: int = 1


class Terms(Struct, frozen=True, kw_only=True):
    """How the request was to be routed. The defaults are those of a request that named no known model."""

    asked_for: str | None = None
    priority: Priority = "normal"
    ttft_limit_s: float | None = None


NO_TERMS = Terms()


class Ending(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    status: int | None = None  # It is None if the client left first.
    error_code: str | None = None


class Record(Struct, frozen=True, kw_only=True):
    id: str
    time: float  # This is its arrival, in seconds since the epoch.
    arrived_at: float  # This is the same moment on the monotonic clock, like every other time named `..._at`.
    e2e_s: float
    endpoint: str
    source: Source
    key_name: str | None
    key_id: str | None  # It tells whose request this is, even after a reload has renumbered the keys.
    model: str | None  # It is None if the request named no known model.
    shape: RequestShape
    journey: Journey
    ending: Ending
    terms: Terms = NO_TERMS
    shared_prefix: SharedPrefix | None = None
    is_open: bool = False  # If so, this is the request as it stands, and its ending means nothing yet.

    @property
    def served_model(self) -> str | None:
        """After a fallback, it is not the model that was asked for."""
        attempt = self.journey.last_attempt
        return attempt.target.id.model if attempt else self.model

    @property
    def ended_at(self) -> float:
        return self.arrived_at + self.e2e_s

    @property
    def tokens(self) -> TokenCounts:
        attempt = self.journey.last_attempt
        return attempt.tokens if attempt else NO_TOKENS

    @property
    def ttft_s(self) -> float | None:
        attempt = self.journey.last_attempt
        if attempt is None or attempt.first_output_at is None:
            return None
        return attempt.first_output_at - self.arrived_at

    @property
    def tpot_s(self) -> float | None:
        """The mean time for each token after the first."""
        ttft_s = self.ttft_s
        steps = (self.tokens.output or 0) / self.shape.choices - 1
        if ttft_s is None or steps <= 0:
            return None
        return (self.e2e_s - ttft_s) / steps
