"""The conversations that live on one backend: their last turn was there, and their next is still expected."""

from collections import OrderedDict
from typing import NamedTuple

from gateway.routing.prediction.conversations import Conversation
from gateway.routing.prediction.occupancy import Residency

_PAUSES_UNTIL_GONE = 2.5  # A conversation that has been silent for this many mean pauses is taken to be over.


class _Resident(NamedTuple):
    context_tokens: int
    shared_tokens: int  # This much of its prompt was cached for others when it came.


_NOBODY = _Resident(context_tokens=0, shared_tokens=0)


class Residents:
    def __init__(self) -> None:
        self._residents: dict[int, _Resident] = {}
        self._silent_since: OrderedDict[int, float] = OrderedDict()  # It holds those between turns, the longest first.
        self._context_tokens = 0
        self._shared_tokens = 0

    def other_than(self, conversation: Conversation, now: float, cache_tokens: float) -> Residency:
        self._forget_the_gone(now, conversation.pause_s)
        itself = self._residents.get(conversation.id, _NOBODY)
        others = len(self._residents) - (conversation.id in self._residents)
        context_tokens = self._context_tokens - itself.context_tokens
        shared_tokens = self._shared_tokens - itself.shared_tokens
        return Residency(
            conversations=others,
            mean_context_tokens=context_tokens / max(1, others),
            held_tokens=context_tokens - shared_tokens,
            cache_tokens=cache_tokens,
        )

    def turn_began(self, conversation: Conversation, now: float, context_tokens: float, shared_tokens: float) -> None:
        self._forget_the_gone(now, conversation.pause_s)
        if earlier := self._residents.get(conversation.id):
            shared_tokens = min(earlier.shared_tokens, context_tokens)  # What is cached now is mostly its own.
        self.left(conversation.id)
        resident = _Resident(round(context_tokens), round(shared_tokens))
        self._residents[conversation.id] = resident
        self._context_tokens += resident.context_tokens
        self._shared_tokens += resident.shared_tokens

    def turn_ended(self, conversation: Conversation, now: float) -> None:
        if conversation.id in self._residents:
            self._silent_since[conversation.id] = now

    def left(self, conversation_id: int) -> None:
        resident = self._residents.pop(conversation_id, _NOBODY)
        self._silent_since.pop(conversation_id, None)
        self._context_tokens -= resident.context_tokens
        self._shared_tokens -= resident.shared_tokens

    def _forget_the_gone(self, now: float, pause_s: float) -> None:
        while self._silent_since:
            conversation_id, since = next(iter(self._silent_since.items()))
            if now - since < _PAUSES_UNTIL_GONE * pause_s:
                return
            self.left(conversation_id)
