"""Reads an engine's error, in any of their shapes, as one of ours."""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Iterable

from gateway.errors import (
    BackendError,
    ClientError,
    ContextExceeded,
    EngineError,
    GatewayError,
    MediaUnsupported,
    Overloaded,
    Unfit,
)
from gateway.wire.chunks import read_error

CREDENTIALS_REFUSED = "The backend refused the gateway's credentials ({}): check its `api_key`."
_MAX_MESSAGE = 2000
_TRACEBACK = re.compile(r'\s*(Traceback \(most recent call last\)|File "[^"\n]+", line \d+).*', re.DOTALL)
_FOLDERS = re.compile(
    r"(?:file://|(?<![\w:/.~<-]))/(?!v\d/|engines/)(?:[\w.@+~-]+/)+"  # but not a URL, or a route of the API
    r"|\b[A-Za-z]:\\+(?:[\w.@+~ -]+[/\\]+)+"
)
_TOO_LONG = re.compile(
    r"maximum context length|context[ _](size|window|length)|max_model_len|maximum allowed length|"
    r"tokens is too large|exceeds model max length|max length reached|prompt is too long",
    re.IGNORECASE,
)
_OVER_BATCH = "too large to process"  # llama-server, of an input to embed
_NO_MEDIA = re.compile(
    r"not a multimodal model|at most 0 (image|video|audio)|"
    r"only supports text|supports only text|input is not supported",
    re.IGNORECASE,
)
_BAD_INPUT = re.compile(
    r"\[json\.exception\.|jinja exception|failed to parse (messages|tools)|failed to load image|invalid tool_choice",
    re.IGNORECASE,
)
_NOT_THE_CLIENTS = (402, 407, 408, 412, 421)  # Docker Model Runner's 412 says that its engine is not installed
_CANNOT_HERE = re.compile(r"request too large|does not support|is not supported|requires --enable", re.IGNORECASE)


def read_failure(status: int, raw: bytes, retry_after: str | None, secrets: Iterable[str]) -> GatewayError:
    document = read_error(raw)
    code = document.code
    if status == 200:
        status = code if isinstance(code, int) and 400 <= code < 600 else 500
    error = classify(status, scrub(document.message, secrets) or f"The backend answered {status}.", retry_after)
    if isinstance(error, ClientError):
        error.param = document.param
        for unfit in (Unfit, MediaUnsupported, ContextExceeded):
            if code == unfit.code:  # from another Paceline
                return unfit(error.message, param=error.param)
    return error


def classify(status: int, message: str, retry_after: str | None = None) -> GatewayError:
    """llama-server calls some of the client's mistakes a 500, so the message is read along with the status."""
    if status in (401, 403):
        return BackendError(CREDENTIALS_REFUSED.format(status))
    if status in (429, 503):
        return Overloaded(message, status=status, retry_after_s=_seconds(retry_after))
    if status in (400, 422, 500) and _NO_MEDIA.search(message):
        return MediaUnsupported(message)
    if (status in (400, 413, 422) and _TOO_LONG.search(message)) or (status == 500 and _OVER_BATCH in message):
        return ContextExceeded(message)
    if status == 404 and "model" in message.lower():
        return BackendError(f"The backend does not have the model: {message}")
    if status in (404, 405, 413, 501) or (status == 400 and _CANNOT_HERE.search(message)):
        return Unfit(f"The backend cannot take this request: {message}", status=413 if status == 413 else 400)
    if 400 <= status < 500 and status not in _NOT_THE_CLIENTS:
        return ClientError(message, status=400 if status == 422 else status)
    if status == 500:
        return ClientError(message) if _BAD_INPUT.search(message) else EngineError(message)
    return BackendError(f"The backend answered {status}: {message}", status=504 if status in (408, 504) else 502)


def scrub(message: str, secrets: Iterable[str]) -> str:
    """Takes out what a client must not learn of the engine's host: keys, tracebacks and folders."""
    for secret in secrets:
        for part in secret.split()[-1:]:  # without a scheme such as `Bearer`
            message = message.replace(part, "***") if len(part) >= 4 else message
    return _FOLDERS.sub("", _TRACEBACK.sub("", message[:_MAX_MESSAGE])).strip()


def _seconds(retry_after: str | None) -> float | None:
    if retry_after is None:
        return None
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after)) if math.isfinite(float(retry_after)) else None
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
