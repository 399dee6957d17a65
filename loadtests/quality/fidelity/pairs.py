"""Decides which build is compared with which. A reference may be one that only the folder still holds."""

from dataclasses import dataclass
from typing import Self

from msgspec import Struct

from loadtests.client.gateway import GatewayClient
from loadtests.errors import UsageError
from loadtests.quality.variants import Variant, choose_lineup


class Build(Struct, frozen=True, kw_only=True):
    """A pin that has come to serve another checkpoint, or from another kind of engine, is another build."""

    pin: str
    model: str
    variant: str
    checkpoint: str
    engine: str

    @classmethod
    def of(cls, variant: Variant) -> Self:
        return cls(
            pin=variant.pin,
            model=variant.model,
            variant=variant.variant,
            checkpoint=variant.checkpoint,
            engine=variant.backend_kinds[0],
        )


class Pair(Struct, frozen=True):
    target: Build
    reference: Build

    @property
    def is_floor(self) -> bool:
        """A reference against itself gives the noise floor."""
        return self.target == self.reference

    @property
    def floor(self) -> "Pair":
        return Pair(self.reference, self.reference)


@dataclass(frozen=True)
class Entrant:
    """A variant that the gateway serves now, and the pair in which it is the target."""

    variant: Variant
    pair: Pair


def choose_entrants(
    gateway: GatewayClient, names: list[str], reference_name: str | None, stored: list[Build]
) -> list[Entrant]:
    """The references come first. Those that are `stored` win over the gateway's."""
    named = [one for one in stored if reference_name in (one.pin, f"{one.model}:{one.variant}", one.variant)]
    if len(named) > 1:
        raise UsageError(f"--reference {reference_name} could be {' or '.join(one.pin for one in named)}; name one.")
    lineup = choose_lineup(gateway, names, None if named else reference_name, per_backend=True)

    entrants = []
    for variant in lineup.variants:
        usable = named if reference_name else [one for one in stored if one.model == variant.model]
        reference = usable[0] if usable else Build.of(lineup.reference_of(variant))
        entrants.append(Entrant(variant, Pair(Build.of(variant), reference)))
    return sorted(entrants, key=lambda entrant: not entrant.pair.is_floor)
