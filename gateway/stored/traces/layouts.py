"""A reader for each layout of trace. Each yields rows until it is asked for no more, and raises `BadEntry`."""

import functools
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from gateway.stored.entries.entry import BadEntry, Entry
from gateway.stored.entries.tables import bare_name
from gateway.stored.request_log import LoggedArrival, Tokens
from gateway.stored.traces.prefixes import PrefixTree
from gateway.stored.traces.rows import TraceRow
from gateway.wire.endpoints import ENDPOINTS

Reader = Callable[[Iterable[Entry]], Iterator[TraceRow]]

_MOONCAKE_BLOCK = 512
_WITHOUT_OUTPUT = {name for name, endpoint in ENDPOINTS.items() if not endpoint.generates}
_WANTED_BY_ERROR = {
    "Expected `int`, got": "a whole number written as 1234",
    "Expected `float`, got": "a number written as 1234.5",
    "Invalid RFC3339": "a time written as 2024-05-12 09:30:00.25",
}

_Count = Annotated[int, Meta(ge=0, le=10**14)]
_Time = Annotated[float, Meta(ge=0, le=1e14)]
_Request = TypeVar("_Request", bound=Struct)


def logged_rows(arrivals: Iterable[LoggedArrival]) -> Iterator[TraceRow]:
    """The valid generation requests that were live, or every source's if none was."""
    live = _LogReader()
    others = _LogReader()
    other_rows = []
    for arrival in arrivals:
        if arrival.endpoint in _WITHOUT_OUTPUT or arrival.outcome == "client_error":
            continue
        if arrival.source == "live":
            yield live.row_of(arrival)
        elif not live.rows:
            other_rows.append(others.row_of(arrival))
    if not live.rows:
        yield from other_rows


class _LogReader:
    def __init__(self) -> None:
        self.rows = 0
        self._first_time = 0.0
        self._place_by_id: dict[str, int] = {}

    def row_of(self, arrival: LoggedArrival) -> TraceRow:
        """If the log does not hold the request whose prefix it shared, its cached tokens count as the preamble."""
        if not self.rows:
            self._first_time = arrival.time
        back = 0
        shared = arrival.cached_tokens or 0
        if arrival.prefix_of in self._place_by_id:
            back = self.rows - self._place_by_id[arrival.prefix_of]
            shared = max(shared, arrival.prefix_tokens or 0)
        if arrival.id:
            self._place_by_id[arrival.id] = self.rows
        self.rows += 1
        return TraceRow(
            prompt=arrival.prompt_tokens or 0,
            output=arrival.output_tokens or 0,
            back=back,
            shared=shared,
            at_ms=(arrival.time - self._first_time) * 1000,
            model=arrival.model,
            logged=arrival,
        )


class _MooncakeRequest(Struct):
    at_ms: _Time = field(name="timestamp")
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[int | str] = []

    @property
    def block_tokens(self) -> int:
        """Other tools write this layout with smaller blocks, which shows in the number of hashes."""
        if len(self.hash_ids) > math.ceil(self.input_length / _MOONCAKE_BLOCK):
            return math.ceil(self.input_length / len(self.hash_ids))
        return _MOONCAKE_BLOCK


def mooncake_rows(entries: Iterable[Entry]) -> Iterator[TraceRow]:
    tree = PrefixTree()
    for entry in entries:
        request = _parse(entry, _MooncakeRequest)
        prefix = tree.add(request.hash_ids)
        shared = min(prefix.blocks * request.block_tokens, request.input_length)
        yield TraceRow(request.input_length, request.output_length, prefix.back, shared, request.at_ms)


class _AzureRequest(Struct):
    at: datetime = field(name="TIMESTAMP")
    prompt: Tokens = field(name="ContextTokens")
    output: Tokens = field(name="GeneratedTokens")


def azure_rows(entries: Iterable[Entry]) -> Iterator[TraceRow]:
    """These record no prefixes. The traces of 2023 give no time zone, and those of 2024 do."""
    first_at = None
    for entry in entries:
        request = _parse(entry, _AzureRequest)
        at = request.at.replace(tzinfo=request.at.tzinfo or UTC)
        first_at = first_at or at
        yield TraceRow(request.prompt, request.output, at_ms=round((at - first_at).total_seconds() * 1000))


class _BurstGptRequest(Struct):
    at_s: _Time = field(name="Timestamp")
    prompt: Tokens = field(name="Request tokens")
    output: Tokens = field(name="Response tokens")
    model: str | None = None
    session: str | None = field(name="Session ID", default=None)


def burstgpt_rows(entries: Iterable[Entry]) -> Iterator[TraceRow]:
    """These record no prefixes either. A session's prompt that has grown is taken to begin with the one before it."""
    latest_by_session: dict[tuple[str, str | None], tuple[int, int]] = {}
    for place, entry in enumerate(entries):
        request = _parse(entry, _BurstGptRequest)
        row = TraceRow(request.prompt, request.output, at_ms=request.at_s * 1000, model=request.model)
        if request.session and request.prompt:
            session = (request.session, request.model)
            if session in latest_by_session:
                earlier_place, earlier_prompt = latest_by_session[session]
                if earlier_prompt < request.prompt:
                    row = row._replace(back=place - earlier_place, shared=earlier_prompt)
            latest_by_session[session] = (place, request.prompt)
        yield row


class _PlainRow(Struct, kw_only=True):
    """Its columns are named after the fields of `TraceRow`."""

    prompt: Tokens
    output: Tokens
    back: _Count = 0
    shared: Tokens = 0


class _Arrival(_PlainRow, kw_only=True):
    at_ms: _Count
    model: str | None = None


class _Turn(_PlainRow, kw_only=True):
    session: _Count
    think_s: _Time = 0


def arrival_rows(entries: Iterable[Entry]) -> Iterator[TraceRow]:
    return _plain_rows(entries, _Arrival)


def session_rows(entries: Iterable[Entry]) -> Iterator[TraceRow]:
    return _plain_rows(entries, _Turn)


def _plain_rows(entries: Iterable[Entry], columns: type[_PlainRow]) -> Iterator[TraceRow]:
    for place, entry in enumerate(entries):
        row = _parse(entry, columns)
        if row.back > place:
            raise BadEntry("`back` points before the first row", entry.place)
        yield TraceRow(**msgspec.structs.asdict(row))


def _parse(entry: Entry, layout: type[_Request]) -> _Request:
    """A blank cell counts as missing."""
    if not isinstance(entry.value, dict):
        raise BadEntry("expected an object for each request", entry.place)
    fields = {_field_name(layout, name): value for name, value in entry.value.items() if value not in ("", None)}
    try:
        return msgspec.convert(fields, layout, strict=False)
    except msgspec.ValidationError as error:
        raise BadEntry(_problem(str(error), fields), entry.place) from None


@functools.lru_cache(maxsize=256)
def _field_name(layout: type[Struct], name: str) -> str:
    """The layout's own spelling of a column's name."""
    return next((own for own in layout.__struct_encode_fields__ if bare_name(own) == bare_name(name)), name)


def _problem(error: str, fields: dict[str, Any]) -> str:
    cause, _, name = error.removesuffix("`").partition(" - at `$.")
    if name not in fields:
        return error
    for start, wanted in _WANTED_BY_ERROR.items():
        if cause.startswith(start):
            cause = f"expected {wanted}"
    return f"`{name}` is {reprlib.repr(fields[name])}: {cause}"
