"""Coding-agent sessions as callanjfox/kv-cache-tester gives them, a file for each."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from gateway.stored.text import UnreadableFile, read_text
from gateway.stored.traces.prefixes import PrefixTree
from gateway.stored.traces.rows import TraceRow
from loadtests.workload.agents import LONGEST_PROMPT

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
        try:
            session = msgspec.json.decode(read_text(path, max_bytes=_LARGEST_SESSION_BYTES), type=_AgentSession)
        except msgspec.DecodeError as error:
            raise UnreadableFile(f"{path}: {error}.") from None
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
