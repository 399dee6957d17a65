"""What a new request would find on a backend. It is all that the cost model knows of the backend's load."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct


class Progress(Struct, frozen=True, kw_only=True):
    """How far the gateway's open requests on a backend have come. The defaults are those of an idle backend."""

    slowdown: float = 1.0  # They are taking this many times as long as the learned speeds explain. It is at least 1.
    unproven_slowdown: float = 1.0  # This factor of the slowdown may only be plain replies that are longer than usual.
    remaining_tokens: Sequence[float] = ()  # There is one for each request, in rising order.
    mean_output_tokens: float = 0.0


class Occupancy(Struct, frozen=True, kw_only=True):
    """The requests on a backend now. Other senders' requests are taken to be like ours."""

    other_requests: float = 0  # These are ours, other senders', and those that will leave our queue for it first.
    slots: float = inf
    backlog_s: float = 0.0  # The prompts that come before the new one need this much more prefill.
    mean_context_tokens: float = 0.0
    mean_prefill_per_step_s: float = 0.0  # This is an open request's prefill, spread over the steps of its reply.
    progress: Progress = Progress()

    @property
    def batch(self) -> float:
        """The requests that would run together, the new one included."""
        return min(self.other_requests + 1, self.slots)

    @property
    def departures(self) -> float:
        """The requests that must finish before the new one gets a slot."""
        return self.other_requests + 1 - self.batch

    @property
    def requests_ahead(self) -> float:
        """The requests that the engine may serve first without our knowing, because its slots are unknown."""
        return self.other_requests if self.slots == inf else 0


class Residency(Struct, frozen=True, kw_only=True):
    """The other conversations that live on a backend, whether or not they have a request open now."""

    conversations: int = 0
    mean_context_tokens: float = 0.0
    held_tokens: float = 0.0  # They need this much of the KV cache. A prefix that they share counts once.
    cache_tokens: float = inf  # This is the size of the KV cache.
