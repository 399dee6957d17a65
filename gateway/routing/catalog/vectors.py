"""Keeps a name's embeddings on one checkpoint. Vectors from two cannot be compared, and nothing would show it."""

from collections.abc import Sequence

from gateway.config.schema import FIRST_RELEASE_EMBEDDING_KINDS, FIRST_RELEASE_KINDS
from gateway.errors import ClientError
from gateway.routing.catalog.selection import Selection
from gateway.routing.catalog.target import Target

_PINS_SHOWN = 4
_OTHER_WEIGHTS = "has other weights, whose embeddings would not match"


def for_embeddings(selection: Selection) -> Selection:
    """Leaves out the targets that have other weights. Raises ClientError if the name does not say which are meant."""
    targets = selection.targets or selection.all_targets
    if not targets or targets[0].spec.mix_embeddings:
        return selection

    if targets[0].spec.mix_embeddings is None and _was_always_served(targets):
        allowed = {_weights(target) for target in selection.all_targets if _always_had_embeddings(target)}
    else:
        allowed = {_weights(target) for target in targets}
        if len(allowed) > 1:
            raise _needs_a_pin(selection.name, targets)
    others = [target for target in selection.all_targets if _weights(target) not in allowed]
    return selection.without(dict.fromkeys(others, _OTHER_WEIGHTS)) if others else selection


def _weights(target: Target) -> tuple[str, str | None]:
    """A name that an engine lists does not tell which build is behind it."""
    return target.spec.checkpoint, target.id.backend if target.spec.is_discovered else None


def _was_always_served(targets: Sequence[Target]) -> bool:
    """The first release had no such rule, and what it served goes on being served from the same checkpoints."""
    is_as_of_then = all(target.spec.backend.settings.kind in FIRST_RELEASE_KINDS for target in targets)
    return is_as_of_then and any(map(_always_had_embeddings, targets))


def _always_had_embeddings(target: Target) -> bool:
    return not target.spec.is_discovered and target.spec.backend.settings.kind in FIRST_RELEASE_EMBEDDING_KINDS


def _needs_a_pin(name: str, targets: Sequence[Target]) -> ClientError:
    pins = list(dict.fromkeys(f"`{_pin(target)}`" for target in targets))
    return ClientError(
        f"`{name}` may stand for different weights, whose embeddings cannot be compared. "
        f"Ask for {' or '.join(pins[:_PINS_SHOWN])}, or set `mix_embeddings: true` on the model in the config.",
        code="pin_required",
        param="model",
    )


def _pin(target: Target) -> str:
    return f"{target.id.model}@{target.id.backend}" if target.spec.is_discovered else target.id.variant_name
