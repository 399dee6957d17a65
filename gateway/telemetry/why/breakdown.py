"""Where a request's time went, in parts that add up to all of it."""

from msgspec import Struct, structs

from gateway.telemetry.record import LastAttempt, Record
from gateway.telemetry.why.own_work import OwnWork


class Breakdown(Struct, frozen=True, kw_only=True):
    """The parts are in the order in which they usually pass. docs/console.md describes each."""

    receiving_s: float = 0.0
    gateway_s: float = 0.0  # This is what the others, which are timed, leave over.
    key_wait_s: float = 0.0
    swap_wait_s: float = 0.0
    load_s: float = 0.0
    outage_wait_s: float = 0.0
    queue_s: float = 0.0
    failed_attempts_s: float = 0.0
    prefill_s: float = 0.0
    decode_s: float = 0.0
    plain_reply_s: float = 0.0  # A reply that is not streamed does not show where its prefill ended.
    slow_reader_s: float = 0.0


def breakdown_of(record: Record) -> Breakdown:
    journey = record.journey
    attempt = journey.last_attempt
    in_engine = _of_last_attempt(attempt) if attempt else Breakdown()
    other_waits_s = journey.key_wait_s + journey.swap_wait_s + journey.load_s + journey.outage_wait_s
    timed = structs.replace(
        in_engine,
        receiving_s=min(record.receiving_s, record.e2e_s),
        key_wait_s=journey.key_wait_s,
        swap_wait_s=journey.swap_wait_s,
        load_s=journey.load_s + in_engine.load_s,
        outage_wait_s=journey.outage_wait_s,
        queue_s=max(0.0, journey.queue_s - other_waits_s),
        failed_attempts_s=journey.earlier_attempts_s + in_engine.failed_attempts_s,
    )
    return structs.replace(timed, gateway_s=max(0.0, record.e2e_s - sum(structs.astuple(timed))))


def _of_last_attempt(attempt: LastAttempt) -> Breakdown:
    took_s = attempt.ended_at - attempt.sent_at
    if attempt.has_failed and attempt.first_output_at is None:
        return Breakdown(failed_attempts_s=took_s)

    # An engine that loads a model by itself does not say for how long. It is the time that the work leaves over.
    work = OwnWork(attempt)
    if not attempt.is_streamed:
        load_s = max(0.0, took_s - work.prefill_s - work.decode_s) if work.shows_its_load else 0.0
        return Breakdown(load_s=load_s, plain_reply_s=took_s - load_s)

    start_s = (attempt.first_output_at or attempt.ended_at) - attempt.sent_at
    load_s = max(0.0, start_s - work.prefill_s) if work.shows_its_load else 0.0
    return Breakdown(
        load_s=load_s,
        prefill_s=start_s - load_s,
        decode_s=max(0.0, took_s - start_s - attempt.reader_wait_s),
        slow_reader_s=attempt.reader_wait_s,
    )
