"""A trace that has already been reduced to rows: a CSV file whose columns are named after `TraceRow`'s fields."""

import csv
from pathlib import Path
from typing import Annotated

import msgspec

from benchmarks.traces.files import BadTrace, open_trace
from testbed.traffic.rows import TraceRow

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _ExcerptRow(msgspec.Struct, forbid_unknown_fields=True):
    prompt: _Count
    output: _Count
    back: _Count = 0
    shared: _Count = 0
    at_ms: _Count = 0
    session: _Count = 0
    think_s: Annotated[float, msgspec.Meta(ge=0)] = 0


def excerpt_rows(path: Path, required_columns: list[str]) -> list[TraceRow]:
    rows: list[TraceRow] = []
    with open_trace(path) as text:
        table = csv.DictReader(text)
        for column in required_columns:
            if column not in (table.fieldnames or ()):
                raise BadTrace(f"{path}: its first line names no column `{column}`.")
        for cells in table:
            try:
                row = msgspec.convert(cells, _ExcerptRow, strict=False)
            except msgspec.ValidationError as error:
                raise BadTrace(f"{path}, line {table.line_num}: {error}.") from None
            if row.back > len(rows):
                raise BadTrace(f"{path}, line {table.line_num}: `back` points before the first row.")
            rows.append(TraceRow(**msgspec.structs.asdict(row)))
    return rows
