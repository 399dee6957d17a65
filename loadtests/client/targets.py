"""Turns `--target` values into targets that are up and can take the workload."""

from collections import Counter
from typing import NamedTuple, Self

from gateway.stored.status import BackendStatus
from loadtests.client.bare_server import bare_target
from loadtests.client.gateway import GatewayClient, ModelCard, ServedTarget
from loadtests.errors import Failure, TargetSkipped, UsageError
from loadtests.records.run import BenchTarget
from loadtests.workload.conversations import BenchWorkload


def is_bare(spec: str) -> bool:
    """Whether a `--target` value is NAME=URL, a server that is measured without a gateway."""
    return "=" in spec


def needs_gateway(specs: list[str]) -> bool:
    return not specs or not all(is_bare(spec) for spec in specs)


class FoundTargets(NamedTuple):
    usable: list[BenchTarget]
    skipped: dict[str, str]  # This has the reason for each one that is left out, by its name.

    @property
    def notices(self) -> list[str]:
        return [f"Skipped {name}: {reason}." for name, reason in self.skipped.items()]

    def or_fail(self) -> Self:
        if not self.usable:
            raise Failure("\n".join([*self.notices, "No target is left to measure."]))
        return self


def resolve(specs: list[str], gateway: GatewayClient | None, workload: BenchWorkload) -> FoundTargets:
    """No specs means all of the gateway's targets, or those of the model whose part of a mixed log is played."""
    served = gateway.targets() if gateway else []
    if not specs:
        traced = [each for each in served if each.target.model in workload.models]
        specs = [each.target.name for each in traced or served]
    targets = []
    skipped = {}
    for spec in dict.fromkeys(specs):
        name, _, url = spec.partition("=")
        try:
            if gateway and not is_bare(spec):
                targets.append(_gateway_target(gateway, name, served, workload))
            else:
                targets.append(bare_target(name, url))
        except TargetSkipped as reason:
            skipped[spec if name in skipped else name or url] = str(reason)
    return FoundTargets(_with_unique_names(targets), skipped)


def _with_unique_names(targets: list[BenchTarget]) -> list[BenchTarget]:
    """Bare servers that share a name get their addresses added. Two spellings of one address are one target."""
    uses = Counter(target.name for target in targets)
    by_name = {}
    for target in targets:
        if uses[target.name] > 1 and not target.gateway:
            _scheme, _, address = target.url.removesuffix("/v1").partition("://")
            target.name = f"{target.name}@{address}"
        by_name[target.name] = target
    return list(by_name.values())


def _gateway_target(
    gateway: GatewayClient, name: str, served: list[ServedTarget], workload: BenchWorkload
) -> BenchTarget:
    card = gateway.card(name)
    if not card:
        known = ", ".join(each.target.name for each in served)
        raise UsageError(f"The gateway has no `{name}`. Its targets are {known}. A bare server is NAME=URL.")
    matches = [each for each in served if each.target.name in card.targets]
    if not card.up:
        problem = matches[0].target.problem if matches else None
        raise TargetSkipped(f"it is down ({problem})" if problem else "it is down")
    _check_fit(card, workload)

    backends = {match.backend.name: match.backend for match in matches}
    target = BenchTarget(
        name=name,
        url=f"{gateway.url}/v1",
        model=name,
        gateway=gateway.url,
        needs_key=True,
        engine="routed",
        busy=sum(_open_requests(backend) for backend in backends.values()),
    )
    if len(matches) == 1:
        target.engine = matches[0].backend.kind
        target.checkpoint = matches[0].target.checkpoint
    if len(card.variants) == 1:
        target.quality = card.quality
        target.quality_source = card.quality_source
        target.reference = card.reference
    return target


def _open_requests(backend: BackendStatus) -> int:
    """The engine's own count includes requests that bypass the gateway, but it lags behind the gateway's."""
    if not backend.engine:
        return backend.inflight
    return max(backend.inflight, backend.engine.running + (backend.engine.waiting or 0))


def _check_fit(card: ModelCard, workload: BenchWorkload) -> None:
    media = workload.profile.media
    if media and card.inputs and media not in card.inputs:
        raise TargetSkipped(f"it takes no {media} input")
    context = card.max_model_len
    needed = workload.fewest_tokens
    if context and needed > context:
        advice = "; --shrink makes sessions smaller" if workload.sessions else ""
        raise TargetSkipped(f"its context is {context} tokens, and the shortest request needs {needed}{advice}")
