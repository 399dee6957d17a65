"""Records of finished requests, made without a gateway."""

import msgspec

from gateway.telemetry.record import Ending, Journey, LastAttempt, Record, RequestShape, TokenCounts
from tests.routing.support import Desk, config

_PLACEMENT = Desk(config(e0={})).submit().decision
TARGET = _PLACEMENT.target.id


def _estimate(finish_s):
    times = dict.fromkeys(_PLACEMENT.ticket.estimate.parts(), 0.0) | {"decode_s": finish_s}
    return msgspec.structs.replace(_PLACEMENT.ticket.estimate, **times)


def record(outcome="ok", *, at=0.0, took_s=0.0, sent=True, error=None, stream=False, key="team", model="m", **tokens):
    """If it was `sent`, it was predicted to take 10 s. `tokens` are those that were counted."""
    attempt = LastAttempt(
        target=_PLACEMENT.target.spec,
        estimate=_estimate(finish_s=10),
        is_trial=False,
        sent_at=at,
        first_output_at=None,
        ended_at=at + took_s,
        tokens=TokenCounts(**tokens),
        rates=_PLACEMENT.ticket.speed.rates,
    )
    return Record(
        id="r",
        time=0,
        arrived_at=at,
        e2e_s=took_s,
        endpoint="chat/completions",
        source="live",
        key_name=key,
        key_id=key,
        model=model,
        shape=RequestShape(stream=stream),
        journey=Journey(attempts=1, last_attempt=attempt) if sent else Journey(),
        ending=Ending(outcome=outcome, error_code=error),
    )
