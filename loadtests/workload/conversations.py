"""What each conversation says."""

import random
from typing import NamedTuple

from msgspec import Struct

from loadtests.workload.arrivals import arrival_times
from loadtests.workload.profile import Profile, Span, bounds
from loadtests.workload.prompts import Message
from loadtests.workload.trace import TracedRequest, trace_duration_s
from loadtests.workload.words import WordSource


class BenchWorkload(Struct):
    """A profile, with the user's own prompts or trace if there is one."""

    profile: Profile
    prompts: list[list[Message]] = []
    trace: list[TracedRequest] = []

    @property
    def is_synthetic(self) -> bool:
        """Whether the profile sets the sizes of the prompts."""
        return not self.prompts and not self.trace

    def set_duration(self, duration_s: float) -> None:
        """A trace lasts no longer than it is, and its rate is that of the part which is played."""
        if self.trace:
            duration_s = min(duration_s, trace_duration_s(self.trace))
            self.profile.rate = len(self._traced_arrivals(duration_s)) / duration_s
        self.profile.duration_s = duration_s

    def arrivals(self, rate: float, duration_s: float, draw: str) -> list[float]:
        if self.trace:
            return self._traced_arrivals(duration_s)
        return arrival_times(self.profile, rate, duration_s, draw)

    def _traced_arrivals(self, duration_s: float) -> list[float]:
        return [request.offset_s for request in self.trace if request.offset_s < duration_s]


class ScriptedTurn(NamedTuple):
    messages: list[Message]  # These are added to the conversation so far.
    output_tokens: int


class Script:
    """The conversations of one stage.

    `draw` fixes their words and lengths, and is the same for every target. `salt` changes only their first words and
    their pictures, and is new in every stage, so that no engine has any of them in a cache.
    """

    def __init__(self, workload: BenchWorkload, draw: str, salt: str) -> None:
        self._profile = workload.profile
        self._trace = workload.trace
        self._seed = f"{self._profile.seed}/{draw}"
        self._salt = salt if self._profile.salt else self._seed
        self._shuffled_prompts = random.Random(self._seed).sample(workload.prompts, len(workload.prompts))

    def conversation(self, number: int) -> list[ScriptedTurn]:
        source = self._word_source(str(number))
        if self._trace:
            return [self._traced_turn(self._trace[number], source)]
        if self._shuffled_prompts:
            prompt = self._shuffled_prompts[number % len(self._shuffled_prompts)]
            return [self._prompted_turn(prompt, source)]
        return self._synthetic_turns(source)

    def _traced_turn(self, request: TracedRequest, source: WordSource) -> ScriptedTurn:
        """The tokens that were cached become a prefix that all requests share."""
        shared_tokens = min(request.cached_tokens, request.prompt_tokens - 1)
        prefix = self._prefix(0, shared_tokens)
        question = source.question(request.prompt_tokens - shared_tokens)
        message = {"role": "user", "content": f"{prefix} {question}".lstrip()}
        return ScriptedTurn([message], request.output_tokens)

    def _prompted_turn(self, prompt: list[Message], source: WordSource) -> ScriptedTurn:
        first, *rest = prompt
        if self._profile.salt:
            first = _salted(first, source)
        return ScriptedTurn([first, *rest], _draw(self._profile.output_tokens, source))

    def _synthetic_turns(self, source: WordSource) -> list[ScriptedTurn]:
        profile = self._profile
        turns = []
        for _ in range(_draw(profile.turns, source)):
            question = source.question(_draw(profile.input_tokens, source))
            message = self._user_message(question, source)
            turns.append(ScriptedTurn([message], _draw(profile.output_tokens, source)))
        if profile.prefix_tokens:
            prefix = self._prefix(source.seeded.randrange(profile.prefixes), profile.prefix_tokens)
            turns[0].messages.insert(0, {"role": "system", "content": prefix})
        return turns

    def _prefix(self, number: int, tokens: int) -> str:
        return " ".join(self._word_source(f"prefix/{number}").words(tokens))

    def _user_message(self, text: str, source: WordSource) -> Message:
        if not self._profile.media:
            return {"role": "user", "content": text}
        # FFmpeg is slow to load, and most runs do not need it.
        from loadtests.workload.media import media_part

        part = media_part(self._profile.media, self._profile.media_pixels, source.salted)
        return {"role": "user", "content": [part, {"type": "text", "text": text}]}

    def _word_source(self, name: str) -> WordSource:
        return WordSource(seeded=random.Random(f"{self._seed}/{name}"), salted=random.Random(f"{self._salt}/{name}"))


def _draw(span: Span, source: WordSource) -> int:
    return source.seeded.randint(*bounds(span))


def _salted(message: Message, source: WordSource) -> Message:
    salt = " ".join(source.salt_words()) + "\n"
    content = message.get("content") or ""
    if isinstance(content, str):
        return message | {"content": salt + content}
    return message | {"content": [{"type": "text", "text": salt}, *content]}
