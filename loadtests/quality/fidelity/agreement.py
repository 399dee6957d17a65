"""Leads a build along the reference's reply, and notes at each token whether it would have written the same.

Tokens are judged by the text that the build writes, which every engine gives. So the verdicts mean the same with and
without log-probabilities, which only add the divergences.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from loadtests.quality.fidelity.engine import Engine, can_continue_after
from loadtests.quality.fidelity.replies import END, Reply, Token
from loadtests.workload.prompts import Prompt

STRIDE = 6  # A call checks about so many tokens. What it writes after a difference is wasted.

_MIN_PROBABILITY = 1e-6  # Rounding can leave nothing for the tokens that were not listed.


class Verdict(Struct, array_like=True):
    """What a build did at one of the reference's tokens, given the same text before it."""

    agreed: bool
    kl_divergence: float | None = None
    logprob_difference: float | None = None


async def follow(engine: Engine, prompt: Prompt, reference: Reply, *, forced: bool) -> tuple[list[Verdict], int | None]:
    """Returns the verdicts, and how many tokens the engine counted in the prompt.

    If `forced`, the build is put back on the reference's text after each difference. Otherwise the first one ends it.
    """
    expected = [*reference.tokens, END] if reference.ended else reference.tokens
    stride = STRIDE if forced else len(expected)
    verdicts: list[Verdict] = []
    prompt_tokens = None
    start = 0
    while start < len(expected):
        stop = _next_start(expected, start + stride)
        reply = await engine.continue_reply(prompt, expected[:start], _most_tokens_in(expected[start:stop]))
        if start == 0:
            prompt_tokens = reply.prompt_tokens
        found = list(judge(expected[start:], reply)) or [Verdict(agreed=False)]
        verdicts += found
        if not forced:
            break
        start = _next_start(expected, start + len(found))
    return verdicts, prompt_tokens


def _next_start(expected: Sequence[Token], place: int) -> int:
    while place < len(expected) and not can_continue_after(expected[:place]):
        place += 1
    return place


def _most_tokens_in(tokens: Sequence[Token]) -> int:
    """A character outside ASCII may take a token for each of its bytes."""
    return sum(1 if token.text.isascii() else len(token.text.encode()) for token in tokens)


def judge(expected: Sequence[Token], reply: Reply) -> Iterator[Verdict]:
    """Gives a verdict for each token, up to the first difference or to where the reply was cut off."""
    offsets = itertools.accumulate((len(token.text) for token in reply.tokens), initial=0)
    written_at = dict(zip(offsets, reply.tokens, strict=False))
    offset = 0
    for token in expected:
        rest = reply.text[offset:]
        if not rest and not reply.ended:
            return
        agreed = rest.startswith(token.text) if token.text else not rest
        verdict = Verdict(agreed)
        if written := written_at.get(offset):
            verdict.kl_divergence = kl_divergence(token.alternatives, written.alternatives)
            if written.text == token.text and written.logprob is not None and token.logprob is not None:
                verdict.logprob_difference = abs(written.logprob - token.logprob)
        yield verdict
        if not agreed:
            return
        offset += len(token.text)


def kl_divergence(reference: dict[str, float], target: dict[str, float]) -> float | None:
    """In nats. The tokens that either side did not list count as one, so the true divergence is at least this."""
    if not reference or not target:
        return None
    shared = [text for text in reference if text in target]
    theirs, ours = (_with_the_rest([math.exp(side[text]) for text in shared]) for side in (reference, target))
    return max(0.0, sum(their * math.log(their / our) for their, our in zip(theirs, ours, strict=True)))


def _with_the_rest(probabilities: list[float]) -> list[float]:
    return [max(probability, _MIN_PROBABILITY) for probability in (*probabilities, 1 - sum(probabilities))]
