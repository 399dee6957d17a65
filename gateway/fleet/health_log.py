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
        self._listed: set[str] = set()
        self._mistakes: Sequence[str] = ()
        self._has_noted = False

    def note(self, backend: RoutedBackend) -> None:
        self._note_listing(backend)
        self._note_own_condition(backend)
        self._note_targets(backend)
        self._note_mistakes(backend)
        self._has_noted = True

    def _note_listing(self, backend: RoutedBackend) -> None:
        listed = backend.listed or ()
        if added := [name for name in listed if name not in self._listed]:
            log.info("Backend %s (%s) lists %s.", backend.spec.name, backend.kind, first_few(added))
        if removed := sorted(self._listed.difference(listed)):
            log.info("Backend %s no longer lists %s.", backend.spec.name, first_few(removed))
        self._listed = set(listed)

    def _note_own_condition(self, backend: RoutedBackend) -> None:
        condition = backend.state.condition
        if condition != self._own_condition and not condition.is_up:
            log.warning("Backend %s is down: %s", backend.spec.name, condition.problem)
        self._own_condition = condition

    def _note_targets(self, backend: RoutedBackend) -> None:
        earlier, self._conditions = self._conditions, _conditions(backend)
        if not backend.state.condition.is_up:
            return
        changed: dict[Condition, list[str]] = {}
        for target, condition in self._conditions.items():
            if condition != earlier.get(target, UP):
                changed.setdefault(condition, []).append(target.variant_name)
        for condition, variants in changed.items():
            if not condition.is_up:
                log.warning("Backend %s cannot serve %s: %s", backend.spec.name, first_few(variants), condition.problem)
            elif self._has_noted:  # That it serves from the start is no news.
                log.info("Backend %s is serving %s.", backend.spec.name, first_few(variants))

    def _note_mistakes(self, backend: RoutedBackend) -> None:
        if probe := backend.state.last_probe:
            for mistake in probe.mistakes:
                if mistake not in self._mistakes:
                    log.warning("Backend %s: %s", backend.spec.name, mistake)
            self._mistakes = probe.mistakes


def first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown


def _conditions(backend: RoutedBackend) -> dict[TargetId, Condition]:
    return {target.id: target.probed_condition for target in backend.targets}
