"""The shape of real traffic, from a gateway's request log."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from loadtests.errors import UsageError
from loadtests.workload.entries import read_text


class TracedRequest(Struct, array_like=True):
    offset_s: float
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int


Tokens = Annotated[int, Meta(ge=0, le=2_000_000)]


class _Logged(Struct):
    time: Annotated[float, Meta(ge=0, le=1e11)]
    version: int = 1
    endpoint: str | None = None
    source: str | None = "live"
    outcome: str | None = None
    prompt_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    output_tokens: Tokens | None = None


def read_trace(path: Path) -> list[TracedRequest]:
    """The generation requests of a request log, in order of arrival."""
    logged = [line for line in _log_lines(path) if line.endpoint != "embeddings" and line.outcome != "client_error"]
    logged = sorted([line for line in logged if line.source == "live"] or logged, key=lambda line: line.time)
    counted = [(line.prompt_tokens, line.output_tokens) for line in logged if line.prompt_tokens and line.output_tokens]
    if not counted:
        raise UsageError(f"{path}: no requests with token counts; a trace is the standard output of `paceline serve`.")
    # A request that was refused or failed has no counts, yet it was demand.
    usual_prompt, usual_output = map(statistics.median_low, zip(*counted, strict=True))
    return [
        TracedRequest(
            round(line.time - logged[0].time, 6),
            line.prompt_tokens or usual_prompt,
            line.cached_tokens or 0,
            line.output_tokens or usual_output,
        )
        for line in logged
    ]


def trace_duration_s(trace: list[TracedRequest]) -> float:
    span_s = trace[-1].offset_s
    return span_s + span_s / (len(trace) - 1) if span_s else 1.0  # the last request gets an average gap too


def _log_lines(path: Path) -> Iterator[_Logged]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            entry = json.loads(line[line.find("{") :])  # `docker compose logs` puts the service's name first
        except (ValueError, RecursionError):
            continue
        if isinstance(entry, dict) and "time" in entry and "prompt_tokens" in entry:
            try:
                logged = msgspec.convert(entry, _Logged, strict=False)
            except msgspec.ValidationError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
            if logged.version != 1:
                raise UsageError(f"{path}, line {number}: log version {logged.version} needs a newer Paceline.")
            yield logged
