"""Builds one config's backends and targets, and hands them the state that the last config's had."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gateway.config.schema import Config
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.names import Names
from gateway.routing.catalog.specs import BackendSpec, EngineTraits, TargetSpec, is_same_engine, target_specs
from gateway.routing.catalog.target import Target
from gateway.routing.prediction.workload import Workload
from gateway.routing.state.backend import BackendState
from gateway.routing.state.target import TargetState


class Catalog:
    def __init__(self, config: Config, traits: Mapping[str, EngineTraits], earlier: "Catalog | None" = None) -> None:
        """`traits` has an entry for each enabled backend. Building a catalog changes none of `earlier`'s state."""
        self.config = config
        states = _States(earlier)
        specs = {name: BackendSpec(name, config.backends[name], traits[name]) for name in traits}
        backend_states = {name: states.of_backend(spec) for name, spec in specs.items()}

        self.targets: list[Target] = []
        on_backend: dict[str, list[Target]] = {name: [] for name in specs}
        for spec in target_specs(config, specs):
            backend = backend_states[spec.id.backend]
            target = Target(spec, states.of_target(spec, backend), backend, states.of_model(spec.id.model))
            self.targets.append(target)
            on_backend[spec.id.backend].append(target)

        self.backends = {name: RoutedBackend(specs[name], backend_states[name], on_backend[name]) for name in specs}
        self.names = Names(config.models, self.targets)


class _Deployment(NamedTuple):
    """While all of these stay, a target keeps its state. Its variant may be renamed."""

    model: str
    backend: BackendState
    checkpoint: str
    served_name: str

    @classmethod
    def of(cls, spec: TargetSpec, backend: BackendState) -> "_Deployment":
        return cls(spec.id.model, backend, spec.checkpoint, spec.served_name)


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
        if earlier and is_same_engine(earlier.spec.settings, spec.settings):
            return earlier.state
        return BackendState(spec.settings)

    def of_target(self, spec: TargetSpec, backend: BackendState) -> TargetState:
        unclaimed = self._unclaimed[_Deployment.of(spec, backend)]
        return unclaimed.pop(0) if unclaimed else TargetState()

    def of_model(self, model: str) -> Workload:
        return self._workloads[model]
