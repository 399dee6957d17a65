"""Made-up chat messages with the sizes and the shared prefixes of a trace's rows."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from gateway.stored.traces.outlines import PREAMBLE, Passage, outlines, reply_tokens
from gateway.stored.traces.rows import TraceRow

_WORDS = [f"{n:03x}" for n in range(4096)]
_CHARS_PER_WORD = 4  # The count includes the word's space.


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


def prompts_for(
    rows: Sequence[TraceRow], scale: int, rng: random.Random, preamble: MadeUpMessage | None = None
) -> list[Prompt]:
    """A prompt for each row. Its last word tells the engine how long to write, and a router must not read that."""
    written = {PREAMBLE: preamble} if preamble else {}
    common = (Passage(PREAMBLE, "system", preamble.tokens),) if preamble else ()
    rows = [row._replace(prompt=max(row.prompt, 2 * scale)) for row in rows]  # A word must stand before the last.
    prompts = []
    for row, outline in zip(rows, outlines(rows, common, scale), strict=True):
        *history, question = outline
        for passage in history:
            if passage.number not in written:
                written[passage.number] = made_up_message(passage.role, passage.tokens, rng)
        written[question.number] = _question(question.tokens, reply_tokens(row, scale), rng)
        prompts.append([written[passage.number].cut_to(passage.tokens) for passage in outline])
    return prompts


def _question(tokens: int, wanted_tokens: int, rng: random.Random) -> MadeUpMessage:
    words = [*rng.choices(_WORDS, k=tokens - 1), f"#{wanted_tokens}"]
    return MadeUpMessage("user", " ".join(words), tokens)
