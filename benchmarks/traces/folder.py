"""Finds a trace in a user's folder, as an excerpt or as its original."""

from itertools import chain, islice
from pathlib import Path

from benchmarks.traces.sessions import agent_sessions
from gateway.stored.text import UnreadableFile
from gateway.stored.traces.files import open_trace
from gateway.stored.traces.rows import TraceRow
from testbed.traffic.rows import TRACE_ROWS, TRACE_SESSIONS, TraceName

_ORIGINALS: dict[TraceName, str] = {
    "agents": "trace_[0-9][0-9][0-9][0-9].json",
    "mooncake": "conversation_trace.jsonl",
    "azure-code": "AzureLLMInferenceTrace_code.csv",
    "azure-conv": "AzureLLMInferenceTrace_conv.csv",
}


def read_trace(folder: Path, trace: TraceName) -> list[TraceRow]:
    """An original may lie anywhere below the folder, and only its beginning is read. Raises UnreadableFile."""
    excerpt = folder / f"{trace}.csv"
    rows = _file_rows(excerpt, trace, count=None) if excerpt.is_file() else _original_rows(folder, trace)
    if not rows:
        raise UnreadableFile(f"{folder}: the trace `{trace}` has no rows that can be replayed.")
    return rows


def _original_rows(folder: Path, trace: TraceName) -> list[TraceRow]:
    paths = sorted(folder.rglob(_ORIGINALS[trace]))
    if not paths:
        raise UnreadableFile(
            f"{folder} holds neither {trace}.csv nor {_ORIGINALS[trace]}. "
            "`python -m benchmarks.replay --help` says where to get them."
        )
    if trace == "agents":
        return list(chain.from_iterable(islice(agent_sessions(paths), TRACE_SESSIONS)))
    return _file_rows(paths[0], trace, TRACE_ROWS[trace])


def _file_rows(path: Path, trace: TraceName, count: int | None) -> list[TraceRow]:
    with open_trace(path) as opened:
        rows = list(islice(opened.rows, count))
    if rows and (opened.layout == "sessions") != (trace == "agents"):
        raise UnreadableFile(f"{path}: its layout is `{opened.layout}`, which does not fit the trace `{trace}`.")
    return rows
