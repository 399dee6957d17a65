"""Turns `--target` and `--reference` into the variants to score."""

from dataclasses import dataclass

from loadtests.client.gateway import GatewayClient, ServedTarget
from loadtests.errors import Failure, UsageError


@dataclass
class Variant:
    pin: str  # MODEL:VARIANT, and @BACKEND if one was asked for
    model: str
    variant: str
    checkpoint: str
    engines: list[str]
    problem: str | None  # why none of its targets is up
    reference: str | None  # the config's, and once chosen the pin of a variant in the run

    @property
    def name(self) -> str:
        return f"{self.model}:{self.variant}"


def named(gateway: GatewayClient, specs: list[str]) -> list[Variant]:
    """No specs means every variant."""
    served = gateway.targets()
    groups: dict[str, dict[str, ServedTarget]] = {}
    for spec in specs or dict.fromkeys(one.target.model for one in served):
        found = _meant(spec, served)
        if not found:
            known = ", ".join(one.target.name for one in served)
            raise UsageError(f"The gateway has no model, variant or checkpoint `{spec}`. Its targets are {known}.")
        card = gateway.card(spec)
        order = {name: at for at, name in enumerate(card.variants if card else [])}  # the config's
        for pin, one in sorted(found, key=lambda pair: order.get(pair[1].target.variant, len(order))):
            groups.setdefault(pin, {})[one.target.name] = one
    return [_variant(pin, list(targets.values())) for pin, targets in groups.items()]


def choose(gateway: GatewayClient, specs: list[str], reference: str | None) -> list[Variant]:
    """Each is compared with `reference`, or the config's if that is in the run, or else its model's first."""
    variants = named(gateway, specs)
    if reference:
        meant = [one for one in variants if reference in (one.pin, one.name, one.variant)]
        meant = meant or named(gateway, [reference])
        if len(meant) > 1:
            raise UsageError(f"--reference {reference} could be {' or '.join(one.pin for one in meant)}; name one.")
        reference = meant[0].pin
        variants = list({one.pin: one for one in [*meant, *variants]}.values())
    up = [one for one in variants if not one.problem]
    if not up:
        raise Failure("\n".join([*(f"{one.pin} is down: {one.problem}" for one in variants), "Nothing to score."]))
    for one in variants:
        candidates = [other for other in variants if other.name == one.reference]
        candidates += [other for other in variants if other.model == one.model]
        one.reference = reference or candidates[0].pin
    return variants


def _meant(spec: str, served: list[ServedTarget]) -> list[tuple[str, ServedTarget]]:
    """Each target that a name means, with its pin. As in a request, a model wins over a checkpoint."""
    for form in ("{0.model}", "{0.model}:{0.variant}", "{0.checkpoint}"):
        names = [(form.format(one.target), one) for one in served]
        found = [(f"{one.target.model}:{one.target.variant}", one) for name, one in names if spec == name]
        found += [(one.target.name, one) for name, one in names if spec == f"{name}@{one.backend.name}"]
        if found:
            return found
    return []


def _variant(pin: str, targets: list[ServedTarget]) -> Variant:
    first = targets[0].target
    engines = sorted({one.backend.kind for one in targets})
    problem = None if any(one.target.up for one in targets) else first.problem
    return Variant(pin, first.model, first.variant, first.checkpoint, engines, problem, first.reference)
