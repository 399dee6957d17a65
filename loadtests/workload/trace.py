"""The shape of real traffic, from a gateway's request log."""

import statistics
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gateway.stored.request_log import LoggedArrival, read_request_log
from gateway.stored.text import UnreadableFile
from gateway.wire.endpoints import ENDPOINTS
from loadtests.errors import UsageError

_WITHOUT_OUTPUT = {name for name, endpoint in ENDPOINTS.items() if not endpoint.generates}

INSTANT_TRACE_S = 1.0  # This is how long a trace lasts if all its requests came at once.


class TracedRequest(Struct, array_like=True):
    offset_s: float
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int


def read_trace(path: Path) -> list[TracedRequest]:
    """The generation requests of a request log, in order of arrival."""
    arrivals = sorted(_arrivals_to_replay(path), key=lambda arrival: arrival.time)
    prompt_counts = []
    output_counts = []
    for arrival in arrivals:
        if arrival.prompt_tokens and arrival.output_tokens:
            prompt_counts.append(arrival.prompt_tokens)
            output_counts.append(arrival.output_tokens)
    if not prompt_counts:
        raise UsageError(f"{path}: no requests with token counts; a trace is the standard output of `paceline serve`.")

    # A request that was refused or failed has no counts, yet it was demand.
    usual_prompt_tokens = statistics.median_low(prompt_counts)
    usual_output_tokens = statistics.median_low(output_counts)
    start = arrivals[0].time
    return [
        TracedRequest(
            offset_s=round(arrival.time - start, 6),
            prompt_tokens=arrival.prompt_tokens or usual_prompt_tokens,
            cached_tokens=arrival.cached_tokens or 0,
            output_tokens=arrival.output_tokens or usual_output_tokens,
        )
        for arrival in arrivals
    ]


def _arrivals_to_replay(path: Path) -> list[LoggedArrival]:
    """The live requests, or every source's if none is live."""
    try:
        arrivals = [arrival for arrival in read_request_log(path) if _is_valid_generation(arrival)]
    except UnreadableFile as error:
        raise UsageError(str(error)) from None
    live = [arrival for arrival in arrivals if arrival.source == "live"]
    if live:
        return live
    return arrivals


def _is_valid_generation(arrival: LoggedArrival) -> bool:
    return arrival.endpoint not in _WITHOUT_OUTPUT and arrival.outcome != "client_error"


def trace_duration_s(trace: list[TracedRequest]) -> float:
    """A trace lasts until one average gap after its last request."""
    span_s = trace[-1].offset_s
    if not span_s:
        return INSTANT_TRACE_S
    return span_s + span_s / (len(trace) - 1)


def stretched(trace: list[TracedRequest], factor: float) -> list[TracedRequest]:
    return [replace(request, offset_s=request.offset_s * factor) for request in trace]
