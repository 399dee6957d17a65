"""Turns `--target` and `--reference` into the variants to score."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from gateway.stored.status import TargetStatus
from loadtests.client.gateway import GatewayClient, ServedTarget
from loadtests.errors import Failure, UsageError


@dataclass(frozen=True, kw_only=True)
class Variant:
    pin: str  # This is MODEL:VARIANT, with @BACKEND if one was asked for.
    model: str
    variant: str
    checkpoint: str
    backend_kinds: list[str]
    needs_loading: bool = False  # The gateway starts and stops one of its engines.
    problem: str | None = None  # This says why none of its targets is up.
    configured_reference: str | None = None

    @property
    def name(self) -> str:
        return f"{self.model}:{self.variant}"


@dataclass(frozen=True)
class Lineup:
    """The variants of one run, and which of them each is compared with."""

    variants: list[Variant]
    common_reference: Variant | None = None

    @property
    def reachable(self) -> list[Variant]:
        return [variant for variant in self.variants if not variant.problem]

    def reference_of(self, variant: Variant) -> Variant:
        """The one from `--reference`, or the config's if that is in the run, or else the first of the same model."""
        if self.common_reference:
            return self.common_reference
        for other in self.variants:
            if other.name == variant.configured_reference:
                return other
        return next(other for other in self.variants if other.model == variant.model)


def choose_lineup(
    gateway: GatewayClient, names: list[str], reference_name: str | None, *, per_backend: bool = False
) -> Lineup:
    variants = find_variants(gateway, names, per_backend=per_backend)
    if reference_name:
        reference = _find_reference(gateway, reference_name, variants, per_backend)
        others = [variant for variant in variants if variant.pin != reference.pin]
        lineup = Lineup([reference, *others], reference)
    else:
        lineup = Lineup(variants)
    if not lineup.reachable:
        reasons = [f"{variant.pin} is down: {variant.problem}" for variant in lineup.variants]
        raise Failure("\n".join([*reasons, "Nothing to score."]))
    return lineup


def find_variants(gateway: GatewayClient, names: list[str], *, per_backend: bool = False) -> list[Variant]:
    """The variants that the names stand for. With no names, it is every variant.

    With `per_backend`, a variant that several backends serve is listed once for each.
    """
    served = gateway.targets()
    if not names:
        names = list(dict.fromkeys(one.target.model for one in served))
    backend_counts = Counter(_variant_name(one.target) for one in served)
    targets_by_pin: dict[str, list[ServedTarget]] = defaultdict(list)
    for name in names:
        found = _targets_named(name, served)
        if not found:
            known = ", ".join(one.target.name for one in served)
            raise UsageError(f"The gateway has no model, variant or checkpoint `{name}`. Its targets are {known}.")
        card = gateway.card(name)
        for one in _in_order(found, card.variants if card else []):
            is_split = per_backend and backend_counts[_variant_name(one.target)] > 1
            targets_by_pin[one.target.name if is_split else _pin(name, one)].append(one)
    return [_variant(pin, targets) for pin, targets in targets_by_pin.items()]


def _find_reference(gateway: GatewayClient, name: str, in_run: list[Variant], per_backend: bool) -> Variant:
    matches = [variant for variant in in_run if name in (variant.pin, variant.name, variant.variant)]
    if not matches:
        matches = find_variants(gateway, [name], per_backend=per_backend)
    if len(matches) > 1:
        raise UsageError(f"--reference {name} could be {' or '.join(match.pin for match in matches)}; name one.")
    return matches[0]


def _model_name(target: TargetStatus) -> str:
    return target.model


def _variant_name(target: TargetStatus) -> str:
    return f"{target.model}:{target.variant}"


def _checkpoint_name(target: TargetStatus) -> str:
    return target.checkpoint


_NAME_FORMS = (_model_name, _variant_name, _checkpoint_name)  # As in a request, a model wins over a checkpoint.


def _targets_named(name: str, served: list[ServedTarget]) -> list[ServedTarget]:
    for form in _NAME_FORMS:
        found = [one for one in served if name in (form(one.target), f"{form(one.target)}@{one.backend.name}")]
        if found:
            return found
    return []


def _pin(name: str, served: ServedTarget) -> str:
    """A target's pin has its backend only if the name that found it has."""
    names_no_backend = any(name == form(served.target) for form in _NAME_FORMS)
    return _variant_name(served.target) if names_no_backend else served.target.name


def _in_order(targets: list[ServedTarget], variant_names: list[str]) -> list[ServedTarget]:
    """The status lists targets by backend. This puts them in the order in which the config lists their variants."""
    positions = {name: position for position, name in enumerate(variant_names)}
    return sorted(targets, key=lambda one: positions.get(one.target.variant, len(positions)))


def _variant(pin: str, targets: list[ServedTarget]) -> Variant:
    first = targets[0].target
    is_up = any(one.target.up for one in targets)
    return Variant(
        pin=pin,
        model=first.model,
        variant=first.variant,
        checkpoint=first.checkpoint,
        backend_kinds=sorted({one.backend.kind for one in targets}),
        needs_loading=any(one.backend.lifecycle for one in targets),
        problem=None if is_up else first.problem,
        configured_reference=first.reference,
    )
