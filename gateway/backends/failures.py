"""Decides whose fault an engine's error is, and turns it into one of ours that is safe to show to a client."""

import email.utils
import math
import re
import time
from collections.abc import Collection, Iterable

from gateway.errors import (
    BackendError,
    ClientError,
    ContextCrowded,
    ContextExceeded,
    CredentialsRefused,
    EngineError,
    GatewayError,
    MediaUnsupported,
    ModelUnavailable,
    Overloaded,
    Unfit,
)
from gateway.wire.chunks import ErrorDocument, read_error
from gateway.wire.secrets import mask

_MAX_MESSAGE_CHARS = 2000
_MAX_RETRY_AFTER_S = 24 * 3600
_TRACEBACK = re.compile(r'\s*(Traceback \(most recent call last\)|File "[^"\n]+", line \d+).*', re.DOTALL)
_FOLDERS = re.compile(
    # This branch matches Unix folders, but not in a URL or an API route.
    r"(?:file://|(?<![\w:/.~<-]))/(?!v\d/|engines/)(?:[\w.@+~-]+/)+"
    r"|\b[A-Za-z]:\\+(?:[\w.@+~ -]+[/\\]+)+"  # This branch matches Windows folders.
)

# The words in which engines report each kind of failure.
_SURELY_TOO_LONG = (
    r"maximum context length|(prompt|input) is too long|max length reached|exceeds model max length|"
    r"maximum (model|prompt|input) length|input token count.* exceeds|`inputs` (tokens \+|must have less)|"
    r"reduce the length of the (messages|input|prompt)|exceeded model token limit|"
    r"greater than the context length|cannot truncate prompt|prompt length.* should not exceed"
)
_TOO_LONG = re.compile(
    rf"{_SURELY_TOO_LONG}|context[ _](size|window|length|limit)|max_model_len|maximum allowed length|"
    r"tokens is too large",
    re.IGNORECASE,
)
# Under a 500, or inside a stream, these words must blame the prompt: a crash may mention the context too.
_PROMPT_TOO_LONG = re.compile(
    rf"{_SURELY_TOO_LONG}|too large to process|exceeds (the )?(available |model'?s? )?(context|max)|"
    r"longer than the model's context|when context the overflows",
    re.IGNORECASE,
)
_TOO_LONG_NAMES = (ContextExceeded.code, "exceed_context_size_error", "model_context_window_exceeded")
_CONTEXT_FULL = "Context size has been exceeded"  # llama-server ends all its running requests with these words.
_NOT_IN_ROUTER = re.compile(r"model '.*' not found|model is not loaded")  # llama-server's router sends these as a 400.
_FAILED_LOAD = "Failed to load model"  # LM Studio begins a 400 with these words.
_NO_GRAMMAR = "vocabulary required for format"  # Ollama's 500 for a schema that it cannot enforce ends like this.
_NO_MEDIA = re.compile(
    r"not a multimodal model|at most 0 (image|video|audio)|"
    r"only supports text|supports only text|input is not supported",
    re.IGNORECASE,
)
_BAD_INPUT = re.compile(
    r"\[json\.exception\.|jinja exception|failed to parse (messages|tools)|failed to load image|invalid tool_choice|"
    r"option \S+ must be of type|invalid JSON schema",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"request too large|does not support|is not supported|requires --enable|unsupported content", re.IGNORECASE
)

# These statuses under 500 are not the client's fault. Docker Model Runner's 412 says that its engine is not installed.
_BACKEND_4XX = (402, 407, 408, 412, 421)


def credentials_refused(status: int) -> CredentialsRefused:
    return CredentialsRefused(f"The backend refused the gateway's credentials ({status}): check its `api_key`.")


def read_failure(status: int, raw: bytes, retry_after: str | None, secrets: Collection[str]) -> GatewayError:
    """`raw` is the body of a failed response, or an error document that came under a 200."""
    document = read_error(raw)
    if status == 200:
        status = _status_within(document)
    message = scrub(document.message, secrets) or f"The backend answered {status}."
    param = document.param and mask(document.param, secrets)
    if document.code in _TOO_LONG_NAMES or document.type in _TOO_LONG_NAMES:
        return ContextExceeded(message, param=param)
    error = classify(status, message, retry_after)
    if not isinstance(error, ClientError):
        return error
    for unfit in (Unfit, MediaUnsupported):
        if document.code == unfit.code:  # Another Paceline has classified the failure already.
            return unfit(error.message, param=param)
    error.param = param
    return error


def classify(status: int, message: str, retry_after: str | None = None) -> GatewayError:
    """llama-server calls some of the client's mistakes a 500, so the message is read along with the status."""
    if status in (401, 403):
        return credentials_refused(status)
    if status in (429, 503):
        return Overloaded(message, status=status, retry_after_s=_retry_after_s(retry_after))
    if status in (400, 422, 500) and _NO_MEDIA.search(message):
        return MediaUnsupported(message)
    if _is_too_long(status, message):
        return ContextExceeded(message)
    if status == 500 and _CONTEXT_FULL in message:
        return ContextCrowded("The engine's context is full, because the requests that it runs at once share it.")
    if status == 400 and message.startswith(_FAILED_LOAD):
        return EngineError(message)
    if _is_model_missing(status, message):
        return ModelUnavailable(f"The backend does not have the model: {message}")
    if _is_unsupported(status, message):
        return Unfit(f"The backend cannot take this request: {message}", status=413 if status == 413 else 400)
    if 400 <= status < 500 and status not in _BACKEND_4XX:
        return ClientError(message, status=400 if status == 422 else status)
    if status == 500:
        return ClientError(message) if _BAD_INPUT.search(message) else EngineError(message)
    lead = f"The backend answered {status}"
    message = message if message.startswith(lead) else f"{lead}: {message}"
    return BackendError(message, status=504 if status in (408, 504) else 502)


def scrub(message: str, secrets: Iterable[str] = ()) -> str:
    """Takes out what a client must not learn of the engine's host: keys, tracebacks and folders."""
    message = _TRACEBACK.sub("", mask(message, secrets)[:_MAX_MESSAGE_CHARS])
    return _FOLDERS.sub("", message).strip()


def _status_within(document: ErrorDocument) -> int:
    """An error inside a stream may carry, as its code, the status that it would have had."""
    if isinstance(document.code, int) and 400 <= document.code < 600:
        return document.code
    return 500


def _is_too_long(status: int, message: str) -> bool:
    if status == 500:
        return bool(_PROMPT_TOO_LONG.search(message))
    return status in (400, 413, 422) and bool(_TOO_LONG.search(message))


def _is_model_missing(status: int, message: str) -> bool:
    if status == 400:
        return bool(_NOT_IN_ROUTER.fullmatch(message))
    return status == 404 and "model" in message.lower()


def _is_unsupported(status: int, message: str) -> bool:
    if status == 400:
        return bool(_UNSUPPORTED.search(message))
    if status == 500:
        return message.endswith(_NO_GRAMMAR)
    return status in (404, 405, 413, 501)


def _retry_after_s(header: str | None) -> float | None:
    """The header holds a number of seconds or a date."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        seconds = _seconds_until(header)
    return min(max(0.0, seconds), _MAX_RETRY_AFTER_S) if math.isfinite(seconds) else None


def _seconds_until(date: str) -> float:
    try:
        return email.utils.parsedate_to_datetime(date).timestamp() - time.time()
    except (ValueError, OverflowError):
        return math.nan
