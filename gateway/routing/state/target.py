"""What is known of one target now: what its engine says of it, and what its requests have shown."""

from collections.abc import Iterable

from gateway.routing.prediction.prefix import PrefixIndex
from gateway.routing.prediction.speed import Speed
from gateway.routing.state.condition import UP, Condition
from gateway.routing.state.credible import credible_context
from gateway.routing.state.standing import Standing
from gateway.routing.state.trials import TrialAccount
from gateway.stored.calibration import Sample
from gateway.stored.speeds import LearnedSpeed
from gateway.stored.status import Health
from gateway.wire.probe import ServedModel
from gateway.wire.request import Input

_FRESH_SPEED_S = 3600.0  # After this long, an engine may well have been changed while no gateway was watching.
_MIN_PAUSE_S = 1.0
_MAX_PAUSE_S = 60.0  # A longer `Retry-After` is cut to this.
_MEDIA_REJECTION_S = 300.0  # For this long, other targets are preferred for a kind of media that this one turned down.


class TargetState:
    """`speed`, `prefixes`, `trials` and `standing` have events of their own. The rest has the events below."""

    def __init__(self) -> None:
        self.condition = Condition(Health.STARTING, "It has not been probed yet.")
        self.reported_inputs: frozenset[Input] | None = None
        self.reported_context: int | None = None
        self.is_cold = False  # If so, the next request must wait for the model to load.
        self.paused_until = 0.0
        self.speed = Speed()
        self.prefixes = PrefixIndex()
        self.trials = TrialAccount()
        self.standing = Standing()
        self._rejects_media_until: dict[Input, float] = {}

    def is_paused(self, now: float) -> bool:
        return now < self.paused_until

    def rejects_media(self, now: float, kind: Input) -> bool:
        return now < self._rejects_media_until.get(kind, 0)

    def probed(self, model: ServedModel) -> None:
        self.condition = Condition(Health.DOWN, model.problem) if model.problem else UP
        self.reported_inputs = model.inputs
        self.reported_context = credible_context(model.context)
        self.is_cold = model.cold

    def engine_restarted(self) -> None:
        """Its cache is empty. It may have come back as something else, so it is measured at the first chance."""
        self.prefixes.clear()
        self._rejects_media_until.clear()
        self.speed.mark_unmeasured()
        self.trials.engine_restarted()
        self.standing = Standing()

    def engine_stopped(self) -> None:
        """The gateway will start it again as it was, so its speed still holds."""
        self.condition = UP
        self.is_cold = False
        self.prefixes.clear()
        self.standing = Standing()

    def calibrated(self, now: float, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.speed.observe_sample(sample, now)
        self.trials.calibrated()

    def recalled(self, now: float, learned: LearnedSpeed, age_s: float = 0.0) -> None:
        """An old speed is still the best guess, but it does not spare the target its early trials."""
        self.speed.recall(learned, measured_at=now - age_s)
        if age_s < _FRESH_SPEED_S:
            self.trials.calibrated()

    def output_began(self) -> None:
        self.is_cold = False

    def paused(self, now: float, retry_after_s: float) -> None:
        self.paused_until = now + min(_MAX_PAUSE_S, max(_MIN_PAUSE_S, retry_after_s))

    def rejected_media(self, now: float, kind: Input) -> None:
        self._rejects_media_until[kind] = now + _MEDIA_REJECTION_S
