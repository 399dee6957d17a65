"""The rows of a CSV or TSV file, as spreadsheets save them: with any common separator, and perhaps under a title."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from loadtests.workload.entry import MAX_BYTES, PROMPT_KEYS, BadEntry, Entry

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20  # Blank rows count too.
OPENING_LINES = 200  # The header is within these, even if the cells of the titles hold line breaks.

_PADDING = r'(?:"|[^\S\t]){0,100}'  # This matches quotes and spaces. A tab is a separator.
# The name of a prompt column, with the separators on either side of it.
_PROMPT_COLUMN = re.compile(
    rf"(?:^|[{DELIMITERS}]){_PADDING}(?:{'|'.join(PROMPT_KEYS)}){_PADDING}(?:[{DELIMITERS}]|$)", re.IGNORECASE
)
# A number, a question, or the cells of a table that has another separator.
_UNLIKE_A_NAME = re.compile(r"^[\d.]+$|[?;\t|]")


class _Spreadsheet(csv.excel):
    skipinitialspace = True
    strict = True


@dataclass(frozen=True)
class _TableHeader:
    names: list[str]
    delimiter: str
    last_line: int


def table_entries(lines: Iterator[str]) -> Iterator[Entry]:
    """Each row that is not blank, as a dict by lower-case column name."""
    csv.field_size_limit(MAX_BYTES)
    opening = list(itertools.islice(lines, OPENING_LINES))
    header = _find_header(opening)
    body = itertools.chain(opening[header.last_line :], lines)
    rows = csv.DictReader(body, header.names, restval="", dialect=_Spreadsheet, delimiter=header.delimiter)

    def line_number() -> int:
        return header.last_line + rows.reader.line_num

    try:
        for row in rows:
            surplus = row.pop(rows.restkey, [])
            if "".join(surplus).strip():
                advice = f"put quotes around text that holds {header.delimiter!r}"
                raise BadEntry(f"more cells than the header has; {advice}", line_number())
            cells = {name: cell.strip() for name, cell in row.items()}
            if any(cells.values()):
                yield Entry(f"line {line_number()}", cells)
    except csv.Error as error:
        raise BadEntry(str(error), line_number()) from None


def _find_header(lines: list[str]) -> _TableHeader:
    for delimiter in _likely_delimiters(lines):
        if header := _header_below_titles(lines, delimiter):
            return header
    raise BadEntry(f"no header names a prompt column; call it one of {', '.join(PROMPT_KEYS)}")


def _likely_delimiters(lines: list[str]) -> list[str]:
    """The sniffer is shown only the prompt column's name, because the punctuation in titles and prompts misleads it."""
    delimiters: list[str] = []
    for line in lines:
        if column := _PROMPT_COLUMN.search(line):
            try:
                delimiters.append(csv.Sniffer().sniff(column.group(), DELIMITERS).delimiter)
            except csv.Error:  # A header of one column fits any of them.
                delimiters.extend(DELIMITERS)
    return list(dict.fromkeys(delimiters))


def _header_below_titles(lines: list[str], delimiter: str) -> _TableHeader | None:
    """The first row that names a prompt column, unless it is data in a table whose own header names none."""
    rows = csv.reader(lines, _Spreadsheet, delimiter=delimiter)
    title_width = 0
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(rows, MAX_TITLE_ROWS + 1):
            names = [cell.strip().lower() for cell in row]
            if any(name in PROMPT_KEYS for name in names):
                if title_width and _is_data(names, title_width):
                    return None
                return _TableHeader(names, delimiter, rows.line_num)
            title_width = max(title_width, _width(names))
    return None


def _is_data(cells: list[str], title_width: int) -> bool:
    """A title has one cell, or fewer than the table. A wider row above this one was the real header."""
    follows_a_header = title_width > 1 and title_width >= _width(cells)
    return follows_a_header or any(_UNLIKE_A_NAME.search(cell) for cell in cells)


def _width(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell)
