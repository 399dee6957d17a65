"""The prompts that were sent to one backend. An engine prefills them in their order."""

from typing import NamedTuple

from gateway.routing.prediction.work import Prefill


class _Checkpoint(NamedTuple):
    """At this time, this much of what was sent had been prefilled."""

    at: float
    done: Prefill


class PlaceInLine(NamedTuple):
    sent: Prefill  # This is all that had been sent to the backend, the prompt itself included.
    since: float  # The engine has been busy since this time with the prompts that are before it.
    ahead: Prefill  # These are those prompts.


class PrefillLine:
    """A stream's first output shows that its prompt, and all before it, are done. In between, the time is reckoned."""

    def __init__(self) -> None:
        self._sent = Prefill()
        self._checkpoint = _Checkpoint(0.0, self._sent)

    def sent(self, now: float, prompt: Prefill) -> PlaceInLine:
        if not self.backlog_s(now):
            self.emptied(now)
        ahead = self._sent.minus(self._checkpoint.done)
        self._sent = self._sent.plus(prompt)
        return PlaceInLine(sent=self._sent, since=self._checkpoint.at, ahead=ahead)

    def prefilled(self, now: float, place: PlaceInLine) -> None:
        if place.sent.seconds >= self._checkpoint.done.seconds:
            self._checkpoint = _Checkpoint(now, place.sent)

    def emptied(self, now: float) -> None:
        self._checkpoint = _Checkpoint(now, self._sent)

    def backlog_s(self, now: float) -> float:
        checkpoint = self._checkpoint
        return max(0.0, self._sent.seconds - checkpoint.done.seconds - (now - checkpoint.at))

    def done(self, now: float) -> Prefill:
        """All that the engine has prefilled by now."""
        backlog_s = self.backlog_s(now)
        if not backlog_s:
            return self._sent
        pending = self._sent.minus(self._checkpoint.done)
        return self._sent.minus(pending.times(backlog_s / pending.seconds))
