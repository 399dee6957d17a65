"""Reads users' own prompts, and the shape of their traffic from a gateway's request log."""

import contextlib
import csv
import io
import itertools
import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from loadtests.errors import UsageError

Message = dict[str, Any]

MAX_BYTES = 2**30
MAX_PROMPTS = 10_000  # the first so many are used
MAX_DEPTH = 64  # of the JSON in a message
MAX_TITLE_ROWS = 20  # above a CSV header, blank ones included
PROMPT_KEYS = ("prompt", "question", "instruction", "input", "text")
ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",  # this and the rest are ShareGPT's
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant"),
}


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path}: over the limit of 1 GiB; use a part of it.")
        data = path.read_bytes()
        return io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not {error.encoding} text; save the file as UTF-8.") from None


def read_entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON file, row of a CSV file or line of any other, and where it stands."""
    text, suffix = read_text(path), path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".txt" and text.lstrip().startswith(("{", "[{"))):
        # Scraped sets hold halves of emoji, which UTF-8 cannot carry.
        return (
            (place, json.loads(json.dumps(entry, ensure_ascii=False).encode(errors="replace")))
            for place, entry in _json_entries(path, text)
        )
    if suffix in (".csv", ".tsv"):
        return _csv_entries(path, text)
    return ((f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1))


def read_prompts(path: Path) -> list[list[Message]]:
    """Each prompt as OpenAI messages that end where the model is to answer."""
    prompts = []
    for place, entry in read_entries(path):
        try:
            messages = to_messages(entry)
        except ValueError as error:
            raise UsageError(f"{path}, {place}: {error}.") from None
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()
        if any(message.get("content") for message in messages):
            prompts.append(messages)
        if len(prompts) == MAX_PROMPTS:
            break
    if not prompts:
        raise UsageError(f"{path}: no prompts found.")
    return prompts


def _json_entries(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """JSON values one after another, as in JSONL, or one list of them."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while True:
        start = position
        while start < len(text) and text[start].isspace():
            start += 1
        if start == len(text):
            return
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise UsageError(f"{path}, line {line}: the JSON is nested too deeply, or a number is too long.") from None
        if isinstance(value, list) and not all(isinstance(item, dict) and "role" in item for item in value):
            yield from ((f"entry {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start, position)


def _csv_entries(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(MAX_BYTES)
    found = [(*place, delimiter) for delimiter in ",;\t|" if (place := _header(_rows(text, delimiter)))]
    if not found:
        raise UsageError(f"{path}: no header names a prompt column; call it one of {', '.join(PROMPT_KEYS)}.")
    above, header, delimiter = min(found, key=lambda place: place[0])  # further down, a match is in the data
    rows = _rows(text, delimiter)
    try:
        for row in itertools.islice(rows, above + 1, None):
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error(f"more cells than the header has; put quotes around text that holds {delimiter!r}")
            if any(cells):
                yield f"line {rows.line_num}", dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UsageError(f"{path}, line {rows.line_num}: {error}.") from None


def _rows(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)


def _header(rows: Iterator[list[str]]) -> tuple[int, list[str]] | None:
    """How many rows stand above the header, and its names.

    Only titles may, which are narrower than the table. Below them, a row that holds a number or a question is data.
    """
    title_width = 0
    with contextlib.suppress(csv.Error):
        for above, row in enumerate(itertools.islice(rows, MAX_TITLE_ROWS + 1)):
            names = [cell.strip().lower() for cell in row]
            width = sum(map(bool, names))
            if set(names) & set(PROMPT_KEYS):
                is_data = title_width >= max(width, 2) or any(re.search(r"^[\d.]+$|[?;\t|]", name) for name in names)
                return None if title_width and is_data else (above, names)
            title_width = max(title_width, width)
    return None


def to_messages(entry: Any) -> list[Message]:
    if isinstance(entry, dict):
        entry = {key.strip().lower(): value for key, value in entry.items()}
    match entry:
        case str():
            return [{"role": "user", "content": entry}]
        case list():
            return [_message(turn) for turn in entry]
        case {"messages": list(turns)} | {"conversations": list(turns)} | {"body": {"messages": list(turns)}}:
            return to_messages(turns)
        case {"instruction": str(instruction), "input": str(text), **rest}:  # Alpaca's two halves
            return to_messages(rest | {"instruction": f"{instruction}\n\n{text}".strip()})
        case dict() if texts := [entry[key] for key in PROMPT_KEYS if isinstance(entry.get(key), str)]:
            system = [{"role": "system", "content": str(entry["system"])}] if texts[0] and entry.get("system") else []
            return system + to_messages(texts[0])
    raise ValueError(f"expected `messages`, ShareGPT's `conversations`, or text under one of {', '.join(PROMPT_KEYS)}")


def _message(turn: Any) -> Message:
    match turn:
        case {"from": str(speaker), "value": str(content)}:
            return _message({"role": speaker, "content": content})
        case {"role": str(role)} if isinstance(turn.get("content"), str | list | None):
            if role.strip().lower() not in ROLES:
                raise ValueError(f"the role {role!r} is none of {', '.join(ROLES)}")
            if _is_deeper(turn, MAX_DEPTH):
                raise ValueError("the JSON is nested too deeply")
            return {**turn, "role": ROLES[role.strip().lower()]}
    raise ValueError("each message needs `role` and `content`, or ShareGPT's `from` and `value`")


def _is_deeper(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels < 0 or any(_is_deeper(item, levels - 1) for item in inner)


class Traced(Struct, array_like=True):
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


def read_trace(path: Path) -> list[Traced]:
    """The generation requests of a request log, in order of arrival."""
    logged = [line for line in _log_lines(path) if line.endpoint != "embeddings" and line.outcome != "client_error"]
    logged = sorted([line for line in logged if line.source == "live"] or logged, key=lambda line: line.time)
    counted = [(line.prompt_tokens, line.output_tokens) for line in logged if line.prompt_tokens and line.output_tokens]
    if not counted:
        raise UsageError(f"{path}: no requests with token counts; a trace is the standard output of `paceline serve`.")
    # A request that was refused or failed has no counts, yet it was demand.
    usual_prompt, usual_output = map(statistics.median_low, zip(*counted, strict=True))
    return [
        Traced(
            round(line.time - logged[0].time, 6),
            line.prompt_tokens or usual_prompt,
            line.cached_tokens or 0,
            line.output_tokens or usual_output,
        )
        for line in logged
    ]


def trace_duration_s(trace: list[Traced]) -> float:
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
