"""Leads a build along the reference's reply, and notes at each token whether it would have written the same."""

import itertools
import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from loadtests.quality.fidelity.engine import GreedyClient, can_continue_after
from loadtests.quality.fidelity.replies import END, Reply, Token
from loadtests.workload.prompts import Prompt

STRIDE = 6  # A call checks about so many tokens. What it writes after a difference is wasted.

_MIN_PROBABILITY = 1e-6  # Rounding can leave nothing for the tokens that were not listed.


class Verdict(Struct, array_like=True):
    """What a build did at one of the reference's tokens, given the same text before it."""

    agreed: bool
    kl_divergence: float | None = None
    logprob_difference: float | None = None


async def follow(
    engine: GreedyClient, prompt: Prompt, reference: Reply, *, forced: bool
) -> tuple[list[Verdict], int | None]:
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
        if not reply.ended and _is_cut_off(rest, token):
            return
        written = written_at.get(offset)
        verdict = Verdict(_agrees(token, written, rest))
        if written:
            verdict.kl_divergence = kl_divergence(token.alternatives, written.alternatives)
            if written.text == token.text and written.logprob is not None and token.logprob is not None:
                verdict.logprob_difference = abs(written.logprob - token.logprob)
        yield verdict
        if not verdict.agreed:
            return
        offset += len(token.text)


def _is_cut_off(rest: str, token: Token) -> bool:
    """The limit may also fall between the parts of a character."""
    is_part = not token.text.isascii() and rest != token.text and token.text.startswith(rest)
    return not rest or is_part


def _agrees(token: Token, written: Token | None, rest: str) -> bool:
    """Engines group the parts of characters differently, and some list no tokens. The text must then decide."""
    if token == END:
        return not rest
    if written and written.text.isascii() and token.text.isascii():
        return written.text == token.text
    return rest.startswith(token.text)


def kl_divergence(reference: dict[str, float], target: dict[str, float]) -> float | None:
    """In nats: the least divergence that fits the two lists of likeliest tokens."""
    if not reference or not target:
        return None
    theirs = [math.exp(logprob) for text, logprob in reference.items() if text in target]
    ours = [math.exp(target[text]) for text in reference if text in target]
    # A token that the target did not list is no likelier to it than the last that it did list.
    ceiling = max(math.exp(min(target.values())), _MIN_PROBABILITY)
    unlisted = [math.exp(logprob) for text, logprob in reference.items() if text not in target]
    for probability in sorted(unlisted, reverse=True):
        if probability / _rest(theirs) > ceiling / _rest(ours):
            theirs.append(probability)
            ours.append(ceiling)
    pairs = zip([*theirs, _rest(theirs)], [*ours, _rest(ours)], strict=True)
    return max(0.0, sum(their * math.log(their / max(our, _MIN_PROBABILITY)) for their, our in pairs if their))


def _rest(probabilities: list[float]) -> float:
    """All the other tokens count as one."""
    return max(1 - sum(probabilities), _MIN_PROBABILITY)
