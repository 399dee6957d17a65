"""The rows of a CSV or TSV file, as spreadsheets save them: with any common separator, and perhaps under a title."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gateway.stored.entries.entry import BadEntry, Entry

DELIMITERS = ",;\t|"
MAX_CELL_CHARACTERS = 2**30
MAX_TITLE_ROWS = 20  # Blank rows count too.
OPENING_LINES = 200  # The header is within these, even if the cells of the titles hold line breaks.

_WORD_BREAK = "[ _-]"
_PADDING = r'(?:"|[^\S\t]){0,100}'  # This matches quotes and spaces. A tab is a separator.
# A number, a question, or the cells of a table that has another separator.
_UNLIKE_A_NAME = re.compile(r"^[\d.]+$|[?;\t|]")


class _Spreadsheet(csv.excel):
    skipinitialspace = True
    strict = True


@dataclass(frozen=True)
class TableHeader:
    names: list[str]  # They are in lower case.
    delimiter: str
    last_line: int


def bare_name(name: str) -> str:
    """It is the same for `Request tokens`, `request_tokens` and `RequestTokens`."""
    return re.sub(_WORD_BREAK, "", name.lower())


def find_header(opening: list[str], key_columns: Collection[str]) -> TableHeader | None:
    """A header is known by one of `key_columns`, which are bare names. `opening` holds the file's first lines."""
    for delimiter in _likely_delimiters(opening, key_columns):
        if header := _header_below_titles(opening, delimiter, key_columns):
            return header
    return None


def table_entries(lines: Iterator[str], header: TableHeader) -> Iterator[Entry]:
    """Each row that is not blank, as a dict by column name. `lines` start at the top of the file."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    body = itertools.islice(lines, header.last_line, None)
    rows = csv.DictReader(body, header.names, restval="", dialect=_Spreadsheet, delimiter=header.delimiter)

    def place() -> str:
        return f"line {header.last_line + rows.reader.line_num}"

    try:
        for row in rows:
            surplus = row.pop(rows.restkey, [])
            if "".join(surplus).strip():
                advice = f"put quotes around text that holds {header.delimiter!r}"
                raise BadEntry(f"more cells than the header has; {advice}", place())
            cells = {name: cell.strip() for name, cell in row.items()}
            if any(cells.values()):
                yield Entry(place(), cells)
    except csv.Error as error:
        raise BadEntry(str(error), place()) from None


def _likely_delimiters(lines: list[str], key_columns: Collection[str]) -> list[str]:
    """The sniffer is shown only a key column's name, because the punctuation in titles and prompts misleads it."""
    names = "|".join(f"{_WORD_BREAK}?".join(column) for column in key_columns)
    between_separators = re.compile(
        rf"(?:^|[{DELIMITERS}]){_PADDING}(?:{names}){_PADDING}(?:[{DELIMITERS}]|$)", re.IGNORECASE
    )
    delimiters: list[str] = []
    for line in lines:
        if column := between_separators.search(line):
            try:
                delimiters.append(csv.Sniffer().sniff(column.group(), DELIMITERS).delimiter)
            except csv.Error:  # A header of one column fits any of them.
                delimiters.extend(DELIMITERS)
    return list(dict.fromkeys(delimiters))


def _header_below_titles(lines: list[str], delimiter: str, key_columns: Collection[str]) -> TableHeader | None:
    """The first row that names a key column, unless it is data in a table whose own header names none."""
    rows = csv.reader(lines, _Spreadsheet, delimiter=delimiter)
    title_width = 0
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(rows, MAX_TITLE_ROWS + 1):
            names = [cell.strip().lower() for cell in row]
            if any(bare_name(name) in key_columns for name in names):
                if title_width and _is_data(names, title_width):
                    return None
                return TableHeader(names, delimiter, rows.line_num)
            title_width = max(title_width, _width(names))
    return None


def _is_data(cells: list[str], title_width: int) -> bool:
    """A title has one cell, or fewer than the table. A wider row above this one was the real header."""
    follows_a_header = title_width > 1 and title_width >= _width(cells)
    return follows_a_header or any(_UNLIKE_A_NAME.search(cell) for cell in cells)


def _width(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell)
