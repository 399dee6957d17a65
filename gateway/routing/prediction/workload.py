"""How large a request is in tokens, before any engine has counted. It is learned for each model from usage."""

from math import ceil, inf
from typing import NamedTuple

from msgspec import Struct

from gateway.routing.prediction.conversations import Conversation, Conversations
from gateway.routing.prediction.fit import Fit
from gateway.routing.prediction.mean import MovingMean
from gateway.routing.prediction.prefix import Prefixes, prefixes_of
from gateway.wire.request import LENGTH_HINTS, Request


class _PromptParts(NamedTuple):
    templates: float
    text_bytes: float
    images: float
    clips: float  # These are videos and sounds.


_PRIOR_TOKENS = _PromptParts(templates=10.0, text_bytes=0.25, images=500.0, clips=4000.0)
# Templates and media differ far more between models than text does, and the size of one does not tell the others'.
_VAGUENESS = _PromptParts(templates=5.0, text_bytes=1.0, images=5.0, clips=5.0)
_JITTER_TOKENS = 2
_SAMPLED_CHARS = 4096
_PRIOR_OUTPUT_TOKENS = 256.0
_LENGTH_WINDOW = 20  # A mean of lengths follows about this many replies.
_LONG_REPLY_FACTOR = 4  # Few replies are more than this many times the mean.
_MAX_EXPECTED_TOKENS = 16_384  # A reply that is made to run on would otherwise dwarf all that share its backend.


class Demand(Struct, frozen=True, kw_only=True):
    """What a request is expected to ask of an engine."""

    prompt_tokens: float
    output_tokens: float  # This is for one choice.
    max_output_tokens: float  # An open request is not overdue before it could have written this many.
    prompt_chars: int
    prefixes: Prefixes
    output_limit: float = inf  # It cannot write more than this many tokens for one choice.
    conversation: Conversation | None = None

    @property
    def context_tokens(self) -> float:
        """Its mean context while it decodes."""
        return self.prompt_tokens + self.output_tokens / 2

    def share_of_prompt(self, chars: float) -> float:
        return chars / max(1, self.prompt_chars)

    def uncached_tokens(self, cached_chars: float) -> float:
        return self.prompt_tokens * (1 - self.share_of_prompt(cached_chars))

    def shared_tokens(self, cached_chars: float) -> float:
        """How much of a cached prefix may be other conversations' too. What follows the opening is its own."""
        cached_tokens = self.prompt_tokens * self.share_of_prompt(cached_chars)
        return min(cached_tokens, self.conversation.opening_tokens) if self.conversation else cached_tokens


class Workload:
    def __init__(self) -> None:
        self.conversations = Conversations()
        self._has_generated = False
        self._prompt_tokens = Fit(_PRIOR_TOKENS, _JITTER_TOKENS, _VAGUENESS, shared_variance=0)
        self._unlimited_output_tokens = MovingMean(_PRIOR_OUTPUT_TOKENS, _LENGTH_WINDOW)  # They ended by themselves.
        # Clients that set similar limits tend to use a similar share of them, whether 100% of 50 or 1% of 32,000.
        # The key is the limit's bit length.
        self._used_share_of_limit: dict[int, MovingMean] = {}

    def demand(self, request: Request) -> Demand:
        output_limit = (request.max_tokens or inf) if request.generates else 1
        likely_tokens = max(1.0, self._output_tokens(request))
        prompt_tokens = max(1.0, self._prompt_tokens.predict(_prompt_parts(request)))
        prefixes = prefixes_of(request.text, request.turn_ends[-1] if request.turn_ends else 0)
        return Demand(
            prompt_tokens=prompt_tokens,
            output_tokens=min(likely_tokens, _MAX_EXPECTED_TOKENS),
            max_output_tokens=min(_LONG_REPLY_FACTOR * likely_tokens, output_limit),
            output_limit=output_limit,
            prompt_chars=len(request.text),
            prefixes=prefixes,
            conversation=self.conversations.of(request, prefixes, prompt_tokens),
        )

    def is_typical(self, request: Request) -> bool:
        """Whether to learn from it. A model that generates is not judged by embeddings, which run another way."""
        return request.generates or (request.runs_model and not self._has_generated)

    def observe_prompt(self, request: Request, tokens: int) -> None:
        if not (request.batched and request.generates):  # Such a prompt may be token ids, which are unlike text.
            self._prompt_tokens.observe(_prompt_parts(request), tokens)

    def observe_output(self, request: Request, tokens: float) -> None:
        self._has_generated |= request.generates
        if not request.generates or any(map(request.body.get, LENGTH_HINTS)):
            return
        limit = request.max_tokens
        if limit:
            share = self._used_share_of_limit.setdefault(limit.bit_length(), MovingMean(1.0, _LENGTH_WINDOW))
            share.add_capped(min(1.0, tokens / limit))
        if not limit or tokens < limit:
            self._unlimited_output_tokens.add_capped(tokens)

    def _output_tokens(self, request: Request) -> float:
        if not request.generates:
            return 1.0
        unlimited = self._unlimited_output_tokens.value
        limit = request.max_tokens
        if not limit:
            return unlimited
        if request.body.get("ignore_eos"):
            return limit
        share = self._used_share_of_limit.get(limit.bit_length())
        return min(limit, unlimited) if share is None else limit * share.value


def _prompt_parts(request: Request) -> _PromptParts:
    images = request.media.count("image")
    clips = len(request.media) - images
    return _PromptParts(templates=1, text_bytes=_size_in_bytes(request.text), images=images, clips=clips)


def _size_in_bytes(text: str) -> float:
    """Scripts that take more bytes also take more tokens. A long text is sampled, because encoding it copies it."""
    if text.isascii():
        return len(text)
    sample = text[:: ceil(len(text) / _SAMPLED_CHARS)]
    return len(text) * len(sample.encode()) / len(sample)
