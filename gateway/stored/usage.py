"""Requests and tokens by day, key and model, as `GET /admin/usage` returns them."""

import csv
import io
from collections.abc import Iterable

from msgspec import Struct, structs

from gateway.stored.spreadsheet import as_text


class UsageRow(Struct):
    day: str  # This is the day of the requests' arrival in UTC, as in 2026-03-01.
    key: str | None  # This is the key's name.
    model: str | None
    requests: int
    prompt_tokens: int
    output_tokens: int


class UsageReport(Struct, omit_defaults=True):
    usage: list[UsageRow]
    problem: str | None = None  # If there is one, the rows lack what had been saved.


def usage_csv(rows: Iterable[UsageRow]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(UsageRow.__struct_fields__)
    for row in rows:
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in structs.astuple(row))
    return text.getvalue()
