"""The config file's shape. docs/configuration.md describes each key."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator

from gateway.config.base import AnyCase, Name, OneOrMany, Seconds, Section, short_for
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.config.quality import Qualities, Quality, Recovery, RecoveryOrPaths
from gateway.config.remote import HttpBackendConfig, LiteLlmBackendConfig
from gateway.config.server import Server
from gateway.wire.request import Input

BackendConfig = HttpBackendConfig | LiteLlmBackendConfig | OpenVinoBackendConfig
PolicyName = Literal["predicted", "least-busy", "round-robin"]

Inputs = Annotated[list[Annotated[Input, AnyCase]], OneOrMany]


def _lower_kind(backend: Any) -> Any:
    if isinstance(backend, dict) and isinstance(backend.get("kind"), str):
        return backend | {"kind": backend["kind"].strip().lower()}
    return backend


class Routing(Section):
    policy: Annotated[PolicyName, AnyCase] = "predicted"
    max_queue: NonNegativeInt = 1024
    queue_timeout_s: Seconds = 600
    calibration: Annotated[list[Path], OneOrMany] = []


class RequestDefaults(Section):
    defaults: dict[str, Any] = {}

    @field_validator("defaults")
    @classmethod
    def _only_options(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        for name in ("model", "messages", "prompt", "input", "stream", "stream_options"):
            if name in defaults:
                raise ValueError(f"`{name}` cannot have a default")
        return defaults


class Placement(Section):
    """What a variant, or one of its targets, may say of itself."""

    served_name: Name | None = None
    inputs: Inputs | None = None
    context: PositiveInt | None = None


class TargetConfig(Placement):
    backend: Name


class VariantConfig(Placement, RequestDefaults):
    checkpoint: Name
    backends: Annotated[list[Annotated[TargetConfig, short_for("backend")]], Field(min_length=1), OneOrMany]
    quality: RecoveryOrPaths | None = None


class ModelConfig(RequestDefaults):
    variants: Annotated[dict[Name, VariantConfig], Field(min_length=1)]
    aliases: Annotated[list[Name], OneOrMany] = []
    fallbacks: Annotated[list[Name], OneOrMany] = []
    reference: Name | None = None
    min_quality: Recovery | None = None


class Config(Section):
    version: Literal[1, "1"] = 1
    server: Server = Server()
    routing: Routing = Routing()
    backends: dict[Name, Annotated[BackendConfig, Field(discriminator="kind"), BeforeValidator(_lower_kind)]]
    models: Annotated[dict[Name, ModelConfig], Field(min_length=1)]
    _folder: Path = Path()  # the file's own
    _qualities: dict[tuple[str, str], Quality] = {}

    def model_post_init(self, context: Path | None, /) -> None:
        self._folder = context or Path()
        self._qualities = Qualities(self.models, self._folder).read()

    def quality_of(self, model: str, variant: str) -> Quality:
        return self._qualities[model, variant]

    def checkpoints_on(self, backend: str) -> dict[str, str]:
        """The checkpoint behind each name that is routed to a backend."""
        return {
            served_name(variant, target): self._locate(variant.checkpoint)
            for model in self.models.values()
            for variant in model.variants.values()
            for target in variant.backends
            if target.backend == backend
        }

    def _locate(self, checkpoint: str) -> str:
        path = self._folder / os.path.expanduser(checkpoint)  # noqa: PTH111 - pathlib's raises on an unknown user
        return str(path) if checkpoint.startswith((".", "~")) or os.path.exists(path) else checkpoint  # noqa: PTH110


def served_name(variant: VariantConfig, target: TargetConfig) -> str:
    return target.served_name or variant.served_name or variant.checkpoint
