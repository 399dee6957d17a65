"""What each conversation says."""

import random
from typing import NamedTuple

from msgspec import Struct

from loadtests.workload.arrivals import arrival_times
from loadtests.workload.profile import Profile, Span, bounds
from loadtests.workload.prompts import Message
from loadtests.workload.trace import TracedRequest, trace_duration_s

# Common words are one token each in current tokenizers, so a prompt's length needs no tokenizer to set.
_WORDS = """
time year people way day man thing woman life child world school state family student group country problem hand part
place case week company system program question work night point home water room mother area money story fact month
book eye job word business issue side kind head house service friend father power hour game line end member law car
city name team minute idea body back face level office door health person art war history party result change morning
reason girl moment air teacher force food music field road river tree light paper table garden market window summer
winter island forest letter animal color sound train boat bridge stone fire rain wind snow sun moon star sea land
good new first last long great little old right big high small large next early young few public able dark cold warm
"""
WORDS = _WORDS.split()
REQUEST = ["Write", "a", "very", "long", "story", "with", "these", "words"]  # for engines that ignore `ignore_eos`
SALT_WORDS = 5


class BenchWorkload(Struct):
    profile: Profile
    prompts: list[list[Message]] = []
    trace: list[TracedRequest] = []

    def set_duration(self, duration_s: float) -> None:
        """A trace lasts no longer than it is, and its rate is that of the part which is played."""
        if self.trace:
            duration_s = min(duration_s, trace_duration_s(self.trace))
            self.profile.rate = sum(request.offset_s < duration_s for request in self.trace) / duration_s
        self.profile.duration_s = duration_s

    def arrivals(self, rate: float, duration_s: float, draw: str) -> list[float]:
        if self.trace:
            return [request.offset_s for request in self.trace if request.offset_s < duration_s]
        return arrival_times(self.profile, rate, duration_s, draw)


class ScriptedTurn(NamedTuple):
    messages: list[Message]  # to add to the conversation so far
    output_tokens: int


class Script:
    """The conversations of one stage.

    `draw` fixes their words and lengths, and is the same for every target. `salt` changes only their first words and
    their pictures, and is new in every stage, so that no engine has any of them in a cache.
    """

    def __init__(self, workload: BenchWorkload, draw: str, salt: str) -> None:
        self._profile, self._trace = workload.profile, workload.trace
        self._seed = f"{self._profile.seed}/{draw}"
        self._salt = salt if self._profile.salt else self._seed
        self._prompts = random.Random(self._seed).sample(workload.prompts, len(workload.prompts))

    def conversation(self, number: int) -> list[ScriptedTurn]:
        profile = self._profile
        rng, salt = random.Random(f"{self._seed}/{number}"), random.Random(f"{self._salt}/{number}")

        def draw(span: Span) -> int:
            return rng.randint(*bounds(span))

        if self._trace:
            request = self._trace[number]
            shared = min(request.cached_tokens, request.prompt_tokens - 1)
            text = f"{self._prefix(0, shared)} {_question(request.prompt_tokens - shared, rng, salt)}"
            return [ScriptedTurn([{"role": "user", "content": text.lstrip()}], request.output_tokens)]
        if self._prompts:
            first, *rest = self._prompts[number % len(self._prompts)]
            return [ScriptedTurn([_salted(first, salt) if profile.salt else first, *rest], draw(profile.output_tokens))]

        turns = [
            ScriptedTurn(
                [self._ask(_question(draw(profile.input_tokens), rng, salt), salt)], draw(profile.output_tokens)
            )
            for _ in range(draw(profile.turns))
        ]
        if profile.prefix_tokens:
            prefix = self._prefix(rng.randrange(profile.prefixes), profile.prefix_tokens)
            turns[0].messages.insert(0, {"role": "system", "content": prefix})
        return turns

    def _prefix(self, number: int, tokens: int) -> str:
        rng, salt = random.Random(f"{self._seed}/prefix/{number}"), random.Random(f"{self._salt}/prefix/{number}")
        return " ".join(_words(tokens, rng, salt))

    def _ask(self, text: str, salt: random.Random) -> Message:
        if not self._profile.media:
            return {"role": "user", "content": text}
        from loadtests.workload.media import media_part  # FFmpeg is slow to load, and most runs need none

        part = media_part(self._profile.media, self._profile.media_pixels, salt)
        return {"role": "user", "content": [part, {"type": "text", "text": text}]}


def _words(tokens: int, rng: random.Random, salt: random.Random) -> list[str]:
    return (salt.choices(WORDS, k=SALT_WORDS) + rng.choices(WORDS, k=tokens))[:tokens]


def _question(tokens: int, rng: random.Random, salt: random.Random) -> str:
    request = REQUEST if tokens >= SALT_WORDS + len(REQUEST) else []
    return " ".join(_words(tokens - len(request), rng, salt) + request)


def _salted(message: Message, salt: random.Random) -> Message:
    words, content = " ".join(salt.choices(WORDS, k=SALT_WORDS)) + "\n", message.get("content") or ""
    salted = words + content if isinstance(content, str) else [{"type": "text", "text": words}, *content]
    return message | {"content": salted}
