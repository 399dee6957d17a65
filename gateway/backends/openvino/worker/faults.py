"""Makes OpenVINO's exceptions fit to show."""

import re

from gateway.errors import ClientError, EngineError, GatewayError

_MAX_REASON_CHARS = 300
# Source positions and failed conditions, as OpenVINO and XGrammar put them before the reason.
_PREAMBLE = re.compile(
    r"Exception from \S+|Check '.*' failed at \S+|\[[\d:]+\] \S+:\d+:|Check failed: .* is false:|\S+\.[ch](pp|c):\d+:?"
)
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|(failed to|cannot|can't) (allocate|map)|out of (host )?memory|OUT_OF_RESOURCES|more memory than|"
    r"Resource temporarily unavailable|create file mapping",
    re.IGNORECASE,
)


def plain_reason(error: Exception) -> str:
    """The error's reason on one short line, or its type if it gives none."""
    words = _PREAMBLE.sub("", str(error)).split()
    reason = " ".join(words)[:_MAX_REASON_CHARS].rstrip(".")
    return reason or type(error).__name__


def job_error(error: Exception) -> GatewayError:
    """What the client is told of an exception that its job caused."""
    if isinstance(error, GatewayError):
        return error
    message = f"The engine cannot serve this request: {plain_reason(error)}."
    # OpenVINO refuses input with a RuntimeError, which is also how it reports a lack of memory.
    if type(error) is RuntimeError and not is_out_of_memory(error):
        return ClientError(message)
    return EngineError(message)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
