"""One JSON line for each request. A thread writes them, so that a slow disk or a full pipe never stalls a reply."""

import logging
import os
import sys
import threading
from collections import deque
from pathlib import Path

import msgspec

from gateway.errors import ConfigError
from gateway.stored.request_log import LoggedRequest
from gateway.telemetry.record import Record

log = logging.getLogger(__name__)

_FLUSH_S = 0.1
_CLOSE_PATIENCE_S = 2.0
_MAX_BACKLOG_LINES = 50_000  # Beyond this, the oldest lines are lost.
_DECIMALS = 4


def log_line(record: Record) -> LoggedRequest:
    attempt = record.journey.last_attempt
    target = attempt.target.id if attempt else None
    tokens = record.tokens
    return LoggedRequest(
        time=round(record.time, _DECIMALS),
        id=record.id,
        endpoint=record.endpoint,
        source=record.source,
        key=record.key_name,
        model=target.model if target else record.model,
        variant=target.variant if target else None,
        backend=target.backend if target else None,
        stream=record.shape.stream,
        status=record.ending.status,
        outcome=record.ending.outcome,
        error=record.ending.error_code,
        attempts=record.journey.attempts,
        queue_s=round(record.journey.queue_s, _DECIMALS),
        ttft_s=None if record.ttft_s is None else round(record.ttft_s, _DECIMALS),
        e2e_s=round(record.e2e_s, _DECIMALS),
        prompt_tokens=tokens.prompt,
        cached_tokens=tokens.cached,
        output_tokens=tokens.output,
        max_tokens=record.shape.max_tokens,
        adjusted=record.journey.adjusted,
    )


class RequestLog:
    def __init__(self, path: Path | None) -> None:
        """Without a path, it writes to standard output."""
        try:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            self._file = os.open(path, flags, 0o644) if path else os.dup(sys.stdout.fileno())
        except OSError as error:
            raise ConfigError(f"server.request_log: cannot write to {path}: {error.strerror}") from None
        self._lines: deque[bytes] = deque(maxlen=_MAX_BACKLOG_LINES)
        self._is_failing = False
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, name="request-log", daemon=True)
        self._writer.start()

    def add(self, record: Record) -> None:
        self._lines.append(msgspec.json.encode(log_line(record)))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=_CLOSE_PATIENCE_S)

    def _write_until_closed(self) -> None:
        while not self._closing.wait(_FLUSH_S):
            self._flush()
        self._flush()
        os.close(self._file)

    def _flush(self) -> None:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        unwritten = b"".join(line + b"\n" for line in lines)
        try:
            while unwritten:
                written = os.write(self._file, unwritten)
                unwritten = unwritten[written:]
                self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("The request log cannot be written: %s", error.strerror)
            self._is_failing = True
