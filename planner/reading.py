"""Reads the traffic for a plan from request logs or a trace."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gateway.errors import ConfigError
from gateway.stored.request_log import LoggedArrival
from gateway.stored.text import UnreadableFile
from gateway.stored.traces.files import Layout, open_trace
from gateway.stored.traces.layouts import logged_rows
from gateway.stored.traces.outlines import PREAMBLE, Outline, Passage, outlines
from gateway.stored.traces.rows import TraceRow
from loadtests.workload.profile import MAX_TOKENS
from loadtests.workload.trace import with_usual_sizes
from planner.traffic import Arrival, Traffic

MAX_ROWS = 1_000_000

_PREAMBLE = (Passage(PREAMBLE, "user", MAX_TOKENS),)
_RATE_ERRORS = ("requests_per_minute", "tokens_per_minute")
_UNLOGGED = LoggedArrival(time=0)


class _Recording(NamedTuple):
    layout: Layout
    rows: list[TraceRow]
    notices: list[str]


def read_traffic(paths: Sequence[Path], users: int) -> Traffic:
    """Several files must be request logs, whose clocks agree. Raises ConfigError."""
    files = list(_read_files(paths))
    layout, rows, notices = _as_one_log(files) if files[0].layout == "request log" else files[0]
    if not any(row.prompt and row.output for row in rows):
        raise ConfigError(
            f"{', '.join(map(str, paths))}: no requests with token counts; a trace is the standard output of "
            "`paceline serve`, or a file in Mooncake's, Azure's or BurstGPT's layout."
        )

    notices = [*notices, *_what_is_missing(rows)]
    rows = with_usual_sizes(rows, played_models=[])
    arrivals = sorted(map(_arrival_of, rows, outlines(rows, _PREAMBLE)), key=lambda arrival: arrival.at_s)
    return Traffic(arrivals, layout == "request log", users if layout == "sessions" else None, notices)


def _read_files(paths: Sequence[Path]) -> Iterator[_Recording]:
    room = MAX_ROWS
    for path in paths:
        try:
            with open_trace(path) as trace:
                rows = list(itertools.islice(trace.rows, room))
                is_cut = next(trace.rows, None) is not None
        except UnreadableFile as error:
            raise ConfigError(str(error)) from None
        if len(paths) > 1 and trace.layout != "request log":
            raise ConfigError(f"{path} is not a request log, so it cannot be replayed together with other files.")
        room -= len(rows)
        notices = [f"Only the first {MAX_ROWS:,} requests are read, so some of {path.name} is not."] if is_cut else []
        yield _Recording(trace.layout, rows, notices)


def _as_one_log(files: Sequence[_Recording]) -> _Recording:
    """A request may share its prefix with one in an older file, and rotated files may overlap."""
    notices = [notice for file in files for notice in file.notices]
    logs = [[row.logged for row in file.rows if row.logged] for file in files if file.rows]
    logs.sort(key=lambda log: log[0].time + (log[0].e2e_s or 0))  # A line is written when its request ends.
    lines = {(line.id or place, line.time): line for place, line in enumerate(itertools.chain(*logs))}
    admitted = [line for line in lines.values() if line.error not in _RATE_ERRORS]
    if limited := len(lines) - len(admitted):
        notices.append(f"{limited:,} of the requests were past their key's rate, and are left out.")
    return _Recording("request log", list(logged_rows(admitted)), notices)


def _what_is_missing(rows: Sequence[TraceRow]) -> Iterator[str]:
    if unsized := sum(not (row.prompt and row.output) for row in rows):
        yield f"{unsized:,} of the requests failed or have no token counts. They get the median sizes."
    if old := sum(row.logged is not None and row.logged.priority is None for row in rows):
        yield (
            f"{old:,} of the log's lines lack the name asked for, the priority, the deadline and the shared prefix. "
            "They ask for their model at normal priority, and their cached tokens count as a prefix that all share."
        )


def _arrival_of(row: TraceRow, outline: Outline) -> Arrival:
    logged = row.logged or _UNLOGGED
    return Arrival(
        at_s=row.logged.time if row.logged else row.at_ms / 1000,
        name=logged.asked_for or row.model,
        prompt_tokens=row.prompt,
        shared_tokens=row.shared,
        output_tokens=row.output,
        outline=outline,
        session=row.session,
        think_s=row.think_s,
        logged=logged,
    )
