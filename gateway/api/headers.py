"""The gateway's own request and reply headers."""

import random
import re
from collections.abc import Mapping
from functools import cache
from math import ceil, inf
from typing import TypeVar, get_args
from urllib.parse import quote

from gateway.config.quality import parse_recovery
from gateway.errors import ClientError, GatewayError
from gateway.routing.job import Priority, Source
from gateway.telemetry.record import Record

Headers = Mapping[bytes, bytes]
EXPOSED = (  # to a page on another origin
    "retry-after",
    "x-request-id",
    "x-paceline-model",
    "x-paceline-variant",
    "x-paceline-backend",
    "x-paceline-queue-ms",
)
_Choice = TypeVar("_Choice", bound=str)
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_TRACE_HEADERS = (b"traceparent", b"tracestate")
_PRIORITIES: tuple[Priority, ...] = get_args(Priority)
_SOURCES: tuple[Source, ...] = get_args(Source)


def request_id(headers: Headers) -> str:
    """The client's own, if it sent a plain one."""
    offered = headers.get(b"x-request-id")
    return offered.decode() if offered and _REQUEST_ID.fullmatch(offered) else f"req_{random.getrandbits(96):024x}"


def priority(headers: Headers) -> Priority:
    return _one_of(headers, b"x-paceline-priority", _PRIORITIES, "normal")


def source(headers: Headers) -> Source:
    return _one_of(headers, b"x-paceline-source", _SOURCES, "live")


def ttft_limit_s(headers: Headers) -> float:
    value = headers.get(b"x-paceline-ttft-ms")
    if value is None:
        return inf
    try:
        if (milliseconds := float(value)) > 0:
            return milliseconds / 1000
    except ValueError:
        pass
    raise ClientError("The header `x-paceline-ttft-ms` must be a positive number of milliseconds.")


def min_quality(headers: Headers) -> float | None:
    value = headers.get(b"x-paceline-min-quality")
    try:
        return None if value is None else parse_recovery(value)
    except ValueError:
        raise ClientError("The header `x-paceline-min-quality` must be a share, such as 0.97 for 97%.") from None


def for_engine(headers: Headers, record: Record) -> dict[str, str]:
    """Nothing else of the client's goes on, least of all its key."""
    passed = {"x-request-id": record.id}
    for name in _TRACE_HEADERS:
        if (value := headers.get(name)) and value.isascii() and value.decode().isprintable():
            passed[name.decode()] = value.decode()
    return passed


def for_client(record: Record) -> list[tuple[bytes, bytes]]:
    headers = [(b"x-request-id", record.id.encode())]
    if target := record.target:
        headers += _served_by(target.model, target.variant, target.backend.name)
        headers.append((b"x-paceline-queue-ms", b"%.1f" % (record.queue_s * 1000)))
    return headers


def for_error(error: GatewayError) -> dict[str, str]:
    if error.status in (429, 503):
        return {"retry-after": str(max(1, ceil(error.retry_after_s or 0)))}
    return {"www-authenticate": "Bearer"} if error.status == 401 else {}


@cache
def _served_by(*names: str) -> list[tuple[bytes, bytes]]:
    keys = (b"x-paceline-model", b"x-paceline-variant", b"x-paceline-backend")
    return [(key, quote(name, safe="/:@+").encode()) for key, name in zip(keys, names, strict=True)]


def _one_of(headers: Headers, name: bytes, choices: tuple[_Choice, ...], default: _Choice) -> _Choice:
    value = headers.get(name)
    if value is None:
        return default
    for choice in choices:
        if choice.encode() == value.strip().lower():
            return choice
    raise ClientError(f"The header `{name.decode()}` must be one of {', '.join(choices)}.")
