"""A fleet as a plan knows it, and the changes that a user can ask about."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gateway.config.schema import Config, ModelConfig, Routing
from gateway.config.without_file import unused_name
from gateway.errors import ConfigError
from gateway.routing.catalog.specs import TargetId
from gateway.routing.job import Tenant
from gateway.routing.prediction.work import Rates
from planner.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class PlannedTarget:
    id: TargetId
    checkpoint: str
    context: int | None
    quality: float | None
    rates: Rates | None  # It is None if the target has never been measured.
    largest_batch: int = 0  # The rates rest on batches and prompts up to these sizes.
    longest_prompt_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class PlannedBackend:
    name: str
    role: str
    max_concurrency: int | None
    slots: int | None
    cache_tokens: int | None
    schedule: Schedule
    targets: Sequence[PlannedTarget]


@dataclass(frozen=True, kw_only=True)
class PlannedFleet:
    backends: Sequence[PlannedBackend]
    routing: Routing
    models: dict[str, ModelConfig]  # Their variants are not used, because the targets stand for them.
    tenants: dict[str, Tenant] = field(default_factory=dict)
    notices: Sequence[str] = ()

    @property
    def targets(self) -> list[PlannedTarget]:
        return [target for backend in self.backends for target in backend.targets]

    def changed(self, added: Sequence[str], removed: Sequence[str]) -> "PlannedFleet":
        """Each name in `added` brings one more backend like that one. Raises ConfigError."""
        backends = {backend.name: backend for backend in self.backends}
        for name in (*added, *removed):
            if name not in backends:
                raise ConfigError(f"There is no backend `{name}` in service. The fleet has {', '.join(backends)}.")
        for name in added:
            twin = unused_name(name, backends)
            targets = [replace(target, id=target.id._replace(backend=twin)) for target in backends[name].targets]
            backends[twin] = replace(backends[name], name=twin, targets=targets)
        return replace(self, backends=[backend for name, backend in backends.items() if name not in removed])

    def config(self) -> Config:
        """A config that routes as this fleet's does. Nothing connects to its addresses."""
        backends = {
            backend.name: {"url": "simulated", "role": backend.role, "max_concurrency": backend.max_concurrency}
            for backend in self.backends
        }
        models: dict[str, dict[str, Any]] = {
            name: model.model_dump(include={"aliases", "fallbacks", "min_quality"}) | {"variants": {}}
            for name, model in self.models.items()
        }
        for target in self.targets:
            empty: dict[str, Any] = {"checkpoint": target.checkpoint, "quality": target.quality, "backends": []}
            variant = models[target.id.model]["variants"].setdefault(target.id.variant, empty)
            variant["backends"].append({"backend": target.id.backend, "context": target.context})
        return Config.model_validate({"backends": backends, "models": models, "routing": self.routing})
