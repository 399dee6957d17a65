"""Lays out the prompts of a trace's rows as passages, so that whoever writes their text repeats what they shared."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gateway.stored.traces.rows import TraceRow

PREAMBLE = 0  # This is the number of the passage that all rows have in common.

_SMALLEST_BLOCK = 64  # Traces count shared tokens in whole blocks, which are at least this long.


class Passage(Struct, frozen=True, array_like=True, gc=False):
    """Passages with the same number have the same text, as far as the shorter one goes."""

    number: int
    role: Literal["system", "user", "assistant"]
    tokens: int
    is_cut: bool = False  # This is only the opening of the passage.


Outline = tuple[Passage, ...]


class _Outlined(NamedTuple):
    row: TraceRow
    outline: Outline


def outlines(rows: Iterable[TraceRow], preamble: Outline = (), shrink: float = 1) -> Iterator[Outline]:
    """Each row's prompt: what it repeats, the reply to the row that it follows, and new words from the user.

    Every size is divided by `shrink`.
    """
    outlined: list[_Outlined] = []
    for place, row in enumerate(rows):
        tokens = max(1, round(row.prompt / shrink))
        shared_tokens = round(row.shared / shrink)
        source = preamble
        replied_tokens = 0
        if 0 < row.back <= place:
            earlier, source = outlined[place - row.back]
            replied_tokens = round(earlier.output / shrink)
            if earlier.prompt - row.shared < _SMALLEST_BLOCK:  # All of the earlier prompt is repeated.
                shared_tokens = tokens
            elif row.logged:  # A log also links requests that have only their opening in common.
                replied_tokens = 0

        passages = _opening(source, min(shared_tokens, tokens - 1))
        new_tokens = tokens - sum(passage.tokens for passage in passages)
        replied_tokens = min(replied_tokens, new_tokens - 1)
        if replied_tokens:
            passages.append(Passage(2 * place + 1, "assistant", replied_tokens))
        passages.append(Passage(2 * place + 2, "user", new_tokens - replied_tokens))
        outlined.append(_Outlined(row, tuple(passages)))
        yield outlined[-1].outline


def reply_tokens(row: TraceRow, shrink: float) -> int:
    return max(1, round(row.output / shrink))


def _opening(outline: Outline, tokens: int) -> list[Passage]:
    opening = []
    for passage in outline:
        if tokens <= 0:
            break
        opening.append(passage if passage.tokens <= tokens else replace(passage, tokens=tokens, is_cut=True))
        tokens -= passage.tokens
    return opening
