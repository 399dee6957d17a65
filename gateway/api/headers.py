"""The gateway's own request and reply headers."""

import contextlib
import random
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from math import ceil, inf
from typing import TypeVar, get_args
from urllib.parse import quote

from gateway.config.quality import parse_recovery
from gateway.errors import ClientError, GatewayError, ReplyTooLarge
from gateway.routing.catalog.specs import TargetId
from gateway.stored.request_log import Priority, Source

Headers = Mapping[bytes, bytes]
HeaderList = list[tuple[bytes, bytes]]

# A page on another origin may read these.
EXPOSED = (
    "retry-after",
    "x-request-id",
    "x-paceline-model",
    "x-paceline-variant",
    "x-paceline-backend",
    "x-paceline-queue-ms",
    "x-paceline-adjusted",
)
_Choice = TypeVar("_Choice", bound=str)
_REQUEST_ID = re.compile(rb"(?!\.\.?$)[\w.:-]{1,128}")  # In a URL, "." and ".." would name a folder.
_TRACE_HEADERS = (b"traceparent", b"tracestate")
_PRIORITIES: tuple[Priority, ...] = get_args(Priority)
_SOURCES: tuple[Source, ...] = get_args(Source)


def request_id(headers: Headers) -> str:
    """The client's own, if it sent a plain one."""
    offered = headers.get(b"x-request-id")
    if offered and _REQUEST_ID.fullmatch(offered):
        return offered.decode()
    return f"req_{random.getrandbits(96):024x}"


def priority(headers: Headers) -> Priority:
    return _one_of(headers, b"x-paceline-priority", _PRIORITIES, "normal")


def source(headers: Headers) -> Source:
    return _one_of(headers, b"x-paceline-source", _SOURCES, "live")


def ttft_limit_s(headers: Headers) -> float:
    value = headers.get(b"x-paceline-ttft-ms")
    if value is None:
        return inf
    with contextlib.suppress(ValueError):
        milliseconds = float(value)
        if milliseconds > 0:
            return milliseconds / 1000
    raise ClientError("The header `x-paceline-ttft-ms` must be a positive number of milliseconds.")


def min_quality(headers: Headers) -> float | None:
    value = headers.get(b"x-paceline-min-quality")
    if value is None:
        return None
    try:
        return parse_recovery(value)
    except ValueError:
        raise ClientError("The header `x-paceline-min-quality` must be a share, such as 0.97 for 97%.") from None


def for_engine(headers: Headers, request_id: str) -> dict[str, str]:
    """Nothing else of the client's goes on, least of all its key."""
    passed = {"x-request-id": request_id}
    for name in _TRACE_HEADERS:
        value = headers.get(name)
        if value and value.isascii() and value.decode().isprintable():
            passed[name.decode()] = value.decode()
    return passed


def served_by(target: TargetId, queue_s: float) -> HeaderList:
    return [*_naming(target), (b"x-paceline-queue-ms", b"%.1f" % (queue_s * 1000))]


def adjusted(names: Collection[str]) -> tuple[bytes, bytes]:
    return b"x-paceline-adjusted", ", ".join(sorted(names)).encode()


def for_error(error: GatewayError) -> dict[str, str]:
    if error.status in (429, 503):
        return {"retry-after": str(max(1, ceil(error.retry_after_s or 0)))}
    if error.status == 401:
        return {"www-authenticate": "Bearer"}
    if isinstance(error, ReplyTooLarge):  # The SDKs would have the engine compute it twice more.
        return {"x-should-retry": "false"}
    return {}


@lru_cache(maxsize=4096)  # Discovered targets come and go.
def _naming(target: TargetId) -> HeaderList:
    return [
        (b"x-paceline-model", _escaped(target.model)),
        (b"x-paceline-variant", _escaped(target.variant)),
        (b"x-paceline-backend", _escaped(target.backend)),
    ]


def _escaped(name: str) -> bytes:
    return quote(name, safe="/:@+").encode()


def _one_of(headers: Headers, name: bytes, choices: tuple[_Choice, ...], default: _Choice) -> _Choice:
    value = headers.get(name)
    if value is None:
        return default
    for choice in choices:
        if choice.encode() == value.strip().lower():
            return choice
    raise ClientError(f"The header `{name.decode()}` must be one of {', '.join(choices)}.")
