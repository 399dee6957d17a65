"""How large a request is in tokens, before any engine has counted: learned for each model from its replies' usage."""

from dataclasses import dataclass

from gateway.routing.fit import Fit
from gateway.routing.prefix import Blocks, prefix_blocks
from gateway.wire.request import Request

# Tokens for the chat template, a character, an image, and a video or sound clip.
_PROMPT_PRIORS = (10.0, 0.25, 500.0, 4000.0)
_TYPICAL_OUTPUT = 256.0  # until the first reply
_WEIGHT = 0.1  # of the newest reply in a mean of lengths
_LONG = 4  # few replies are more than this many times the mean


@dataclass(frozen=True, slots=True)
class Demand:
    prompt_tokens: float
    output_tokens: float  # of one choice
    most_output_tokens: float  # an open request is not overdue before it could have written this many
    chars: int
    blocks: Blocks


class Workload:
    def __init__(self) -> None:
        self._prompt = Fit(_PROMPT_PRIORS, jitter=2)
        self._natural_output: float | None = None
        # Clients that set similar limits tend to use a similar share of them, whether 100% of 50 or 1% of 32,000.
        self._used_share: dict[int, float] = {}

    def demand(self, request: Request) -> Demand:
        output = self._output_tokens(request)
        return Demand(
            prompt_tokens=max(1.0, self._prompt.predict(_prompt_amounts(request))),
            output_tokens=output,
            most_output_tokens=min(_LONG * output, request.max_tokens or _LONG * output),
            chars=len(request.text),
            blocks=prefix_blocks(request),
        )

    def learn_prompt(self, request: Request, tokens: int) -> None:
        self._prompt.observe(_prompt_amounts(request), tokens)

    def learn_output(self, request: Request, tokens: float) -> None:
        if request.endpoint == "embeddings" or request.body.get("ignore_eos"):
            return
        if limit := request.max_tokens:
            size = limit.bit_length()
            self._used_share[size] = _blend(self._used_share.get(size), min(1.0, tokens / limit))
        if not limit or tokens < limit:
            self._natural_output = _blend(self._natural_output, tokens)

    def _output_tokens(self, request: Request) -> float:
        if request.endpoint == "embeddings":
            return 1.0
        natural, limit = self._natural_output or _TYPICAL_OUTPUT, request.max_tokens
        if not limit:
            return max(1.0, natural)
        share = 1.0 if request.body.get("ignore_eos") else self._used_share.get(limit.bit_length())
        return max(1.0, min(limit, natural) if share is None else limit * share)


def _prompt_amounts(request: Request) -> tuple[float, ...]:
    text, images = request.text, request.media.count("image")
    size = len(text) if text.isascii() else len(text.encode())  # other scripts take more tokens, as they do bytes
    return 1, size, images, len(request.media) - images


def _blend(mean: float | None, value: float) -> float:
    return value if mean is None else mean + _WEIGHT * (value - mean)
