"""What each conversation says."""

import itertools
import random
import statistics
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from gateway.stored.traces.outlines import PREAMBLE, Passage, outlines, reply_tokens
from gateway.stored.traces.rows import TraceRow
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.messages import Message, text_of, user_message
from loadtests.workload.passages import PassageWriter
from loadtests.workload.profile import MAX_TOKENS, Span, bounds
from loadtests.workload.prompts import Prompt
from loadtests.workload.words import WordSource

QUERY_TOKENS = 16  # A made-up query for reranking is this long.

_SYSTEM_PROMPT = (Passage(PREAMBLE, "system", MAX_TOKENS),)


class ScriptedTurn(NamedTuple):
    messages: list[Message]
    output_tokens: int
    pause_s: float  # The user waits this long after the reply.
    is_whole: bool = False  # Otherwise its messages are added to the conversation so far, with the real replies.
    fields: Mapping[str, Any] = MappingProxyType({})  # These are the request's other fields, such as `tools`.


class Script:
    """The conversations of one stage.

    `draw` fixes their words and lengths, and is the same for every target. `salt` changes only their first words and
    their pictures, and is new in every stage, so that no engine has any of them in a cache.
    """

    def __init__(self, workload: BenchWorkload, draw: str, salt: str, rate: float | None = None) -> None:
        self._profile = workload.profile
        self._trace = workload.trace
        self._seed = f"{self._profile.seed}/{draw}"
        self._salt = salt if self._profile.salt else self._seed
        self._prompts = random.Random(self._seed).sample(workload.prompts, len(workload.prompts))
        self._sessions = random.Random(self._seed).sample(workload.sessions, len(workload.sessions))
        self._open_sessions = self._sessions_that_make(rate) if rate and self._sessions else None

    def conversation(self, number: int) -> Iterable[ScriptedTurn]:
        """The first turn is written at once. A session's later turns are written as they are asked for."""
        source = self._word_source(str(number))
        if self._profile.endpoint != "chat":
            return [self._retrieval_turn(number, source)]
        if self._trace:
            request = self._trace[number]
            messages = PassageWriter(self._word_source, "trace").messages(request.outline)
            return [ScriptedTurn(messages, request.output_tokens, pause_s=0)]
        if self._open_sessions:
            return [self._arriving_turn(number, self._open_sessions)]
        if self._sessions:
            turns = self._session_turns(number)
            return itertools.chain([next(turns)], turns)
        if self._prompts:
            return self._prompted_turns(self._prompt(number), source)
        return self._synthetic_turns(source)

    def _session(self, number: int) -> list[TraceRow]:
        return self._sessions[number % len(self._sessions)]

    def _session_turns(self, number: int, first: int = 0) -> Iterator[ScriptedTurn]:
        """The replies in a session's prompts are made up, so that every target gets the recorded sizes."""
        rows = self._session(number)
        shrink = self._profile.shrink
        writer = PassageWriter(self._word_source, f"session/{number}")
        pauses_s = [*(row.think_s / shrink for row in rows[1:]), 0]
        turns = zip(rows, outlines(rows, _SYSTEM_PROMPT, shrink), pauses_s, strict=True)
        for row, outline, pause_s in itertools.islice(turns, first, None):
            yield ScriptedTurn(writer.messages(outline), reply_tokens(row, shrink), pause_s, is_whole=True)

    def _sessions_that_make(self, rate: float) -> int:
        """So many sessions, each with the usual pause between its turns, send `rate` requests a second."""
        mean_pause_s = statistics.fmean(row.think_s for rows in self._sessions for row in rows) / self._profile.shrink
        return max(1, round(rate * mean_pause_s))

    def _arriving_turn(self, arrival: int, open_sessions: int) -> ScriptedTurn:
        """In an open loop, the open sessions take the arrivals in turn. One that ends makes way for a new one."""
        turn, number = divmod(arrival, open_sessions)
        while turn >= len(self._session(number)):
            turn -= len(self._session(number))
            number += open_sessions
        return next(self._session_turns(number, first=turn))

    def _prompt(self, number: int) -> Prompt:
        return self._prompts[number % len(self._prompts)]

    def _prompted_turns(self, prompt: Prompt, source: WordSource) -> list[ScriptedTurn]:
        profile = self._profile
        first, *rest = prompt.messages
        opening = [self._salted(first, source), *rest]
        fields = {"tools": prompt.tools} if prompt.tools else {}
        return [
            ScriptedTurn(messages, _draw(profile.output_tokens, source), profile.think_s, fields=fields)
            for messages in [opening, *([user_message(text)] for text in prompt.follow_ups)]
        ]

    def _salted(self, message: Message, source: WordSource) -> Message:
        if not self._profile.salt:
            return message
        salt = " ".join(source.salt_words()) + "\n"
        content = message.get("content") or ""
        if isinstance(content, str):
            return message | {"content": salt + content}
        return message | {"content": [{"type": "text", "text": salt}, *content]}

    def _retrieval_turn(self, number: int, source: WordSource) -> ScriptedTurn:
        """A user's own prompts give their last messages as the texts."""
        profile = self._profile
        count = _draw(profile.texts, source)
        if self._prompts:
            first = number * max(bounds(profile.texts))
            own = (self._prompt(first + place).messages[-1] for place in range(-1, count))
            query, *texts = [text_of(self._salted(message, source)) for message in own]
        else:
            query = " ".join(source.words(QUERY_TOKENS))
            texts = [" ".join(source.words(_draw(profile.input_tokens, source))) for _ in range(count)]
        fields = {"input": texts} if profile.endpoint == "embeddings" else {"query": query, "documents": texts}
        return ScriptedTurn([], 0, profile.think_s, fields=fields)

    def _synthetic_turns(self, source: WordSource) -> list[ScriptedTurn]:
        profile = self._profile
        turns = []
        for _ in range(_draw(profile.turns, source)):
            question = source.question(_draw(profile.input_tokens, source))
            message = self._user_message(question, source)
            turns.append(ScriptedTurn([message], _draw(profile.output_tokens, source), profile.think_s))
        if profile.prefix_tokens:
            prefix = self._prefix(source.seeded.randrange(profile.prefixes), profile.prefix_tokens)
            turns[0].messages.insert(0, {"role": "system", "content": prefix})
        return turns

    def _prefix(self, number: int, tokens: int) -> str:
        return " ".join(self._word_source(f"prefix/{number}").words(tokens))

    def _user_message(self, text: str, source: WordSource) -> Message:
        if not self._profile.media:
            return user_message(text)
        # FFmpeg is slow to load, and most runs do not need it.
        from loadtests.workload.media import media_part

        part = media_part(self._profile.media, self._profile.media_pixels, source.salted)
        return {"role": "user", "content": [part, {"type": "text", "text": text}]}

    def _word_source(self, name: str) -> WordSource:
        return WordSource(seeded=random.Random(f"{self._seed}/{name}"), salted=random.Random(f"{self._salt}/{name}"))


def _draw(span: Span, source: WordSource) -> int:
    return source.seeded.randint(*bounds(span))
