"""The config file's shape. docs/configuration.md describes each key."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator

from gateway.config.base import AnyCase, Seconds, Section
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.config.remote import HeaderValue, HttpBackendConfig, LiteLlmBackendConfig
from gateway.wire.request import Input

BackendConfig = HttpBackendConfig | LiteLlmBackendConfig | OpenVinoBackendConfig
PolicyName = Literal["predicted", "least-busy", "round-robin"]

OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Name = Annotated[str, Field(min_length=1)]
Inputs = Annotated[list[Annotated[Input, AnyCase]], OneOrMany]


def short_for(key: str) -> BeforeValidator:
    """Lets a bare value stand for a mapping with that one key."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _lower_kind(backend: Any) -> Any:
    if isinstance(backend, dict) and isinstance(backend.get("kind"), str):
        return backend | {"kind": backend["kind"].strip().lower()}
    return backend


class ApiKey(Section):
    key: HeaderValue
    name: Name | None = None
    admin: bool = False

    @field_validator("key")
    @classmethod
    def _not_blank(cls, key: HeaderValue) -> HeaderValue:
        if not key.get_secret_value():
            raise ValueError("the key is blank")
        return key


class Server(Section):
    api_keys: Annotated[list[Annotated[ApiKey, short_for("key")]], OneOrMany] = []
    request_log: Literal["stdout", False] | Path = "stdout"
    grace_period_s: Seconds = 25  # under the 30 s after which Kubernetes kills

    @field_validator("request_log", mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        return False if value in ("off", "false") else value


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


class ModelConfig(RequestDefaults):
    variants: Annotated[dict[Name, VariantConfig], Field(min_length=1)]
    aliases: Annotated[list[Name], OneOrMany] = []
    fallbacks: Annotated[list[Name], OneOrMany] = []


class Config(Section):
    version: Literal[1] = 1
    server: Server = Server()
    routing: Routing = Routing()
    backends: dict[Name, Annotated[BackendConfig, Field(discriminator="kind"), BeforeValidator(_lower_kind)]]
    models: Annotated[dict[Name, ModelConfig], Field(min_length=1)]
    folder: Path = Field(Path(), exclude=True)  # the file's own, set by the loader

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
        path = self.folder / os.path.expanduser(checkpoint)  # noqa: PTH111 - pathlib's raises on an unknown user
        return str(path) if checkpoint.startswith((".", "~")) or os.path.exists(path) else checkpoint  # noqa: PTH110


def served_name(variant: VariantConfig, target: TargetConfig) -> str:
    return target.served_name or variant.served_name or variant.checkpoint
