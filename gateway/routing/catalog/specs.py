"""The facts that one config gives about its backends and targets. They never change."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from gateway.config.quality import Quality
from gateway.config.remote import HttpBackendConfig
from gateway.config.schema import BackendConfig, Config, served_name
from gateway.wire.defaults import merge_fields
from gateway.wire.request import Input, Request


class EngineTraits(Protocol):
    """What routing must know of the code that talks to an engine. A `Backend` has both."""

    @property
    def streams_only(self) -> bool: ...

    def objection(self, request: Request) -> str | None: ...


@dataclass(frozen=True, eq=False)
class BackendSpec:
    name: str
    settings: BackendConfig
    traits: EngineTraits
    discovers: bool

    @property
    def url(self) -> str | None:
        return None if self.settings.kind == "openvino" else self.settings.url


class TargetId(NamedTuple):
    """It names a target under any config, and prints as users write it."""

    model: str
    variant: str
    backend: str

    def __str__(self) -> str:
        return f"{self.variant_name}@{self.backend}"

    @property
    def variant_name(self) -> str:
        return f"{self.model}:{self.variant}"


@dataclass(frozen=True, eq=False)
class TargetSpec:
    id: TargetId
    backend: BackendSpec
    checkpoint: str
    served_name: str
    defaults: Mapping[str, Any]
    inputs: frozenset[Input] | None
    context: int | None
    quality: Quality
    mix_embeddings: bool | None
    is_discovered: bool = False

    @cached_property
    def engine_id(self) -> str:
        """What a speed belongs to, through a reload or a restart, whatever the config calls it.

        It is a digest, because a command may hold a key.
        """
        settings = self.backend.settings
        launch = (settings.command, sorted(settings.env.items())) if isinstance(settings, HttpBackendConfig) else None
        facts = (_address(settings), launch, self.checkpoint, self.served_name)
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def is_same_backend(one: BackendConfig, other: BackendConfig) -> bool:
    """While its kind and its address stay, a backend keeps its open requests, its limit and its health.

    One that the gateway starts is the same while its name stays, so that its new process waits for the old to end.
    """
    if one.is_managed or other.is_managed:
        return one.is_managed == other.is_managed
    return one.kind == other.kind and _address(one) == _address(other)


def _address(settings: BackendConfig) -> str | None:
    return settings.device if settings.kind == "openvino" else settings.url


def target_specs(config: Config, backends: Mapping[str, BackendSpec]) -> Iterator[TargetSpec]:
    """The targets on these backends, in the config's order."""
    for model_name, model in config.models.items():
        for variant_name, variant in model.variants.items():
            for placement in variant.backends:
                if placement.backend not in backends:
                    continue
                inputs = placement.inputs or variant.inputs
                yield TargetSpec(
                    id=TargetId(model_name, variant_name, placement.backend),
                    backend=backends[placement.backend],
                    checkpoint=variant.checkpoint,
                    served_name=served_name(variant, placement),
                    defaults=merge_fields(model.defaults, variant.defaults),
                    inputs=frozenset(inputs) if inputs else None,
                    context=placement.context or variant.context,
                    quality=config.quality_of(model_name, variant_name),
                    mix_embeddings=model.mix_embeddings,
                )
