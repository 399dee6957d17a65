"""One JSON line for each request. A thread writes them, so that a slow disk or a full pipe never stalls a reply."""

import logging
import os
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any

import msgspec

from gateway.errors import ConfigError
from gateway.telemetry.record import Record

log = logging.getLogger(__name__)

_FLUSH_S = 0.1
_MAX_BACKLOG = 50_000  # lines; beyond it the oldest are lost


def summary(record: Record) -> dict[str, Any]:
    target = record.target
    return {
        "version": 1,
        "time": round(record.time, 4),
        "id": record.id,
        "endpoint": record.endpoint,
        "source": record.source,
        "key": record.key_name,
        "model": target.model if target else record.model,
        "variant": target and target.variant,
        "backend": target and target.backend.name,
        "stream": record.stream,
        "status": record.status,
        "outcome": record.outcome,
        "error": record.error_code,
        "attempts": record.attempts,
        "queue_s": round(record.queue_s, 4),
        "ttft_s": record.ttft_s and round(record.ttft_s, 4),
        "e2e_s": round(record.e2e_s, 4),
        "prompt_tokens": record.prompt_tokens,
        "cached_tokens": record.cached_tokens,
        "output_tokens": record.output_tokens,
        "max_tokens": record.max_tokens,
    }


class RequestLog:
    def __init__(self, path: Path | None) -> None:
        """Without a path, it writes to standard output."""
        try:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            self._file = os.open(path, flags, 0o644) if path else os.dup(sys.stdout.fileno())
        except OSError as error:
            raise ConfigError(f"server.request_log: cannot write to {path}: {error.strerror}") from None
        self._lines: deque[bytes] = deque(maxlen=_MAX_BACKLOG)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, name="request-log", daemon=True)
        self._writer.start()

    def add(self, record: Record) -> None:
        self._lines.append(msgspec.json.encode(summary(record)))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=2)

    def _write_until_closed(self) -> None:
        failing = closing = False
        while not closing:
            closing = self._closing.wait(_FLUSH_S)
            pending = b"".join(self._lines.popleft() + b"\n" for _ in range(len(self._lines)))
            try:
                while pending:
                    pending = pending[os.write(self._file, pending) :]
                    failing = False
            except OSError as error:
                if not failing:
                    log.warning("The request log cannot be written: %s", error.strerror)
                failing = True
        os.close(self._file)
