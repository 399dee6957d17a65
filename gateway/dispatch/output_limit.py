"""Fits a request's output limit to the room that its prompt leaves on one target.

Agents ask for 32,000 tokens whatever the model, and most engines refuse a prompt and a limit that together overrun the
context. The gateway can only estimate a prompt's length, but a chat without a limit gets exactly the room that is left.
So a chat's limit is taken away, and only once it is certain to be beyond that room, so that no reply outgrows it: the
prompt's floor proves that, or the engine's refusal does. A text completion without a limit gets 16 tokens, so it is
given a number.
"""

import re

from gateway.errors import ClientError, ContextExceeded
from gateway.routing.catalog.target import Target
from gateway.wire.overflow import Overflow, read_overflow
from gateway.wire.request import NO_LIMIT, Request

_MAX_CUTS = 4
_NAMES_THE_LIMIT = re.compile(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens", re.IGNORECASE)
_CALLS_IT_LARGE = re.compile(r"too large|be greater than max|less than|at most|exceed|range|<=|\d > \d", re.IGNORECASE)
_BLAMES_ANOTHER_FIELD = re.compile(r"min_tokens|budget")


class OutputLimit:
    def __init__(self, asked: int, request: Request, target: Target, estimated_prompt_tokens: float) -> None:
        """`asked` may be NO_LIMIT."""
        self.tokens: int | None = asked  # None stands for no limit.
        self._asked = asked
        self._request = request
        self._context = target.context
        self._estimate = 0 if request.batched else round(estimated_prompt_tokens)
        self._cuts = 0
        if self._context and self._surely_overruns(asked, self._context):
            # Left to itself, the engine would write past a shorter context that the config gives it.
            engine_has_more = (target.state.reported_context or 0) > self._context
            self.tokens = None if request.is_chat and not engine_has_more else min(asked, self._room(self._context))
        elif asked == NO_LIMIT:
            self.tokens = None

    @property
    def is_changed(self) -> bool:
        return self.tokens != self._asked

    def cut_after(self, refusal: ClientError) -> bool:
        """Lowers `tokens` if that may get past the refusal, and returns whether it did."""
        overflow = read_overflow(refusal.message)
        if self._cuts == _MAX_CUTS or overflow.prompt_fills_context or not _may_be_about_the_limit(refusal):
            return False
        self._cuts += 1
        if self._request.is_chat and self.tokens is not None and self._cuts == 1:
            self.tokens = None
            return True
        lower = self._lower_number(overflow)
        if lower < 1:
            return False
        self.tokens = lower
        return True

    def _surely_overruns(self, tokens: int, context: int) -> bool:
        """The estimate is asked first, because it is free."""
        if tokens >= context:
            return True
        return self._estimate + tokens > context and self._request.token_floor.exceeds(context - tokens)

    def _room(self, context: int) -> int:
        """If the estimate leaves none, the prompt may still fit."""
        if self._estimate < context:
            return context - self._estimate
        return max(1, (context - self._request.fewest_tokens) // 2)

    def _lower_number(self, overflow: Overflow) -> int:
        """It is 0 if there is none to try."""
        context = overflow.context or self._context
        if context and overflow.prompt_tokens and overflow.is_exact:
            room = context - overflow.prompt_tokens - 1  # SGLang keeps one token free.
        elif self._request.is_chat or self.tokens is None:
            return 0
        else:
            room = self._room(context) if context else self.tokens
        return room if self.tokens is None or room < self.tokens else self.tokens // 2


def _may_be_about_the_limit(refusal: ClientError) -> bool:
    """A hosted model's replies have a limit of their own, which is far below its context."""
    if isinstance(refusal, ContextExceeded):
        return True
    message = refusal.message
    if _BLAMES_ANOTHER_FIELD.search(message):
        return False
    return bool(_NAMES_THE_LIMIT.search(message) and _CALLS_IT_LARGE.search(message))
