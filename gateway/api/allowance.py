"""A key's `requests_per_minute` and `tokens_per_minute`. It does no I/O, and is told the time."""

from math import ceil
from typing import NamedTuple

from gateway.errors import RateLimited, ReplyTooLarge
from gateway.routing.catalog.selection import Selection
from gateway.telemetry.record import LastAttempt, Record
from gateway.wire.request import Request

_MINUTE_S = 60
_MAX_DEBT_MINUTES = 10  # Otherwise one absurd figure from an engine would lock a key out for good.
_ROUNDING = 1e-6


class TokenEstimate(NamedTuple):
    prompt: int = 0
    output: int = 0


def _estimate(request: Request, selection: Selection) -> TokenEstimate:
    """A request may write up to its `max_tokens`, unless requests with such limits usually stop far short of them."""
    if not request.runs_model or not selection.all_targets:
        return TokenEstimate()
    demand = selection.all_targets[0].workload.demand(request)
    if not request.generates:
        return TokenEstimate(round(demand.prompt_tokens))
    output_tokens = demand.max_output_tokens if request.max_tokens else demand.output_tokens
    return TokenEstimate(round(demand.prompt_tokens), round(output_tokens * request.choices))


class _Bucket:
    """A token bucket that holds one minute's worth. It counts what is spent, so that its limit can change."""

    def __init__(self, setting: str) -> None:
        self.setting = setting
        self.per_minute: int | None = None
        self._spent = 0.0
        self._spent_at = 0.0

    def set_limit(self, now: float, per_minute: int | None) -> None:
        self.charge(now, 0)  # The time until now refills it at the old rate.
        self.per_minute = per_minute

    def wait_s(self, now: float, amount: int) -> float:
        """How long until that much is left."""
        if self.per_minute is None or not amount:
            return 0.0
        shortfall = self._spent_by(now) + amount - self.per_minute
        return shortfall * _MINUTE_S / self.per_minute if shortfall > _ROUNDING else 0.0

    def charge(self, now: float, amount: int) -> None:
        """A negative amount is a refund."""
        most = (self.per_minute or 0) * (1 + _MAX_DEBT_MINUTES)
        self._spent = min(max(0.0, self._spent_by(now) + amount), most)
        self._spent_at = now

    def _spent_by(self, now: float) -> float:
        return max(0.0, self._spent - (now - self._spent_at) * (self.per_minute or 0) / _MINUTE_S)


class Allowance:
    def __init__(self) -> None:
        self._requests = _Bucket("requests_per_minute")
        self._tokens = _Bucket("tokens_per_minute")

    def set_limits(self, now: float, requests_per_minute: int | None, tokens_per_minute: int | None) -> None:
        """What has been spent stays spent."""
        self._requests.set_limit(now, requests_per_minute)
        self._tokens.set_limit(now, tokens_per_minute)

    def admit(self, now: float, request: Request, selection: Selection) -> "Reservation":
        """An estimate reads the whole prompt, so only a key with a limit on tokens gets one."""
        return self.reserve(now, _estimate(request, selection) if self._tokens.per_minute else TokenEstimate())

    def reserve(self, now: float, estimate: TokenEstimate) -> "Reservation":
        """Raises RateLimited, and has then taken nothing."""
        limit = self._tokens.per_minute
        if limit and estimate.prompt > limit:
            raise _never_fits(estimate.prompt, limit)
        tokens = min(estimate.prompt + estimate.output, limit or 0)  # Its reply may be short, so it gets a chance.

        requests_wait_s = self._requests.wait_s(now, 1)
        tokens_wait_s = self._tokens.wait_s(now, tokens)
        if tokens_wait_s > requests_wait_s:
            raise _used_up(self._tokens, tokens_wait_s, f" This request needs about {tokens:,}.")
        if requests_wait_s:
            raise _used_up(self._requests, requests_wait_s)

        self.charge(now, requests=1, tokens=tokens)
        return Reservation(self, estimate, tokens)

    def charge(self, now: float, *, requests: int, tokens: int) -> None:
        self._requests.charge(now, requests)
        self._tokens.charge(now, tokens)


class Reservation(NamedTuple):
    allowance: Allowance
    estimate: TokenEstimate
    tokens: int

    def settle(self, record: Record) -> None:
        """A request that the gateway declined, or that never reached a backend, gets everything back."""
        attempt = record.journey.last_attempt
        if attempt is None or (record.ending.outcome == "refused" and not _was_computed(record)):
            self.allowance.charge(record.ended_at, requests=-1, tokens=-self.tokens)
        else:
            self.allowance.charge(record.ended_at, requests=0, tokens=self._used(record, attempt) - self.tokens)

    def _used(self, record: Record, attempt: LastAttempt) -> int:
        assumed = self._assumed(record, attempt)
        prompt_tokens = assumed.prompt if attempt.tokens.prompt is None else attempt.tokens.prompt
        output_tokens = assumed.output if attempt.tokens.output is None else attempt.tokens.output
        return prompt_tokens + output_tokens

    def _assumed(self, record: Record, attempt: LastAttempt) -> TokenEstimate:
        """What the engine is taken to have done, where nothing was counted."""
        if _was_computed(record):
            return self.estimate
        if record.ending.outcome != "cancelled":
            return TokenEstimate()
        if record.shape.stream:  # Its output would have been seen.
            return TokenEstimate(self.estimate.prompt)
        elapsed_s = record.ended_at - attempt.sent_at
        share_done = elapsed_s / attempt.estimate.finish_s if elapsed_s < attempt.estimate.finish_s else 1
        return TokenEstimate(self.estimate.prompt, round(self.estimate.output * share_done))


def _was_computed(record: Record) -> bool:
    return record.ending.outcome == "ok" or record.ending.error_code == ReplyTooLarge.code


def _used_up(bucket: _Bucket, wait_s: float, detail: str = "") -> RateLimited:
    message = f"This key has reached its `{bucket.setting}` of {bucket.per_minute:,}.{detail}"
    return RateLimited(f"{message} Try again in {ceil(wait_s)} s.", code=bucket.setting, retry_after_s=wait_s)


def _never_fits(prompt_tokens: int, limit: int) -> RateLimited:
    """It is no 429, because clients retry that."""
    message = (
        f"The prompt has about {prompt_tokens:,} tokens, which is more than this key's `tokens_per_minute` "
        f"of {limit:,}. Waiting will not help: shorten it, or have the limit raised."
    )
    return RateLimited(message, status=413, code="tokens_per_minute")
