"""Made-up chat messages with the sizes and the shared prefixes of a trace's rows."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from testbed.traffic.rows import TraceRow

_WORDS = [f"{n:03x}" for n in range(4096)]
_CHARS_PER_WORD = 4  # The count includes the word's space.
_TRACE_BLOCK = 64  # Traces count shared tokens in whole blocks, which are at least this long.


class MadeUpMessage(NamedTuple):
    role: str
    text: str
    tokens: int

    def cut_to(self, tokens: int) -> "MadeUpMessage":
        if tokens >= self.tokens:
            return self
        return MadeUpMessage(self.role, self.text[: tokens * _CHARS_PER_WORD - 1], tokens)


Prompt = list[MadeUpMessage]


def made_up_message(role: str, tokens: int, rng: random.Random) -> MadeUpMessage:
    return MadeUpMessage(role, " ".join(rng.choices(_WORDS, k=tokens)), tokens)


def reply_tokens(row: TraceRow, scale: int) -> int:
    return max(1, round(row.output / scale))


def prompts_for(
    rows: Sequence[TraceRow], scale: int, rng: random.Random, preamble: Sequence[MadeUpMessage] = ()
) -> list[Prompt]:
    """A prompt for each row. Its last word tells the engine how long to write, and a router must not read that."""
    prompts: list[Prompt] = []
    for place, row in enumerate(rows):
        tokens = max(2, round(row.prompt / scale))
        shared_tokens = round(row.shared / scale)
        source = preamble
        earlier_reply_tokens = 0
        if 0 < row.back <= place:
            earlier = rows[place - row.back]
            source = prompts[place - row.back]
            earlier_reply_tokens = round(earlier.output / scale)
            if earlier.prompt - row.shared < _TRACE_BLOCK:  # All of the earlier prompt is repeated.
                shared_tokens = tokens

        prompt = _opening(source, min(shared_tokens, tokens - 1))
        new_tokens = tokens - 1 - sum(message.tokens for message in prompt)
        assistant_tokens = min(earlier_reply_tokens, new_tokens)
        if assistant_tokens:
            prompt.append(made_up_message("assistant", assistant_tokens, rng))
        prompt.append(_question(new_tokens - assistant_tokens, reply_tokens(row, scale), rng))
        prompts.append(prompt)
    return prompts


def _opening(messages: Sequence[MadeUpMessage], tokens: int) -> Prompt:
    opening = []
    for message in messages:
        if tokens <= 0:
            break
        opening.append(message.cut_to(tokens))
        tokens -= message.tokens
    return opening


def _question(tokens: int, wanted_tokens: int, rng: random.Random) -> MadeUpMessage:
    words = [*rng.choices(_WORDS, k=tokens), f"#{wanted_tokens}"]
    return MadeUpMessage("user", " ".join(words), len(words))
