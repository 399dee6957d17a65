"""One JSON line for each request."""

import os
from pathlib import Path

import msgspec

from gateway.errors import ConfigError
from gateway.stored.request_log import LoggedRequest
from gateway.telemetry.incidents import Incidents
from gateway.telemetry.line_writer import LineWriter
from gateway.telemetry.record import Record

_STANDARD_OUTPUT = 1
_GATHER_S = 0.1  # Waking the writer's thread for each line would cost more than the line does.
_STEPS_PER_S = 10_000


def log_line(record: Record) -> LoggedRequest:
    attempt = record.journey.last_attempt
    target = attempt.target.id if attempt else None
    tokens = record.tokens
    ttft_s = record.ttft_s
    prefix = record.shared_prefix
    return LoggedRequest(
        time=_rounded(record.time),
        id=record.id,
        endpoint=record.endpoint,
        source=record.source,
        key=record.key_name,
        model=record.served_model,
        variant=target.variant if target else None,
        backend=target.backend if target else None,
        stream=record.shape.stream,
        status=record.ending.status,
        outcome=record.ending.outcome,
        error=record.ending.error_code,
        attempts=record.journey.attempts,
        queue_s=_rounded(record.journey.queue_s),
        key_wait_s=_rounded(record.journey.key_wait_s),
        swap_wait_s=_rounded(record.journey.swap_wait_s),
        load_s=_rounded(record.journey.load_s),
        ttft_s=None if ttft_s is None else _rounded(ttft_s),
        e2e_s=_rounded(record.e2e_s),
        prompt_tokens=tokens.prompt,
        cached_tokens=tokens.cached,
        output_tokens=tokens.output,
        max_tokens=record.shape.max_tokens,
        adjusted=record.journey.adjusted,
        asked_for=record.terms.asked_for,
        priority=record.terms.priority,
        ttft_limit_s=record.terms.ttft_limit_s,
        prefix_of=prefix.request_id if prefix else None,
        prefix_tokens=prefix.tokens if prefix else None,
    )


def _rounded(seconds: float) -> float:
    """It is several times as quick as `round(seconds, 4)`, which goes through text."""
    return round(seconds * _STEPS_PER_S) / _STEPS_PER_S


class RequestLog:
    def __init__(self, path: Path | None, incidents: Incidents) -> None:
        """Without a path, it writes to standard output."""
        try:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            descriptor = os.open(path, flags, 0o644) if path else os.dup(_STANDARD_OUTPUT)
        except OSError as error:
            raise ConfigError(f"server.request_log: cannot write to {path}: {error.strerror}") from None
        self._file = os.fstat(descriptor)
        self._writer = LineWriter(descriptor, incidents.request_lines_dropped, _GATHER_S)

    def writes_to(self, path: Path | None) -> bool:
        """It is false for a path whose file has been renamed or removed since."""
        try:
            return os.path.samestat(self._file, path.stat() if path else os.fstat(_STANDARD_OUTPUT))
        except OSError:
            return False

    def add(self, record: Record) -> None:
        self._writer.add(msgspec.json.encode(log_line(record)) + b"\n")

    def close(self) -> None:
        self._writer.close()
