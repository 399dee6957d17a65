"""The targets that one name stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gateway.errors import ClientError
from gateway.routing.catalog.target import Target
from gateway.routing.state.backend import BackendState


@dataclass(frozen=True, kw_only=True)
class Selection:
    name: str
    model: str
    targets: Sequence[Target]
    fallbacks: Sequence[Sequence[Target]] = ()  # These are the targets of each fallback model, in order.
    pins_backend: bool = False
    min_quality: float | None = None  # This is the floor in the config.
    below_floor: Mapping[Target, str] = field(default_factory=dict)  # A quality floor took these out.

    @cached_property
    def all_targets(self) -> list[Target]:
        return [target for group in (self.targets, *self.fallbacks) for target in group]

    @cached_property
    def backends(self) -> frozenset[BackendState]:
        return frozenset(target.backend for target in self.all_targets)

    def at_least(self, floor: float | None) -> "Selection":
        """Applies a request's own floor. It holds for a pin too, and cannot lower the floor in the config."""
        if floor is None:
            return self
        below = shortfalls(self.all_targets, floor)
        narrowed = self.without(below)
        if self.all_targets and not narrowed.all_targets:
            reasons = dict.fromkeys(f"{target.id.variant_name} {reason}" for target, reason in below.items())
            message = f"No variant of `{self.name}` meets `x-paceline-min-quality`: {'; '.join(reasons)}."
            raise ClientError(message, code="min_quality_unmet")
        return narrowed

    def without(self, below_floor: Mapping[Target, str]) -> "Selection":
        if not below_floor:
            return self

        def keep(targets: Sequence[Target]) -> list[Target]:
            return [target for target in targets if target not in below_floor]

        return replace(
            self,
            targets=keep(self.targets),
            fallbacks=[keep(group) for group in self.fallbacks],
            below_floor={**self.below_floor, **below_floor},
        )


def shortfalls(targets: Sequence[Target], floor: float) -> dict[Target, str]:
    """The targets that do not meet a quality floor, each with the reason."""
    reasons = {}
    for target in targets:
        recovery = target.spec.quality.recovery
        if recovery is None:
            reasons[target] = f"has no measured quality, and the floor is {floor:g}"
        elif recovery < floor:
            reasons[target] = f"has a quality of {recovery:g}, below the floor of {floor:g}"
    return reasons
