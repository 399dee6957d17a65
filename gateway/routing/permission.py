"""What the names of models mean to a key that may use only some of them. `None` stands for all models."""

import contextlib
from dataclasses import replace

from gateway.errors import MAX_QUOTED_CHARS, NotFound
from gateway.routing.catalog.names import Names
from gateway.routing.catalog.selection import Selection

Permitted = frozenset[str] | None


def resolve(names: Names, name: str, permitted: Permitted) -> Selection:
    """A forbidden name gets the same answer as an unknown one, and neither suggests another name."""
    if permitted is None:
        return names.resolve(name)
    with contextlib.suppress(NotFound):
        if selection := _within(names.resolve(name), permitted):
            return selection
    message = f"The model `{name[:MAX_QUOTED_CHARS]}` does not exist for this key. GET /v1/models lists the names."
    raise NotFound(message, param="model")


def listed(names: Names, permitted: Permitted) -> list[Selection]:
    if permitted is None:
        return names.listed
    return [narrowed for selection in names.listed if (narrowed := _within(selection, permitted))]


def _within(selection: Selection, permitted: frozenset[str]) -> Selection | None:
    """A selection may span models, through its fallbacks or a checkpoint that they share."""
    if all(target.id.model in permitted for target in (*selection.all_targets, *selection.below_floor)):
        return selection if selection.model in permitted else None

    targets = [target for target in selection.targets if target.id.model in permitted]
    model = targets[0].id.model if targets else selection.model
    if model not in permitted:
        return None
    return replace(
        selection,
        model=model,
        targets=targets,
        fallbacks=[group for group in selection.fallbacks if all(target.id.model in permitted for target in group)],
        below_floor={target: why for target, why in selection.below_floor.items() if target.id.model in permitted},
    )
