"""A backend as one config sees it: that config's facts and targets, joined to the state that outlives it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import BackendError, BackendTimeout, HostSilent, StartFailed
from gateway.routing.catalog.specs import BackendSpec
from gateway.routing.catalog.target import Target
from gateway.routing.state.backend import BackendState
from gateway.routing.state.condition import Condition
from gateway.stored.status import Health, Phase
from gateway.wire.probe import Probe, ProbeResult, ServedModel


@dataclass(frozen=True, eq=False)
class RoutedBackend:
    spec: BackendSpec
    state: BackendState
    targets: Sequence[Target]
    listed: Sequence[str] | None  # Its discovered targets come from this list. It is None until the engine gives one.

    @property
    def kind(self) -> str:
        """The kind in the config, or else the one that its probes have recognised."""
        configured = self.spec.settings.kind
        probe = self.state.last_probe
        return probe.kind if configured == "auto" and probe and probe.kind else configured

    @property
    def condition(self) -> Condition:
        """What the probes say. A backend that answers them, but can serve none of its targets, is down too."""
        conditions = [target.probed_condition for target in self.targets]
        if conditions and not any(condition.is_up for condition in conditions):
            return conditions[0]
        return self.state.condition

    @property
    def failure(self) -> str | None:
        """What requests show to be wrong with it, though it may pass its probes."""
        return next(filter(None, (target.failure for target in self.targets)), None)

    def health(self, now: float) -> Health:
        if self.state.is_drained:
            return Health.DRAINED
        if not self.condition.is_up:
            return self.condition.health
        if (lifecycle := self.state.lifecycle) and not lifecycle.is_alive:
            return Health.STARTING if lifecycle.phase is Phase.STARTING else Health.STOPPED
        if any(target.state.is_paused(now) for target in self.targets):
            return Health.PAUSED
        return Health.FAILING if self.failure else Health.UP

    def probed(self, now: float, result: ProbeResult) -> None:
        """Passes a probe's result on to the states of the backend and its targets."""
        if isinstance(result, Probe):
            self._probe_passed(now, result)
        elif isinstance(result, StartFailed):
            self.state.went_down(result)
        elif not self._is_only_busy(result):
            self.state.probe_failed(result, self.spec.settings.health.failures)

    def describe_new_targets(self) -> None:
        """Targets that were discovered after the last probe need not wait for the next. A stopped engine gets none."""
        for target in self.targets:
            if target.state.condition.health is Health.STARTING:
                if self.state.lifecycle:
                    target.state.probed(ServedModel())
                self._describe(target)

    def is_hung(self, error: BackendError) -> bool:
        """Whether a probe's error shows that the open requests will get no answer either."""
        return _is_silence(error) and not self._is_only_busy(error) and not self.state.condition.is_up

    def _probe_passed(self, now: float, probe: Probe) -> None:
        was_down = self.state.condition.health is Health.DOWN
        self.state.probe_passed(now, probe)
        for target in self.targets:
            if was_down:
                target.state.engine_restarted()
            self._describe(target)

    def _describe(self, target: Target) -> None:
        """A probe lacks a discovered model if the engine's list failed to load. What was known of it then stands."""
        probe = self.state.last_probe
        if probe is None:
            return
        if model := probe.models.get(target.spec.served_name):
            target.state.probed(model)
        if probe.load and probe.load.cache_tokens:
            target.state.prefixes.cache_size_reported(probe.load.cache_tokens)

    def _is_only_busy(self, error: BackendError) -> bool:
        return _is_silence(error) and self.state.had_output_during_probe


def _is_silence(error: BackendError) -> bool:
    return isinstance(error, BackendTimeout | HostSilent)
