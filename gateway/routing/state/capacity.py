"""How many requests a backend runs at once, how much KV cache it has, and how many requests others send it."""

from math import ceil, inf

from gateway.stored.status import LimitSource
from gateway.wire.gauges import Load

_PEAK_MEMORY_S = 60.0  # A peak that is not seen again stands for this long.
_HEADROOM = 0.125  # This share is sent beyond a learned limit, so that a guess that is too low gets disproved.
_TEST_S = 10.0  # A learned limit is put to the test for this long when it is new, and again in each period.
_TEST_PERIOD_S = 90.0
_SURPLUS_WEIGHT = 0.5  # The newest reading has this weight. Gauges lag, so one reading is not trusted alone.
_NEGLIGIBLE_REQUESTS = 0.1
_MAX_JUMP = 64  # One reading counts for at most this many requests beyond twice the surplus so far.
_CACHE_NEARLY_FULL = 0.8  # Above this share, a request that waits in the engine may be waiting for memory.


class Capacity:
    def __init__(self, max_concurrency: int | None) -> None:
        self.slots: float = inf  # The engine runs this many requests at once.
        self.limit: float = inf  # The gateway keeps at most this many requests open on it.
        self.source: LimitSource | None = None
        self.cache_tokens: float = inf
        self.has_one_batch = False  # It is known that all the engine's requests share one batch and one KV cache.
        self.has_other_senders: bool | None = None  # It is None until the gauges have shown a request.
        self._reported_slots: int | None = None
        self._inferred_slots: int | None = None
        self._learner = _SlotLearner()
        self._learned_slots: int | None = None
        self._learned_at = 0.0
        self._surplus = 0.0  # The engine has had this many more requests than we sent, on average.
        self.reconfigured(max_concurrency)

    @property
    def known_limit(self) -> int | None:
        return None if self.limit == inf else int(self.limit)

    @property
    def foreign_requests(self) -> float:
        """The requests on the engine that others sent."""
        return self._surplus if self._surplus > _NEGLIGIBLE_REQUESTS else 0.0

    def is_under_test(self, now: float) -> bool:
        """Whether it is time to find out if the engine has more slots than were learned."""
        return (now - self._learned_at) % _TEST_PERIOD_S < _TEST_S

    def reconfigured(self, max_concurrency: int | None) -> None:
        self._max_concurrency = max_concurrency
        self._derive_limit()

    def slots_reported(self, slots: int | None) -> None:
        self._reported_slots = slots
        self._derive_limit()

    def slots_inferred(self, now: float, slots: int | None) -> None:
        self._inferred_slots = slots
        self._learn(now)

    def load_reported(self, now: float, load: Load, ours: int, *, is_prefilling: bool) -> None:
        self._note_surplus(load.open_requests - ours)
        if load.open_requests:
            self.has_other_senders = self.foreign_requests > 0
        self.cache_tokens = load.cache_tokens or inf
        self.has_one_batch = load.cache_tokens is not None and load.ranks == 1

        # Requests also wait behind a prefill, or for memory. That says nothing about the slots.
        # But our requests that wait for a slot also look like prefills, so a batch that refills at once is believed.
        is_behind_a_prefill = is_prefilling and not self._learner.was_refilled(load.running)
        has_other_cause = is_behind_a_prefill or (load.cache_usage or 0) > _CACHE_NEARLY_FULL
        self._learner.observe(now, load.running, 0 if has_other_cause else load.waiting or 0)
        self._learn(now)

    def request_finished(self) -> None:
        self._learner.request_finished()

    def no_load_reported(self) -> None:
        self._note_surplus(0)

    def _note_surplus(self, surplus: int) -> None:
        believed = min(surplus, 2 * self.foreign_requests + _MAX_JUMP)
        self._surplus += _SURPLUS_WEIGHT * (believed - self._surplus)

    def _learn(self, now: float) -> None:
        slots = self._learner.slots or self._inferred_slots
        if slots != self._learned_slots:
            self._learned_slots = slots
            self._learned_at = now
            self._derive_limit()

    def _derive_limit(self) -> None:
        learned_slots = self._learned_slots
        engine_slots = self._reported_slots or learned_slots or inf
        self.slots = min(self._max_concurrency or inf, engine_slots)
        if self._max_concurrency:
            self.source = "config"
            self.limit = self._max_concurrency
        elif self._reported_slots:
            self.source = "engine"
            self.limit = self._reported_slots
        elif learned_slots:
            self.source = "learned"
            self.limit = learned_slots + ceil(learned_slots * _HEADROOM)
        else:
            self.source = None
            self.limit = inf


class _SlotLearner:
    """Finds an engine's slots from its gauges. Timing alone could not tell a queue from a long thought.

    The slots are full when requests wait, in two readings in a row, while the number running stays at its peak.
    """

    def __init__(self) -> None:
        self.slots: int | None = None
        self._peak = 0
        self._peak_expires_at = 0.0
        self._was_queueing = False
        self._last_running = 0
        self._has_one_finished = False  # A request has finished since the last reading.

    def was_refilled(self, running: int) -> bool:
        """Whether the batch is at its peak as in the last reading, although a request has left it in between."""
        return self._has_one_finished and running == self._last_running == self._peak

    def request_finished(self) -> None:
        self._has_one_finished = True

    def observe(self, now: float, running: int, waiting: int) -> None:
        is_growing = running > self._peak
        if running >= self._peak or now > self._peak_expires_at:
            self._peak = running
            self._peak_expires_at = now + _PEAK_MEMORY_S
        if self.slots and running > self.slots:
            self.slots = None

        is_near_peak = running > self._peak * (1 - _HEADROOM)
        is_queueing = waiting > 0 and is_near_peak
        if is_queueing and self._was_queueing and not is_growing:
            self.slots = self._peak
        self._was_queueing = is_queueing
        self._last_running = running
        self._has_one_finished = False
