"""All that is kept of a request. It never holds a prompt, a reply or a key."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from gateway.routing.catalog.specs import TargetId, TargetSpec
from gateway.routing.decisions import Grounds
from gateway.routing.prediction.cost import Estimate
from gateway.routing.prediction.work import Rates
from gateway.stored.request_log import Outcome, Priority, Source
from gateway.telemetry.recent_prompts import SharedPrefix
from gateway.wire.adjustments import Adjustment


class TokenCounts(Struct, frozen=True, kw_only=True):
    """None means that a count is unknown."""

    prompt: int | None = None
    cached: int | None = None
    output: int | None = None


NO_TOKENS = TokenCounts()


class FailedAttempt(NamedTuple):
    target: TargetId
    error_code: str


class LastAttempt(Struct, frozen=True, kw_only=True):
    target: TargetSpec
    estimate: Estimate
    is_trial: bool
    sent_at: float
    first_output_at: float | None  # It is None if the engine's reply was not streamed.
    ended_at: float  # While the attempt is open, this is the present.
    tokens: TokenCounts

    # These are for its explanation.
    is_streamed: bool = False
    has_failed: bool = False
    is_length_unknown: bool = False  # It is a plain reply that has not come, or has come without usage.
    reader_wait_s: float = 0.0  # For this long, the stream waited for the client to read it.
    others_at_start: float = 0.0  # Until its first output, its backend had this many other requests, on average.
    others_later: float = 0.0  # From then on, it had this many. Both include other senders' requests.
    share_sent_before: float = 0.0  # Earlier requests, of any key, had sent this share of its prompt to the target.
    prefilled_before: SharedPrefix | None = None  # An engine had prefilled this for its key by the time it was sent.
    estimated_prompt_tokens: float = 0.0
    rates: Rates  # These were the target's rates before it learned from this attempt.
    is_measured: bool = False  # If not, those rates are a guess.


class Journey(Struct, frozen=True, kw_only=True):
    """What dispatch did with a request. The defaults are those of a request that never got that far."""

    grounds: Grounds = Grounds()
    queue_s: float = 0.0
    key_wait_s: float = 0.0  # This part of `queue_s` was spent behind the key's own `max_concurrency`.
    swap_wait_s: float = 0.0  # In this part, its engine waited for another to drain and stop, or for a back-off.
    load_s: float = 0.0  # In this part, the gateway was starting its engine.
    outage_wait_s: float = 0.0  # In this part, its engine did not answer, or had asked for a pause.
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
    receiving_s: float = 0.0  # This part of it went into the body's upload.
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
