"""Finds the mistakes in a config that no single section shows."""

import os
from collections import Counter
from collections.abc import Iterator

from gateway.config.lifecycle import LifecycleSection
from gateway.config.paths import TLS_FILE_KEYS
from gateway.config.problem import ConfigProblem, suggestion
from gateway.config.remote import HttpBackendConfig
from gateway.config.schema import Config, served_name


def find_problems(config: Config) -> Iterator[ConfigProblem]:
    yield from _missing_tls_files(config)
    yield from _nothing_to_serve(config)
    yield from _taken_aliases(config)
    yield from _unknown_fallbacks(config)
    yield from _wrong_backend_lists(config)
    for name, backend in config.backends.items():
        # Only the embedded engine picks weights by the served name. To any other kind, a checkpoint is just a label.
        if backend.kind == "openvino" and backend.enabled:
            yield from _hidden_checkpoints(config, name)
    yield from _rival_residents(config)
    yield from _nowhere_to_wait(config)
    yield from _repeated_key_names(config)
    yield from _unknown_models_of_keys(config)


def _missing_tls_files(config: Config) -> Iterator[ConfigProblem]:
    for name, backend in config.backends.items():
        if not isinstance(backend, HttpBackendConfig):
            continue
        for key in TLS_FILE_KEYS:
            path = getattr(backend.tls, key)
            if path and not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
                yield ConfigProblem(("backends", name, "tls", key), "does not point to a file")


def _nothing_to_serve(config: Config) -> Iterator[ConfigProblem]:
    if any(map(config.discovers, config.backends)):
        return
    fix = "is required, unless a backend has `discover: true`"
    if not config.models:
        yield ConfigProblem(("models",), fix)
    for name, model in config.models.items():
        if not model.variants:
            yield ConfigProblem(("models", name, "variants"), fix)


def _taken_aliases(config: Config) -> Iterator[ConfigProblem]:
    owners = {name: name for name in config.models}
    for name, model in config.models.items():
        for alias in model.aliases:
            owner = owners.setdefault(alias, name)
            if owner != name:
                yield ConfigProblem(("models", name, "aliases"), f"`{alias}` already names the model `{owner}`")


def _unknown_fallbacks(config: Config) -> Iterator[ConfigProblem]:
    for name, model in config.models.items():
        others = [other for other in config.models if other != name]
        for fallback in model.fallbacks:
            if fallback in others:
                continue
            message = f"`{fallback}` is not another model"
            if others:
                message += f"; {suggestion(fallback, others)}"
            yield ConfigProblem(("models", name, "fallbacks"), message)


def _wrong_backend_lists(config: Config) -> Iterator[ConfigProblem]:
    for name in config.variant_names():
        keys = (*name.config_keys, "backends")
        mentions = Counter(target.backend for target in config.variant(name).backends)
        for backend, count in mentions.items():
            if backend not in config.backends:
                yield ConfigProblem(keys, f"no backend is called `{backend}`; {suggestion(backend, config.backends)}")
            elif count > 1:
                yield ConfigProblem(keys, f"`{backend}` is listed twice")


def _hidden_checkpoints(config: Config, backend: str) -> Iterator[ConfigProblem]:
    """Finds different checkpoints under one served name, of which the backend could load only one."""
    first_checkpoints: dict[str, str] = {}
    for name, target in config.targets_on(backend):
        variant = config.variant(name)
        served = served_name(variant, target)
        first = first_checkpoints.setdefault(served, variant.checkpoint)
        if not _are_same_weights(config, first, variant.checkpoint):
            yield ConfigProblem(
                (*name.config_keys, "backends"),
                f"on `{backend}`, the name `{served}` already stands for {first}; "
                f"give {variant.checkpoint} a `served_name` of its own",
            )


def _are_same_weights(config: Config, first: str, second: str) -> bool:
    """One folder may be written in several ways, or be reached through a link."""
    return os.path.realpath(config.locate_checkpoint(first)) == os.path.realpath(config.locate_checkpoint(second))


def _rival_residents(config: Config) -> Iterator[ConfigProblem]:
    residents: dict[str, str] = {}
    for name, backend in config.backends.items():
        if isinstance(backend, LifecycleSection) and backend.enabled and backend.group and backend.start == "always":
            first = residents.setdefault(backend.group, name)
            if first != name:
                message = f"`{first}` always runs in the group `{backend.group}`, and only one of a group can"
                yield ConfigProblem(("backends", name, "start"), message)


def _nowhere_to_wait(config: Config) -> Iterator[ConfigProblem]:
    managed = [name for name, backend in config.backends.items() if backend.enabled and backend.is_managed]
    if managed and not config.routing.max_queue:
        yield ConfigProblem(("routing", "max_queue"), f"must be above 0, or no request can wait for `{managed[0]}`")


def _repeated_key_names(config: Config) -> Iterator[ConfigProblem]:
    names = [key.name for key in config.server.api_keys if key.name]
    if len(set(names)) < len(names):
        yield ConfigProblem(("server", "api_keys"), "two keys have the same name")


def _unknown_models_of_keys(config: Config) -> Iterator[ConfigProblem]:
    """Where models are discovered, any name may yet become one."""
    if any(map(config.discovers, config.backends)):
        return
    known = [name for model, settings in config.models.items() for name in (model, *settings.aliases)]
    for index, key in enumerate(config.server.api_keys):
        for name in key.models or ():
            if name not in known:
                message = f"no model is called `{name}`; {suggestion(name, known)}"
                yield ConfigProblem(("server", "api_keys", index, "models"), message)
