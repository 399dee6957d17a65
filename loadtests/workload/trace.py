"""Real traffic to replay: one model's requests from a trace's file."""

import itertools
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gateway.stored.text import UnreadableFile
from gateway.stored.traces.files import open_trace
from gateway.stored.traces.outlines import PREAMBLE, Outline, Passage, outlines, reply_tokens
from gateway.stored.traces.rows import TraceRow
from loadtests.errors import UsageError
from loadtests.wording import listed
from loadtests.workload.profile import MAX_TOKENS

MAX_PUBLISHED_ROWS = 100_000  # A public trace may span months. The rest of it is not read.
INSTANT_TRACE_S = 1.0  # This is how long a trace lasts if all its requests came at once.

_PREAMBLE = (Passage(PREAMBLE, "user", MAX_TOKENS),)


class TracedRequest(Struct, array_like=True, gc=False):
    offset_s: float
    prompt_tokens: int
    shared_tokens: int
    output_tokens: int
    outline: Outline


class Recording(NamedTuple):
    rows: list[TraceRow]  # These are every model's, since a row may refer to any earlier one.
    is_sessions: bool
    models: list[str]  # Only these models' requests are played. If it is empty, all are.
    notices: list[str]

    def requests(self, shrink: float) -> list[TracedRequest]:
        """They come in order of arrival."""
        outlined = zip(self.rows, outlines(self.rows, _PREAMBLE, shrink), strict=True)
        played = [(row, outline) for row, outline in outlined if not self.models or row.model in self.models]
        played.sort(key=lambda pair: pair[0].at_ms)
        start_ms = played[0][0].at_ms
        return [
            TracedRequest(
                offset_s=round((row.at_ms - start_ms) / 1000, 6),
                prompt_tokens=row.prompt,
                shared_tokens=row.shared,
                output_tokens=reply_tokens(row, shrink),
                outline=outline,
            )
            for row, outline in played
        ]


def read_recording(path: Path, models: Sequence[str] = (), targets: Sequence[str] = ()) -> Recording:
    """`models` are those that the user chose. Without any, the names of the `targets` may choose one."""
    try:
        with open_trace(path) as trace:
            limit = None if trace.layout == "request log" else MAX_PUBLISHED_ROWS
            rows = list(itertools.islice(trace.rows, limit))
            is_cut = next(trace.rows, None) is not None
    except UnreadableFile as error:
        raise UsageError(str(error)) from None
    if not any(row.prompt and row.output for row in rows):
        raise UsageError(
            f"{path}: no requests with token counts; a trace is the standard output of `paceline serve`, "
            "or a file in Mooncake's, Azure's or BurstGPT's layout."
        )

    notices = [f"{path.name}: only its first {len(rows):,} requests are read."] if is_cut else []
    counts = Counter(row.model for row in rows if row.model)
    chosen = _choose_models(path, counts, models, targets)
    if len(chosen) > 1 and not models:
        notices.append(
            f"A run puts one load on all its targets, so each gets the requests for {listed(chosen)} together. "
            "To keep them apart, run each model by itself, or choose one with --trace-model."
        )
    others = Counter({model: count for model, count in counts.items() if chosen and model not in chosen})
    if others:
        notices.append(
            f"{path.name} mixes models, so only the requests for {listed(chosen)} are played. "
            f"Left out: {_listed(others)}. Choose with --trace-model."
        )
    played_models = chosen if others else []
    return Recording(with_usual_sizes(rows, played_models), trace.layout == "sessions", played_models, notices)


def _choose_models(path: Path, counts: Counter[str], models: Sequence[str], targets: Sequence[str]) -> list[str]:
    for model in models:
        if model not in counts:
            raise UsageError(f"{path} has no requests for `{model}`. Its models: {_listed(counts) or 'none is named'}.")
    if len(counts) < 2:
        return []
    if models:
        return list(dict.fromkeys(models))
    served = sorted({name for target in targets if (name := _model_of(target, counts))})
    return served or [counts.most_common(1)[0][0]]


def _model_of(target: str, counts: Counter[str]) -> str | None:
    """A target is MODEL, with an optional :VARIANT, @BACKEND or =URL. A model's own name may hold a colon."""
    named = [model for model in counts if f"{target}=".startswith((f"{model}:", f"{model}@", f"{model}="))]
    return max(named, key=len, default=None)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{model} ({count:,})" for model, count in counts.most_common())


def with_usual_sizes(rows: list[TraceRow], played_models: list[str]) -> list[TraceRow]:
    """A request that was refused or failed has no sizes, yet it was demand. It gets the medians of those played."""
    sized = [row for row in rows if row.prompt and row.output]
    played = [row for row in sized if row.model in played_models] or sized
    usual_prompt = statistics.median_low(row.prompt for row in played)
    usual_output = statistics.median_low(row.output for row in played)
    return [row._replace(prompt=row.prompt or usual_prompt, output=row.output or usual_output) for row in rows]


def trace_duration_s(trace: list[TracedRequest]) -> float:
    """A trace lasts until one average gap after its last request."""
    span_s = trace[-1].offset_s
    if not span_s:
        return INSTANT_TRACE_S
    return span_s + span_s / (len(trace) - 1)


def stretched(trace: list[TracedRequest], factor: float) -> list[TracedRequest]:
    return [replace(request, offset_s=request.offset_s * factor) for request in trace]
