"""Finds a trace in a user's folder, as an excerpt or as its original."""

from itertools import chain, islice
from pathlib import Path

from benchmarks.traces.excerpts import excerpt_rows
from benchmarks.traces.files import BadTrace
from benchmarks.traces.originals import agent_sessions, azure_rows, mooncake_rows
from testbed.traffic.rows import TRACE_ROWS, TRACE_SESSIONS, TraceName, TraceRow

_ORIGINALS: dict[TraceName, str] = {
    "agents": "trace_[0-9][0-9][0-9][0-9].json",
    "mooncake": "conversation_trace.jsonl",
    "azure-code": "AzureLLMInferenceTrace_code.csv",
    "azure-conv": "AzureLLMInferenceTrace_conv.csv",
}


def read_trace(folder: Path, trace: TraceName) -> list[TraceRow]:
    """An original may lie anywhere below the folder, and only its beginning is read."""
    excerpt = folder / f"{trace}.csv"
    if excerpt.is_file():
        timing_columns = ["session", "think_s"] if trace == "agents" else ["at_ms"]
        rows = excerpt_rows(excerpt, ["prompt", "output", *timing_columns])
    else:
        rows = _original_rows(folder, trace)
    if not rows:
        raise BadTrace(f"{folder}: the trace `{trace}` has no rows that can be replayed.")
    return rows


def _original_rows(folder: Path, trace: TraceName) -> list[TraceRow]:
    paths = sorted(folder.rglob(_ORIGINALS[trace]))
    if not paths:
        raise BadTrace(
            f"{folder} holds neither {trace}.csv nor {_ORIGINALS[trace]}. "
            "`python -m benchmarks.replay --help` says where to get them."
        )
    if trace == "agents":
        return list(chain.from_iterable(islice(agent_sessions(paths), TRACE_SESSIONS)))
    reader = mooncake_rows if trace == "mooncake" else azure_rows
    return list(islice(reader(paths[0]), TRACE_ROWS[trace]))
