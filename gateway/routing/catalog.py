"""The names that a request's `model` may hold, and the targets that each one means."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gateway.config.schema import Config, served_name
from gateway.errors import ClientError, NotFound
from gateway.routing.targets import BackendState, Target
from gateway.routing.workload import Workload
from gateway.wire.defaults import merge_fields


@dataclass(frozen=True)
class Selection:
    name: str
    model: str
    targets: list[Target]
    fallbacks: tuple[list[Target], ...] = ()
    pins_backend: bool = False
    floor: float | None = None  # the configured one
    below_floor: dict[Target, str] = field(default_factory=dict)  # what a quality floor took out, and why
    request_floor: float | None = None

    @cached_property
    def groups(self) -> tuple[list[Target], ...]:
        return self.targets, *self.fallbacks

    @cached_property
    def backends(self) -> set[BackendState]:
        return {target.backend for group in self.groups for target in group}

    def at_least(self, floor: float | None) -> "Selection":
        """For a request's own floor, which holds for a pin too and cannot lower the configured one."""
        if floor is None:
            return self
        groups, below = self.groups, dict(self.below_floor)
        targets, *fallbacks = [_meeting(floor, group, below) for group in groups]
        if any(groups) and not (targets or any(fallbacks)):
            reasons = dict.fromkeys(f"{one.model}:{one.variant} {below[one]}" for group in groups for one in group)
            message = f"No variant of `{self.name}` meets `x-paceline-min-quality`: {'; '.join(reasons)}."
            raise ClientError(message, code="min_quality_unmet")
        return replace(self, targets=targets, fallbacks=tuple(fallbacks), below_floor=below, request_floor=floor)


class Catalog:
    def __init__(self, config: Config, backends: Mapping[str, BackendState], earlier: Iterable[Target] = ()) -> None:
        """`backends` holds the enabled ones. What `earlier` targets have learned is kept."""
        learned = _group((target.model, target) for target in earlier)
        by_model = {name: _targets_of(config, name, backends, learned.get(name, [])) for name in config.models}
        self.targets = [target for targets in by_model.values() for target in targets]

        models = {
            name: _unpinned(config, name, model, by_model)
            for model, settings in config.models.items()
            for name in (model, *settings.aliases)
        }
        whole = {name: by_model[selection.model] for name, selection in models.items()}
        variants = _group((f"{name}:{target.variant}", target) for name in whole for target in whole[name])
        # Where models share a checkpoint on a backend, the first one's defaults apply.
        first = {(target.checkpoint, target.backend): target for target in reversed(self.targets)}
        checkpoints = _group((one.checkpoint, one) for one in self.targets if first[one.checkpoint, one.backend] is one)
        on_backend = _group(
            (f"{name}@{target.backend.name}", target)
            for name, targets in (variants | checkpoints | whole).items()
            for target in targets
        )
        # Later entries win: a whole configured name over one that must be split, and a model over a checkpoint.
        self._selections = {
            name: Selection(name, group[0].model, group, (), True) for name, group in on_backend.items()
        }
        self._selections |= {name: _variant_pin(name, group) for name, group in (variants | checkpoints).items()}
        self._selections |= models
        self.listed = [
            *(selection for selection in models.values() if selection.targets or any(selection.fallbacks)),
            *(
                self._selections[name]
                for name in dict.fromkeys(f"{one.model}:{one.variant}" for one in self.targets)
                if name not in models
            ),
        ]

    def resolve(self, name: str) -> Selection:
        if selection := self._selections.get(name):
            return selection
        name = name[:200]
        close = difflib.get_close_matches(name, self._selections, n=1)
        hint = f"Did you mean `{close[0]}`?" if close else "GET /v1/models lists the names."
        raise NotFound(f"The model `{name}` does not exist. {hint}", param="model")


def _targets_of(config: Config, name: str, backends: Mapping[str, BackendState], earlier: list[Target]) -> list[Target]:
    model, workload = config.models[name], earlier[0].workload if earlier else Workload()
    known = {(target.backend, target.checkpoint, target.served_name): target for target in earlier}
    targets = []
    for variant_name, variant in model.variants.items():
        for placement in (one for one in variant.backends if one.backend in backends):
            key = backends[placement.backend], variant.checkpoint, served_name(variant, placement)
            inputs = placement.inputs or variant.inputs
            targets.append(
                replace(
                    known.get(key) or Target(name, variant_name, *key, workload),
                    variant=variant_name,
                    defaults=merge_fields(model.defaults, variant.defaults),
                    configured_inputs=frozenset(inputs) if inputs else None,
                    configured_context=placement.context or variant.context,
                    quality=config.quality_of(name, variant_name),
                )
            )
    return targets


def _unpinned(config: Config, name: str, model: str, by_model: Mapping[str, list[Target]]) -> Selection:
    """A fallback must meet its own model's floor as well as this one's."""
    below: dict[Target, str] = {}

    def routed(owner: str) -> list[Target]:
        floors = [floor for one in (model, owner) if (floor := config.models[one].min_quality) is not None]
        targets = [target for target in by_model[owner] if target.backend.role != "manual"]
        return _meeting(max(floors), targets, below) if floors else targets

    settings = config.models[model]
    targets, *fallbacks = map(routed, (model, *settings.fallbacks))
    return Selection(name, model, targets, tuple(fallbacks), floor=settings.min_quality, below_floor=below)


def _meeting(floor: float, targets: list[Target], below: dict[Target, str]) -> list[Target]:
    """Adds the others to `below`."""
    for target in targets:
        if (recovery := target.quality.recovery) is None:
            below[target] = f"has no measured quality, and the floor is {floor:g}"
        elif recovery < floor:
            below[target] = f"has a quality of {recovery:g}, below the floor of {floor:g}"
    return [target for target in targets if target not in below]


def _group(pairs: Iterable[tuple[str, Target]]) -> dict[str, list[Target]]:
    groups = defaultdict(list)
    for name, target in pairs:
        groups[name].append(target)
    return dict(groups)


def _variant_pin(name: str, targets: list[Target]) -> Selection:
    """A manual backend is reached by its own name, or by a variant that lives nowhere else."""
    routed = [target for target in targets if target.backend.role != "manual"]
    return Selection(name, targets[0].model, routed or targets)
