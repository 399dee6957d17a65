"""The prompts that were sent to one backend. An engine prefills them in their order."""

from collections import deque

from msgspec import Struct

from gateway.routing.prediction.work import Prefill

_NOTHING = Prefill()


class SentPrompt(Struct, eq=False, kw_only=True):
    prefill: Prefill  # It is expected to need this.
    ahead: Prefill  # The prompts that are before it need this.
    since: float  # The engine has been busy with those since this time.
    done_before: Prefill  # The engine had prefilled this much by that time.
    is_pending: bool = True

    @property
    def done_with_it(self) -> Prefill:
        return self.done_before.plus(self.ahead).plus(self.prefill)


class PrefillLine:
    """A stream's first output shows that its prompt, and all before it, are done. In between, the time is reckoned."""

    def __init__(self) -> None:
        self._pending: deque[SentPrompt] = deque()
        self._pending_total = _NOTHING
        self._since = 0.0  # The engine took up the first of the pending prompts at this time.
        self._done = _NOTHING

    def sent(self, now: float, prefill: Prefill) -> SentPrompt:
        if not self.backlog_s(now):
            while self._pending:
                self._finish_first()
            self._since = now
        prompt = SentPrompt(prefill=prefill, ahead=self._pending_total, since=self._since, done_before=self._done)
        self._pending.append(prompt)
        self._pending_total = self._pending_total.plus(prefill)
        return prompt

    def just_prefilled(self, now: float, prompt: SentPrompt) -> None:
        if prompt.is_pending:
            self.found_prefilled(now, prompt)
            self._since = now

    def found_prefilled(self, now: float, prompt: SentPrompt) -> None:
        """A plain reply shows that its prompt is done, but not since when."""
        while prompt.is_pending:
            self._since = min(now, self._since + self._pending[0].prefill.seconds)
            self._finish_first()

    def withdrawn(self, now: float, prompt: SentPrompt) -> None:
        """The engine has refused it, or its client has left. The prompts behind it move up."""
        if not prompt.is_pending:
            return
        if prompt is self._pending[0]:
            self._since = min(now, self._since + prompt.prefill.seconds)
        for later in reversed(self._pending):
            if later is prompt:
                break
            later.ahead = later.ahead.minus(prompt.prefill)
        self._remove(prompt)

    def backlog_s(self, now: float) -> float:
        return max(0.0, self._pending_total.seconds - (now - self._since))

    def done(self, now: float) -> Prefill:
        """All that the engine has prefilled by now."""
        pending = self._pending_total
        if pending.seconds <= 0:
            return self._done
        return self._done.plus(pending.times(1 - self.backlog_s(now) / pending.seconds))

    def _finish_first(self) -> None:
        self._done = self._done.plus(self._pending[0].prefill)
        self._remove(self._pending[0])

    def _remove(self, prompt: SentPrompt) -> None:
        prompt.is_pending = False
        self._pending.remove(prompt)
        self._pending_total = self._pending_total.minus(prompt.prefill) if self._pending else _NOTHING
