"""Keeps the tokens in flight within a context that llama-server's slots share.

Started without `--parallel`, the server gives each slot the whole context and has memory for only one. No route
tells of that. It shows when the running requests overflow it together, and the server then fails them all.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec

from gateway.backends.base import Call
from gateway.errors import ContextCrowded
from gateway.wire.probe import Probe

_BYTES_PER_TOKEN = 3  # Prose takes about four, so this leaves a margin.
_OPEN_ENDED_SHARE = 0.25  # A request without a length limit is expected to write this share of the context.
_ADVICE = "Its slots share one context, so requests now wait for room in it. Start llama-server with `--parallel`."


class _TokenBudget:
    """One model's context. Calls enter in the order in which they came, and one that is alone always may."""

    def __init__(self) -> None:
        self.safety_factor = 1  # Estimates are multiplied by this, which doubles whenever they prove too low.
        self._first_in_line = asyncio.Lock()
        self._freed = asyncio.Event()
        self._taken_share = 0.0
        self._calls = 0

    async def acquire(self, share: float) -> None:
        async with self._first_in_line:
            while self._calls and self._taken_share + share > 1:
                self._freed.clear()
                await self._freed.wait()
            self._calls += 1
            self._taken_share += share

    def release(self, share: float) -> None:
        self._calls -= 1
        self._taken_share = self._taken_share - share if self._calls else 0.0
        self._freed.set()


class SharedContexts:
    """It holds no call back until a model's context has overflowed."""

    def __init__(self) -> None:
        self._budgets: dict[str, _TokenBudget] = {}
        self._context_tokens: dict[str, int | None] = {}

    @contextlib.asynccontextmanager
    async def room_for(self, name: str, call: Call) -> AsyncIterator[None]:
        budget = self._budgets.get(name)
        if budget is None:
            try:
                yield
            except ContextCrowded:
                self._budgets.setdefault(name, _TokenBudget())
                raise
            return

        safety_factor = budget.safety_factor
        share = min(1.0, safety_factor * _expected_share(call, self._context_tokens.get(name)))
        await budget.acquire(share)
        try:
            yield
        except ContextCrowded:
            if share < 1:  # A call that had the context to itself was crowded by other senders.
                budget.safety_factor = max(budget.safety_factor, 2 * safety_factor)
            raise
        finally:
            budget.release(share)

    def probed(self, probe: Probe) -> Probe:
        """Notes each model's context, and adds the advice if one has overflowed."""
        self._context_tokens = {name: model.context for name, model in probe.models.items()}
        return replace(probe, warnings=[*probe.warnings, _ADVICE]) if self._budgets else probe

    def forget(self) -> None:
        self._budgets.clear()


def _expected_share(call: Call, context_tokens: int | None) -> float:
    if context_tokens is None:
        return 1.0
    body = call.body
    prompt_share = len(msgspec.json.encode(body)) / _BYTES_PER_TOKEN / context_tokens
    limit = body.get("max_tokens")
    reply_share = limit / context_tokens if isinstance(limit, int) and limit > 0 else _OPEN_ENDED_SHARE
    choices = body.get("n")
    return (prompt_share + reply_share) * (choices if isinstance(choices, int) and choices > 0 else 1)
