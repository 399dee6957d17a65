"""The public traces as their publishers give them. Each reader yields rows until it is asked for no more."""

import csv
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from benchmarks.traces.files import open_trace
from benchmarks.traces.prefixes import PrefixTree
from testbed.traffic.rows import LONGEST_PROMPT, TraceRow

_MOONCAKE_BLOCK = 512
_LARGEST_SESSION_BYTES = 2_000_000
_LONGEST_FIRST_PROMPT = 60_000  # A session that starts above this was recorded from its middle.


class _AgentRequest(msgspec.Struct, rename={"prompt": "in", "output": "out"}):
    type: str
    prompt: int = 0
    output: int = 0
    hash_ids: list[int] = []
    think_time: float | None = None


class _AgentSession(msgspec.Struct):
    block_size: int
    tool_tokens: int
    system_tokens: int
    requests: list[_AgentRequest]

    @property
    def is_one_whole_conversation(self) -> bool:
        if not self.requests or any(request.type == "subagent" for request in self.requests):
            return False
        return self.requests[0].prompt <= _LONGEST_FIRST_PROMPT


def agent_sessions(paths: Iterable[Path]) -> Iterator[list[TraceRow]]:
    """From files named like `trace_0002.json`. Those that are very long or have sub-agents are left out."""
    for path in paths:
        if path.stat().st_size > _LARGEST_SESSION_BYTES:
            continue
        with open_trace(path) as text:
            session = msgspec.json.decode(text.read(), type=_AgentSession)
        if session.is_one_whole_conversation:
            yield list(_turns(session, number=int(path.stem.removeprefix("trace_"))))


def _turns(session: _AgentSession, number: int) -> Iterator[TraceRow]:
    """Hashes do not compare between sessions, so all are taken to share their tool definitions and system prompt."""
    tree = PrefixTree()
    for request in session.requests:
        if request.prompt > LONGEST_PROMPT:
            return
        prefix = tree.add(request.hash_ids)
        shared = prefix.blocks * session.block_size if prefix.back else session.tool_tokens + session.system_tokens
        yield TraceRow(
            request.prompt,
            request.output,
            prefix.back,
            min(shared, request.prompt),
            session=number,
            think_s=round(request.think_time or 0),
        )


class _MooncakeRequest(msgspec.Struct):
    timestamp: int  # The trace gives this in milliseconds.
    input_length: int
    output_length: int
    hash_ids: list[int]


def mooncake_rows(path: Path) -> Iterator[TraceRow]:
    tree = PrefixTree()
    with open_trace(path) as text:
        for line in filter(str.strip, text):
            request = msgspec.json.decode(line, type=_MooncakeRequest)
            prefix = tree.add(request.hash_ids)
            shared = min(prefix.blocks * _MOONCAKE_BLOCK, request.input_length)
            yield TraceRow(request.input_length, request.output_length, prefix.back, shared, request.timestamp)


class _AzureRequest(msgspec.Struct, rename={"at": "TIMESTAMP", "prompt": "ContextTokens", "output": "GeneratedTokens"}):
    at: datetime
    prompt: int
    output: int


def azure_rows(path: Path) -> Iterator[TraceRow]:
    """These record no prefixes."""
    first_at = None
    with open_trace(path) as text:
        for cells in csv.DictReader(text):
            request = msgspec.convert(cells, _AzureRequest, strict=False)
            first_at = first_at or request.at
            at_ms = round((request.at - first_at).total_seconds() * 1000)
            yield TraceRow(request.prompt, request.output, at_ms=at_ms)
