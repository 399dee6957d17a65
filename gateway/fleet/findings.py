"""What `paceline check` finds: which backends can serve, and where the config and the running engines disagree."""

import asyncio
from collections.abc import Iterator

from msgspec import Struct

from gateway.fleet.fleet import Fleet
from gateway.fleet.health_log import first_few
from gateway.fleet.member import Member
from gateway.routing.catalog.backend import RoutedBackend
from gateway.routing.catalog.catalog import Catalog
from gateway.routing.catalog.target import Target
from gateway.wire.probe import Probe, ServedModel

_HOW_TO_REPORT_LOAD = {"llamacpp": "start it with `--metrics`", "vllm": "start it without `--disable-log-stats`"}


class TargetFindings(Struct, kw_only=True):
    name: str
    context: int | None
    inputs: list[str] | None
    cold: bool
    problem: str | None


class BackendFindings(Struct, kw_only=True):
    name: str
    kind: str
    optional: bool
    ok: bool
    problem: str | None
    limit: int | None
    reports_load: bool
    targets: list[TargetFindings]
    mistakes: list[str]
    warnings: list[str]


class Findings(Struct, kw_only=True):
    ok: bool
    backends: list[BackendFindings]
    disabled: list[str]
    errors: list[str]
    warnings: list[str]


async def examine(fleet: Fleet) -> Findings:
    """Probes each backend of a fleet that was not started, and closes the fleet."""
    try:
        await asyncio.gather(*(member.check() for member in fleet.members.values()))
        fleet.discover()
    finally:
        await fleet.close()

    catalog = fleet.catalog
    backends = [_of_backend(member) for member in fleet.members.values()]
    errors = [*_unmet_floors(catalog), *_unlisted_models(catalog)]
    return Findings(
        ok=not errors and all(backend.ok or backend.optional for backend in backends),
        backends=backends,
        disabled=[name for name in catalog.config.backends if name not in catalog.backends],
        errors=errors,
        warnings=[*_unserved_models(catalog), *_unlike_references(catalog)],
    )


def _of_backend(member: Member) -> BackendFindings:
    backend = member.routed
    probe = backend.state.last_probe
    warnings = list(member.backend.warnings)
    mistakes = list(_mistakes(backend, probe)) if probe else []
    if probe:
        warnings += _disagreements(backend, probe)
    configured = [target for target in backend.targets if not target.spec.is_discovered]
    return BackendFindings(
        name=backend.spec.name,
        kind=backend.kind,
        optional=backend.spec.settings.optional,
        ok=backend.condition.is_up and not mistakes and all(target.is_up for target in configured),
        problem=backend.state.condition.problem,
        limit=backend.state.capacity.known_limit,
        reports_load=probe is not None and probe.load is not None,
        targets=[_of_target(target) for target in backend.targets],
        mistakes=mistakes,
        warnings=warnings,
    )


def _of_target(target: Target) -> TargetFindings:
    return TargetFindings(
        name=str(target.id),
        context=target.context,
        inputs=sorted(target.inputs) if target.inputs else None,
        cold=target.state.is_cold,
        problem=target.state.condition.problem,
    )


def _mistakes(backend: RoutedBackend, probe: Probe) -> Iterator[str]:
    yield from probe.mistakes
    if not probe.mistakes and backend.spec.discovers and probe.listed is None and not backend.state.lifecycle:
        yield "It gives no model list, so nothing can be discovered: correct `url`, or name its models under `models`."


def _disagreements(backend: RoutedBackend, probe: Probe) -> Iterator[str]:
    settings = backend.spec.settings
    yield from probe.warnings
    if not backend.targets and not backend.spec.discovers:
        yield "No variant lists this backend."
    if backend.listed is not None and not backend.listed:
        yield "It lists no models yet. Each is served as soon as it is listed."
    was_asked = not probe.mistakes and not settings.is_managed  # A check starts no engine.
    if was_asked and not probe.load and backend.kind in _HOW_TO_REPORT_LOAD:
        yield f"It reports no load, so requests that others send it go unseen: {_HOW_TO_REPORT_LOAD[backend.kind]}."
    if probe.slots and settings.max_concurrency and settings.max_concurrency > probe.slots:
        yield f"`max_concurrency` is {settings.max_concurrency}, but the engine runs {probe.slots} at once."

    for target in backend.targets:
        configured = target.spec
        reported = probe.models.get(configured.served_name, ServedModel())
        if configured.context and reported.context and configured.context > reported.context:
            yield f"{target.id} has `context: {configured.context}`, but the engine allows {reported.context}."
        if configured.inputs and reported.inputs and not configured.inputs <= reported.inputs:
            lacking = " and ".join(sorted(configured.inputs - reported.inputs))
            yield f"{target.id} has {lacking} among its `inputs`, but the engine has not."


def _unmet_floors(catalog: Catalog) -> Iterator[str]:
    for model in catalog.config.models:
        selection = catalog.names.resolve(model)
        reasons = [f"{target.id} {why}" for target, why in selection.below_floor.items() if target.id.model == model]
        if reasons and not selection.targets:
            yield f"`min_quality` leaves `{model}` no target: {'; '.join(reasons)}. Lower it, or run `paceline eval`."


def _unlisted_models(catalog: Catalog) -> Iterator[str]:
    """A model with no variants waits to be discovered. That is a mistake only once every list is known."""
    listings = [backend.listed for backend in catalog.backends.values() if backend.spec.discovers]
    names = list(dict.fromkeys(name for listing in listings for name in listing or ()))
    if None in listings or not names:
        return
    for model, settings in catalog.config.models.items():
        if not settings.variants and model not in names:
            yield f"No backend lists `{model}`; they list {first_few(names)}. Use such a name, or give it `variants`."


def _unserved_models(catalog: Catalog) -> Iterator[str]:
    served = {target.id.model for target in catalog.targets}
    for model in catalog.config.models:
        if model not in served:
            yield f"No enabled backend serves the model `{model}`."


def _unlike_references(catalog: Catalog) -> Iterator[str]:
    """A floor holds for fallbacks too, whose quality may be a share of some other score."""
    references = {target.id.model: target.spec.quality.reference for target in catalog.targets}
    for model, settings in catalog.config.models.items():
        if settings.min_quality is None:
            continue
        for fallback in settings.fallbacks:
            if references.get(fallback) not in (None, references.get(model)):
                yield f"The fallback `{fallback}` has another `reference` than `{model}`, so a floor says little of it."
