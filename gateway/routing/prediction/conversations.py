"""Follows a model's conversations from turn to turn, and learns how they go on. It holds hashes, never text."""

import zlib
from collections import OrderedDict
from dataclasses import dataclass
from itertools import count

from msgspec import Struct

from gateway.routing.prediction.mean import MovingMean
from gateway.routing.prediction.prefix import Prefixes
from gateway.wire.request import Request

MAX_FOLLOWED = 8192  # The conversations that were active longest ago are forgotten beyond this many.
_MAX_TURNS_TO_COME = 30  # By then the fleet's load will have changed, so later turns say nothing about a target.
_PRIOR_PAUSE_S = 30.0
_MIN_PAUSE_S = 0.01  # A capped mean could never rise again from 0.
_PRIOR_TOKENS_PER_TURN = 500.0
_OPENING_CHARS = 4096  # The end of the first prompt tells conversations apart. Its start is often boilerplate.
_SKIPS_WITH_REPLICAS = 0.1  # With two replicas, about half of the turns that one sees follow a turn that it missed.
_RETURNS_TO_TELL = 30
_ids = count()  # All models draw from it, because their conversations may share a backend.


class Conversation(Struct, frozen=True, kw_only=True):
    """What one request's conversation is expected to do after this turn."""

    id: int
    is_first_turn: bool
    opening_digest: int  # Every gateway process finds the same one, at every turn.
    opening_tokens: float  # These are the tokens of its first prompt, which others may share.
    turns_to_come: float
    tokens_per_turn: float  # Each turn adds this many tokens to the prompt.
    pause_s: float  # This is the time from a reply to the next turn.
    has_replicas: bool | None  # Other gateways will serve some of its turns. None means that it is too early to tell.


@dataclass(slots=True)
class _LastTurn:
    conversation_id: int
    earlier_replies: int
    ended_at: float | None = None


class _ReturnRate:
    """The share of turns that are followed by another. Each counts as the last until the next one comes."""

    def __init__(self, prior: float, weight: float) -> None:
        self._share = prior
        self._weight = weight

    @property
    def share(self) -> float:
        return min(1.0, self._share)

    def turn_ended(self) -> None:
        self._share *= 1 - self._weight

    def turn_followed(self) -> None:
        self._share += self._weight


class Conversations:
    """A request continues a conversation if its prompt holds the last prefix block of that conversation's last turn."""

    def __init__(self) -> None:
        self._last_turns: OrderedDict[int, _LastTurn] = OrderedDict()  # The key is the digest of that block.
        self._after_first_turn = _ReturnRate(prior=0.0, weight=0.1)
        self._after_later_turn = _ReturnRate(prior=1.0, weight=0.01)
        self._tokens_per_turn = MovingMean(prior=_PRIOR_TOKENS_PER_TURN, window=100)
        self._pause_s = MovingMean(prior=_PRIOR_PAUSE_S, window=50)
        self._skips = MovingMean(prior=0.0, window=50)

    def of(self, request: Request, prefixes: Prefixes, prompt_tokens: float) -> Conversation | None:
        """None if the request is not expected to have another turn, or is too short to be followed."""
        turns_to_come = self._turns_to_come(is_first_turn=not request.turn_ends)
        if turns_to_come < 1 or not prefixes.blocks:
            return None
        digest = self._last_turn_in(request, prefixes)
        opening_end = request.turn_ends[0] if request.turn_ends else len(request.text)
        opening = request.text[max(0, opening_end - _OPENING_CHARS) : opening_end]
        return Conversation(
            id=next(_ids) if digest is None else self._last_turns[digest].conversation_id,
            is_first_turn=not request.turn_ends,
            opening_digest=zlib.crc32(opening.encode()),
            opening_tokens=prompt_tokens * opening_end / len(request.text),
            turns_to_come=turns_to_come,
            tokens_per_turn=self._tokens_per_turn.value,
            pause_s=self._pause_s.value,
            has_replicas=self._has_replicas(),
        )

    def turn_began(
        self, now: float, request: Request, prefixes: Prefixes, prompt_tokens: float, conversation: Conversation | None
    ) -> None:
        if not prefixes.blocks or not request.is_chat:
            return
        if request.turn_ends:
            added_tokens = prompt_tokens * (1 - request.turn_ends[-1] / len(request.text))
            self._tokens_per_turn.add_capped(max(1.0, added_tokens))

        digest = self._last_turn_in(request, prefixes)
        if digest is not None:
            self._observe_return(now, self._last_turns.pop(digest), len(request.turn_ends))

        conversation_id = conversation.id if conversation else next(_ids)
        self._last_turns[prefixes.blocks[-1].digest] = _LastTurn(conversation_id, len(request.turn_ends))
        if len(self._last_turns) > MAX_FOLLOWED:
            self._last_turns.popitem(last=False)

    def turn_ended(self, now: float, prefixes: Prefixes) -> None:
        turn = self._last_turns.get(prefixes.blocks[-1].digest) if prefixes.blocks else None
        if turn and turn.ended_at is None:
            turn.ended_at = now
            self._return_rate(turn).turn_ended()

    def _last_turn_in(self, request: Request, prefixes: Prefixes) -> int | None:
        if request.turn_ends:
            for block in reversed(prefixes.blocks):
                if block.digest in self._last_turns:
                    return block.digest
        return None

    def _observe_return(self, now: float, last_turn: _LastTurn, earlier_replies: int) -> None:
        if last_turn.ended_at is None:  # This is a repeat or a branch of that turn, and not its sequel.
            return
        self._return_rate(last_turn).turn_followed()
        self._pause_s.add_capped(max(_MIN_PAUSE_S, now - last_turn.ended_at))
        self._skips.add(earlier_replies > last_turn.earlier_replies + 1)

    def _has_replicas(self) -> bool | None:
        if self._skips.count < _RETURNS_TO_TELL:
            return None
        return self._skips.value > _SKIPS_WITH_REPLICAS

    def _return_rate(self, turn: _LastTurn) -> _ReturnRate:
        return self._after_later_turn if turn.earlier_replies else self._after_first_turn

    def _turns_to_come(self, *, is_first_turn: bool) -> float:
        """If a share p of turns is followed by another, p / (1 - p) more are to come."""
        share = min(self._after_later_turn.share, _MAX_TURNS_TO_COME / (_MAX_TURNS_TO_COME + 1))
        after_later_turn = share / (1 - share)
        if is_first_turn:
            return self._after_first_turn.share * (1 + after_later_turn)
        return after_later_turn
