"""Tells the operator what has changed on a backend, once for each change."""

import logging
from collections.abc import Sequence

from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.specs import TargetId
from gateway.routing.state.condition import UP, Condition

log = logging.getLogger(__name__)

_NAMES_SHOWN = 8


class HealthLog:
    def __init__(self, backend: RoutedBackend) -> None:
        self._own_condition = backend.state.condition
        self._conditions = _conditions(backend)
        self._mistakes: Sequence[str] = ()

    def note(self, backend: RoutedBackend, *, announce_recovery: bool) -> None:
        name = backend.spec.name
        own_condition = backend.state.condition
        if own_condition != self._own_condition and not own_condition.is_up:
            log.warning("Backend %s is down: %s", name, own_condition.problem)
        self._own_condition = own_condition

        conditions = _conditions(backend)
        changed: dict[Condition, list[str]] = {}
        for target, condition in conditions.items():
            if own_condition.is_up and condition != self._conditions.get(target, UP):
                changed.setdefault(condition, []).append(target.variant_name)
        self._conditions = conditions
        for condition, variants in changed.items():
            if not condition.is_up:
                log.warning("Backend %s cannot serve %s: %s", name, first_few(variants), condition.problem)
            elif announce_recovery:
                log.info("Backend %s is serving %s.", name, first_few(variants))

        if probe := backend.state.last_probe:
            for mistake in probe.mistakes:
                if mistake not in self._mistakes:
                    log.warning("Backend %s: %s", name, mistake)
            self._mistakes = probe.mistakes


def log_listing(before: RoutedBackend, after: RoutedBackend) -> None:
    earlier = set(before.listed or ())
    if added := [name for name in after.listed or () if name not in earlier]:
        log.info("Backend %s (%s) lists %s.", after.spec.name, after.kind, first_few(added))
    if removed := earlier.difference(after.listed or ()):
        log.info("Backend %s no longer lists %s.", after.spec.name, first_few(sorted(removed)))


def first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown


def _conditions(backend: RoutedBackend) -> dict[TargetId, Condition]:
    return {target.id: target.probed_condition for target in backend.targets}
