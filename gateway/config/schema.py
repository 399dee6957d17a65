"""The config file's shape. docs/configuration.md describes each key."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator

from gateway.config.base import AnyCase, Name, OneOrMany, Seconds, Section, lower_case, short_for
from gateway.config.openvino import OpenVinoBackendConfig
from gateway.config.paths import locate
from gateway.config.problem import Keys
from gateway.config.quality import Quality, Recovery, RecoveryOrPaths
from gateway.config.remote import HttpBackendConfig, LiteLlmBackendConfig
from gateway.config.server import Server
from gateway.errors import ClientError
from gateway.wire.request import LENGTH_FIELDS, Input, length_limit

BackendConfig = HttpBackendConfig | LiteLlmBackendConfig | OpenVinoBackendConfig
PolicyName = Literal["predicted", "least-busy", "round-robin"]

Inputs = Annotated[list[Annotated[Input, AnyCase]], OneOrMany]

# Configs with only these kinds date from before the rule that embeddings do not mix.
FIRST_RELEASE_EMBEDDING_KINDS = {"vllm", "sglang", "llamacpp", "docker-model-runner", "fastflowlm", "openai", "litellm"}
FIRST_RELEASE_KINDS = {*FIRST_RELEASE_EMBEDDING_KINDS, "openvino"}

_FIELDS_WITHOUT_DEFAULT = ("model", "messages", "prompt", "input", "stream", "stream_options")


class VariantName(NamedTuple):
    model: str
    variant: str

    def __str__(self) -> str:
        return f"{self.model}:{self.variant}"

    @property
    def config_keys(self) -> Keys:
        """Where the variant stands in the file."""
        return ("models", self.model, "variants", self.variant)


def _lower_kind(backend: Any) -> Any:
    """The kind picks a backend's section, so its case and default are settled before any field is validated."""
    if isinstance(backend, dict):
        return backend | {"kind": lower_case(backend.get("kind")) or "auto"}
    return backend


class Routing(Section):
    policy: Annotated[PolicyName, AnyCase] = "predicted"
    max_queue: NonNegativeInt = 1024
    queue_timeout_s: Seconds = 600
    max_turn_s: Seconds | None = None  # By default it follows from the learned times to stop and load.
    calibration: Annotated[list[Path], OneOrMany] = []


class RequestDefaults(Section):
    defaults: dict[str, Any] = {}

    @field_validator("defaults")
    @classmethod
    def _only_options(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        for name in _FIELDS_WITHOUT_DEFAULT:
            if name in defaults:
                raise ValueError(f"`{name}` cannot have a default")
        return defaults

    @field_validator("defaults")
    @classmethod
    def _usable_length_limit(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        """Dispatch reads the limit, and a bad one would be blamed on each client. A number in quotes is taken."""
        for name in LENGTH_FIELDS:
            value = defaults.get(name)
            if isinstance(value, str) and value.removeprefix("-").isdecimal():
                defaults[name] = int(value)
        try:
            length_limit(defaults)
        except ClientError as error:
            raise ValueError(error.message.removesuffix(".")) from None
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
    variants: dict[Name, VariantConfig] = {}  # Without any, it is served by the backends that list its name.
    aliases: Annotated[list[Name], OneOrMany] = []
    fallbacks: Annotated[list[Name], OneOrMany] = []
    reference: Name | None = None
    min_quality: Recovery | None = None
    mix_embeddings: bool | None = None


class Config(Section):
    """A whole config. Validating one reads no file."""

    version: Literal[1, "1"] = 1
    server: Server = Server()
    routing: Routing = Routing()
    backends: dict[Name, Annotated[BackendConfig, Field(discriminator="kind"), BeforeValidator(_lower_kind)]]
    models: dict[Name, ModelConfig] = {}
    _folder: Path = Path()
    _qualities: dict[VariantName, Quality] = {}

    def model_post_init(self, context: Path | None, /) -> None:
        """The context of a validation is the folder of the config file, if there is one."""
        if context is not None:
            self._folder = context

    def discovers(self, backend: str) -> bool:
        """Whether a backend serves each model that it lists. By default it does if the config has no variants."""
        settings = self.backends[backend]
        if not isinstance(settings, HttpBackendConfig):
            return False
        if settings.discover is None:
            return not any(model.variants for model in self.models.values())
        return settings.discover

    def variant_names(self) -> Iterator[VariantName]:
        for model, settings in self.models.items():
            for variant in settings.variants:
                yield VariantName(model, variant)

    def variant(self, name: VariantName) -> VariantConfig:
        return self.models[name.model].variants[name.variant]

    def targets_on(self, backend: str) -> Iterator[tuple[VariantName, TargetConfig]]:
        for name in self.variant_names():
            for target in self.variant(name).backends:
                if target.backend == backend:
                    yield name, target

    def checkpoints_on(self, backend: str) -> dict[str, str]:
        """The checkpoint behind each name that is routed to a backend."""
        checkpoints = {}
        for name, target in self.targets_on(backend):
            variant = self.variant(name)
            checkpoints[served_name(variant, target)] = self.locate_checkpoint(variant.checkpoint)
        return checkpoints

    def locate(self, path: str) -> Path:
        """Where a path in the config points."""
        return locate(path, self._folder)

    def locate_checkpoint(self, checkpoint: str) -> str:
        """The path of a checkpoint on the disk. Any other, such as a repository on the hub, keeps its name."""
        path = self.locate(checkpoint)
        is_on_disk = os.path.exists(path)  # noqa: PTH110 - Path.exists raises on a name that is too long.
        if is_on_disk or checkpoint.startswith((".", "~")):
            return str(path)
        return checkpoint

    def reference_variant(self, model: str) -> VariantName | None:
        """The variant that a model's `reference` names. There is none if it is not set, or is a record's path."""
        reference = self.models[model].reference
        if reference is None:
            return None
        if reference in self.models[model].variants:
            return VariantName(model, reference)
        return next((name for name in self.variant_names() if str(name) == reference), None)

    def stated_quality(self, name: VariantName) -> Quality:
        """What the config itself says of a variant's quality, without any record."""
        given = self.variant(name).quality
        reference = self.reference_variant(name.model)
        reference_name = str(reference) if reference else None
        if isinstance(given, float):
            return Quality(given, "config", reference_name)
        if name == reference:
            return Quality(1.0, "reference", reference_name)
        return Quality(reference=reference_name)

    def quality_of(self, model: str, variant: str) -> Quality:
        """Records count only in a config that `load_config` returned."""
        name = VariantName(model, variant)
        if name in self._qualities:
            return self._qualities[name]
        return self.stated_quality(name)

    def with_qualities(self, qualities: dict[VariantName, Quality]) -> Self:
        """A copy that knows the qualities that were worked out from records."""
        config = self.model_copy()
        config._qualities = qualities
        return config


def served_name(variant: VariantConfig, target: TargetConfig) -> str:
    """The name by which a target's engine knows the variant."""
    return target.served_name or variant.served_name or variant.checkpoint
