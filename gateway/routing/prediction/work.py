"""The kinds of work that an engine does, and the rates that turn them into seconds.

A batching engine advances all its requests by one token in each step. A step has a fixed cost, a cost for each request
in the batch, and a cost for each token of their contexts. Prefilling a prompt holds all of them up. So any stretch of a
request's life is a sum of a few kinds of work. `Work` and `Rates` list those kinds in the same order.
"""

from operator import add, mul
from typing import NamedTuple

from msgspec import Struct


class Work(NamedTuple):
    calls: float = 0
    prefill_tokens: float = 0
    attention_pairs: float = 0  # Each token that is prefilled attends to each token before it.
    steps: float = 0
    sequence_steps: float = 0  # This is the steps times the batch size.
    context_steps: float = 0  # This is the steps times the tokens of context in the batch.
    requests_ahead: float = 0  # An engine whose slots are unknown may be queueing a request behind these.

    def plus(self, other: "Work") -> "Work":
        return Work._make(map(add, self, other))


class Prefill(Struct, frozen=True, gc=False):
    """The prefill of one prompt or of many, with the time that was predicted for it."""

    tokens: float = 0.0
    attention_pairs: float = 0.0
    seconds: float = 0.0

    @property
    def work(self) -> Work:
        return Work(prefill_tokens=self.tokens, attention_pairs=self.attention_pairs)

    def plus(self, other: "Prefill") -> "Prefill":
        pairs = self.attention_pairs + other.attention_pairs
        return Prefill(self.tokens + other.tokens, pairs, self.seconds + other.seconds)

    def minus(self, other: "Prefill") -> "Prefill":
        pairs = self.attention_pairs - other.attention_pairs
        return Prefill(self.tokens - other.tokens, pairs, self.seconds - other.seconds)

    def times(self, factor: float) -> "Prefill":
        return Prefill(self.tokens * factor, self.attention_pairs * factor, self.seconds * factor)


class Rates(NamedTuple):
    """The seconds that one unit of each kind of work takes."""

    call_s: float
    prefill_token_s: float
    attention_pair_s: float
    step_s: float
    sequence_s: float
    context_token_s: float
    request_ahead_s: float

    def seconds_for(self, work: Work) -> float:
        seconds: float = sum(map(mul, self, work))
        return seconds

    def prefill(self, prompt_tokens: float, uncached_tokens: float) -> Prefill:
        pairs = _attention_pairs(prompt_tokens, uncached_tokens)
        return Prefill(uncached_tokens, pairs, self.prefill_s(prompt_tokens, uncached_tokens))

    def prefill_s(self, prompt_tokens: float, uncached_tokens: float) -> float:
        pairs = _attention_pairs(prompt_tokens, uncached_tokens)
        return uncached_tokens * self.prefill_token_s + pairs * self.attention_pair_s

    def in_each_step_s(self, requests: float, context_tokens: float) -> float:
        """What some requests, with so much context in all, add to the fixed cost of a step."""
        return requests * self.sequence_s + context_tokens * self.context_token_s

    def engine_s(self, context_tokens: float, uncached_tokens: float, output_tokens: float) -> float:
        """The engine's time that goes into one request alone: its prefill, and what it adds to its steps."""
        return self.prefill_s(context_tokens, uncached_tokens) + output_tokens * self.in_each_step_s(1, context_tokens)


def decode_work(steps: float, batch: float, context_tokens: float) -> Work:
    """`context_tokens` are those of the whole batch."""
    return Work(steps=steps, sequence_steps=steps * batch, context_steps=steps * context_tokens)


def _attention_pairs(prompt_tokens: float, uncached_tokens: float) -> float:
    """The uncached tokens are the prompt's last ones."""
    cached_tokens = max(0.0, prompt_tokens - uncached_tokens)
    return uncached_tokens * (cached_tokens + uncached_tokens / 2)
