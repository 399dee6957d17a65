"""How large a request is in tokens, before any engine has counted. It is learned for each model from usage."""

from typing import NamedTuple

from msgspec import Struct

from gateway.routing.prediction.fit import Fit
from gateway.routing.prediction.prefix import PrefixBlock, prefix_blocks
from gateway.wire.request import Request


class _PromptParts(NamedTuple):
    templates: float
    text_bytes: float
    images: float
    clips: float  # These are videos and sounds.


_PRIOR_TOKENS = _PromptParts(templates=10.0, text_bytes=0.25, images=500.0, clips=4000.0)
_JITTER_TOKENS = 2
_PRIOR_OUTPUT_TOKENS = 256.0
_LENGTH_WEIGHT = 0.1  # The newest reply has this weight in a mean of lengths.
_LONG_REPLY_FACTOR = 4  # Few replies are more than this many times the mean.


class Demand(Struct, frozen=True, kw_only=True):
    """What a request is expected to ask of an engine."""

    prompt_tokens: float
    output_tokens: float  # This is for one choice.
    max_output_tokens: float  # An open request is not overdue before it could have written this many.
    prompt_chars: int
    blocks: list[PrefixBlock]

    def share_of_prompt(self, chars: int) -> float:
        return chars / max(1, self.prompt_chars)


class Workload:
    def __init__(self) -> None:
        self._prompt_tokens = Fit(_PRIOR_TOKENS, _JITTER_TOKENS)
        self._unlimited_output_tokens: float | None = None  # This is the mean of replies that ended by themselves.
        # Clients that set similar limits tend to use a similar share of them, whether 100% of 50 or 1% of 32,000.
        # The key is the limit's bit length.
        self._used_share_of_limit: dict[int, float] = {}

    def demand(self, request: Request) -> Demand:
        output_tokens = max(1.0, self._output_tokens(request))
        max_output_tokens = _LONG_REPLY_FACTOR * output_tokens
        if request.max_tokens:
            max_output_tokens = min(max_output_tokens, request.max_tokens)
        return Demand(
            prompt_tokens=max(1.0, self._prompt_tokens.predict(_prompt_parts(request))),
            output_tokens=output_tokens,
            max_output_tokens=max_output_tokens,
            prompt_chars=len(request.text),
            blocks=prefix_blocks(request.text),
        )

    def observe_prompt(self, request: Request, tokens: int) -> None:
        self._prompt_tokens.observe(_prompt_parts(request), tokens)

    def observe_output(self, request: Request, tokens: float) -> None:
        if not request.generates or request.body.get("ignore_eos"):
            return
        limit = request.max_tokens
        if limit:
            shares = self._used_share_of_limit
            shares[limit.bit_length()] = _moving_mean(shares.get(limit.bit_length()), min(1.0, tokens / limit))
        if not limit or tokens < limit:
            self._unlimited_output_tokens = _moving_mean(self._unlimited_output_tokens, tokens)

    def _output_tokens(self, request: Request) -> float:
        if not request.generates:
            return 1.0
        unlimited = self._unlimited_output_tokens or _PRIOR_OUTPUT_TOKENS
        limit = request.max_tokens
        if not limit:
            return unlimited
        if request.body.get("ignore_eos"):
            return limit
        share = self._used_share_of_limit.get(limit.bit_length())
        return min(limit, unlimited) if share is None else limit * share


def _prompt_parts(request: Request) -> _PromptParts:
    """Text is measured in bytes, because the scripts that take more bytes also take more tokens."""
    text = request.text
    text_bytes = len(text) if text.isascii() else len(text.encode())
    images = request.media.count("image")
    return _PromptParts(templates=1, text_bytes=text_bytes, images=images, clips=len(request.media) - images)


def _moving_mean(mean: float | None, value: float) -> float:
    return value if mean is None else mean + _LENGTH_WEIGHT * (value - mean)
