"""Builds one config's backends and targets, and hands them the state that the last config's had."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gateway.config.schema import Config
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.discovery import UNCONFIGURED, Listings, discovered_specs
from gateway.routing.catalog.names import Names
from gateway.routing.catalog.specs import BackendSpec, EngineTraits, TargetSpec, is_same_backend, target_specs
from gateway.routing.catalog.target import Target
from gateway.routing.prediction.workload import Workload
from gateway.routing.state.backend import BackendState
from gateway.routing.state.target import TargetState


class Catalog:
    """Building one changes none of an earlier one's state, so another thread may do it while that one serves."""

    def __init__(self, config: Config, traits: Mapping[str, EngineTraits], earlier: "Catalog | None" = None) -> None:
        """`traits` has an entry for each enabled backend. `with_listings` adds the models that they discover."""
        self.config = config
        states = _States(earlier)
        self._specs = {
            name: BackendSpec(name, config.backends[name], traits[name], config.discovers(name)) for name in traits
        }
        self._backend_states = {name: states.of_backend(spec) for name, spec in self._specs.items()}
        self._configured = self._join(target_specs(config, self._specs), states)
        self._arrange(self._configured, {})
        self._configured_names = self.names

    def with_listings(self, fresh: Listings, in_service: "Catalog") -> "Catalog":
        """A catalog that also has what the engines list. One that has no fresh list keeps the one that is in service.

        It is this same catalog if that changes nothing.
        """
        listings = {}
        for name, spec in self._specs.items():
            earlier = in_service.backends.get(name)
            kept = earlier.listed if earlier and earlier.state is self._backend_states[name] else None
            if spec.discovers and (listed := fresh.get(name, kept)) is not None:
                listings[name] = listed
        if listings == self._listings:
            return self

        specs = discovered_specs(self.config, self._specs, listings, taken=self._configured_names)
        catalog = copy.copy(self)
        catalog._arrange([*self._configured, *self._join(specs, _States(in_service))], listings)
        return catalog

    def _join(self, specs: Iterable[TargetSpec], states: "_States") -> list[Target]:
        targets = []
        for spec in specs:
            backend = self._backend_states[spec.id.backend]
            targets.append(Target(spec, states.of_target(spec, backend), backend, states.of_model(spec.id.model)))
        return targets

    def _arrange(self, targets: list[Target], listings: Listings) -> None:
        self._listings = listings
        self.targets = targets
        self.models = dict(self.config.models)
        on_backend: dict[str, list[Target]] = {name: [] for name in self._specs}
        for target in targets:
            self.models.setdefault(target.id.model, UNCONFIGURED)
            on_backend[target.id.backend].append(target)

        self.backends = {
            name: RoutedBackend(spec, self._backend_states[name], on_backend[name], listings.get(name))
            for name, spec in self._specs.items()
        }
        self.names = Names(self.models, targets, self.backends)


class _Deployment(NamedTuple):
    """While all of these stay, a target keeps its state. Its variant may be renamed."""

    model: str
    backend: BackendState
    engine_id: str

    @classmethod
    def of(cls, spec: TargetSpec, backend: BackendState) -> "_Deployment":
        return cls(spec.id.model, backend, spec.engine_id)


class _States:
    """Gives out an earlier catalog's states where they still apply, and new ones elsewhere."""

    def __init__(self, earlier: Catalog | None) -> None:
        self._backends = earlier.backends if earlier else {}
        self._workloads: dict[str, Workload] = defaultdict(Workload)
        self._unclaimed: dict[_Deployment, list[TargetState]] = defaultdict(list)
        for target in earlier.targets if earlier else ():
            self._workloads[target.id.model] = target.workload
            self._unclaimed[_Deployment.of(target.spec, target.backend)].append(target.state)

    def of_backend(self, spec: BackendSpec) -> BackendState:
        earlier = self._backends.get(spec.name)
        if earlier and is_same_backend(earlier.spec.settings, spec.settings):
            return earlier.state
        return BackendState(spec.settings)

    def of_target(self, spec: TargetSpec, backend: BackendState) -> TargetState:
        unclaimed = self._unclaimed[_Deployment.of(spec, backend)]
        return unclaimed.pop(0) if unclaimed else TargetState()

    def of_model(self, model: str) -> Workload:
        return self._workloads[model]
