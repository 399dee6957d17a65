"""The names that a request's `model` may hold, and what each one selects."""

import difflib
import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.config.schema import ModelConfig
from gateway.errors import MAX_QUOTED_CHARS, NotFound
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.discovery import UNCONFIGURED
from gateway.routing.catalog.patterns import Patterns, has_wildcard
from gateway.routing.catalog.selection import Selection, shortfalls
from gateway.routing.catalog.target import Target

_Groups = dict[str, list[Target]]

_NAMES_COMPARED = 20  # Comparing a mistyped name closely with each of thousands would hold up the event loop.


class Names:
    def __init__(
        self, models: Mapping[str, ModelConfig], targets: Sequence[Target], backends: Mapping[str, RoutedBackend]
    ) -> None:
        self._backends = backends
        by_model: _Groups = {model: [] for model in models}
        for target in targets:
            by_model[target.id.model].append(target)

        unpinned: dict[str, Selection] = {}
        for model, settings in models.items():
            selection = _select_model(model, models, by_model)
            unpinned[model] = selection
            for alias in settings.aliases:
                unpinned[alias] = replace(selection, name=alias)

        by_name = {name: by_model[selection.model] for name, selection in unpinned.items()}
        by_variant = _by_variant(by_name)
        configured = [target for target in targets if not target.spec.is_discovered]
        by_checkpoint = _by_checkpoint(configured)

        # Where two readings of a name clash, the later one here wins. So a whole configured name wins over one that
        # must be split, and a model wins over a checkpoint.
        backend_pins = _backend_pins(by_variant | by_checkpoint | by_name)
        self._selections = backend_pins | _variant_pins(by_variant | by_checkpoint) | unpinned
        # A name that an engine lists must not lead a request away from the backend to which it is pinned.
        self._selections |= {name: pin for name, pin in backend_pins.items() if models.get(name) is UNCONFIGURED}

        self._patterns = Patterns(alias for settings in models.values() for alias in settings.aliases)

        listed = [name for name in unpinned if name in models or not has_wildcard(name)]
        listed += [target.id.variant_name for target in configured]
        listed += [name for backend in backends.values() for name in backend.listed or ()]
        selections = [self._selections[name] for name in dict.fromkeys(listed)]
        self.listed = [selection for selection in selections if selection.all_targets]

    def __contains__(self, name: object) -> bool:
        """Whether it is a name here without the help of a pattern."""
        return name in self._selections

    def resolve(self, name: str) -> Selection:
        """All names that match a pattern share the selection that is named after it. Nothing of a client's is kept."""
        selection = self._selections.get(name) or self._by_pattern(name)
        if selection:
            return selection
        name = name[:MAX_QUOTED_CHARS]
        raise NotFound(f"The model `{name}` does not exist. {self._hint_for(name)}", param="model")

    def _hint_for(self, name: str) -> str:
        letters = set(name)
        roughly_alike = heapq.nsmallest(
            _NAMES_COMPARED, self._selections, key=lambda other: abs(len(other) - len(name)) + len(letters ^ set(other))
        )
        similar = difflib.get_close_matches(name, roughly_alike, n=1)
        hint = f"Did you mean `{similar[0]}`?" if similar else "GET /v1/models lists the names."
        if any(backend.spec.discovers and backend.listed is None for backend in self._backends.values()):
            return f"Some backend has not listed its models yet. {hint}"
        return hint

    def _by_pattern(self, name: str) -> Selection | None:
        """An ending is a pin only if it names a backend or a variant. Providers' names end in `@DATE` or `:0`."""
        backend_pin = ""
        head, at, backend = name.rpartition("@")
        if at and backend in self._backends:
            if head in self._selections:
                return None  # The name is known, and that backend does not serve it.
            name, backend_pin = head, f"@{backend}"

        head, colon, variant = name.rpartition(":")
        pattern = self._patterns.best_for(head) if colon and head not in self._selections else None
        if pattern and f"{pattern}:{variant}" in self._selections:
            return self._selections.get(f"{pattern}:{variant}{backend_pin}")

        pattern = self._patterns.best_for(name)
        return self._selections.get(pattern + backend_pin) if pattern else None


def _select_model(model: str, models: Mapping[str, ModelConfig], by_model: _Groups) -> Selection:
    settings = models[model]
    below_floor: dict[Target, str] = {}
    for owner in (model, *settings.fallbacks):
        # A fallback must meet its own model's floor as well as this one's.
        floors = [floor for floor in (settings.min_quality, models[owner].min_quality) if floor is not None]
        if floors:
            below_floor |= shortfalls(_without_manual(by_model[owner]), max(floors))

    selection = Selection(
        name=model,
        model=model,
        targets=_without_manual(by_model[model]),
        fallbacks=[_without_manual(by_model[fallback]) for fallback in settings.fallbacks],
        min_quality=settings.min_quality,
    )
    return selection.without(below_floor)


def _by_variant(by_name: _Groups) -> _Groups:
    groups = defaultdict(list)
    for name, targets in by_name.items():
        for target in targets:
            groups[f"{name}:{target.id.variant}"].append(target)
    return dict(groups)


def _by_checkpoint(targets: Sequence[Target]) -> _Groups:
    """Where models share a checkpoint on a backend, the first one stands for it, and its defaults apply."""
    groups: dict[str, dict[str, Target]] = defaultdict(dict)
    for target in targets:
        groups[target.spec.checkpoint].setdefault(target.id.backend, target)
    return {checkpoint: list(by_backend.values()) for checkpoint, by_backend in groups.items()}


def _backend_pins(groups: _Groups) -> dict[str, Selection]:
    pinned = defaultdict(list)
    for name, targets in groups.items():
        for target in targets:
            pinned[f"{name}@{target.id.backend}"].append(target)
    return {
        name: Selection(name=name, model=targets[0].id.model, targets=targets, pins_backend=True)
        for name, targets in pinned.items()
    }


def _variant_pins(groups: _Groups) -> dict[str, Selection]:
    """A manual backend is reached by its own name, or by a variant that lives nowhere else."""
    return {
        name: Selection(name=name, model=targets[0].id.model, targets=_without_manual(targets) or targets)
        for name, targets in groups.items()
    }


def _without_manual(targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if target.role != "manual"]
