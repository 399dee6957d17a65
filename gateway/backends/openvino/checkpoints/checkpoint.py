"""What is known of a checkpoint without loading it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gateway.wire.request import Input

PoolingMode = Literal["CLS", "MEAN", "LAST_TOKEN"]  # These are OpenVINO's names.

DEFAULT_CONTEXT = 2048  # A checkpoint that states no context length gets this one.
_VIDEO_MODEL_TYPES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "llava_next_video")


class Unloadable(Exception):
    """The message is one line with the cause and the remedy. Waiting will not help."""


@dataclass(frozen=True)
class PoolingTask:
    """What a model that does not generate is for."""

    endpoint: Literal["embeddings", "rerank"]
    max_tokens: int  # This is for one text, or for a query with one document.
    mode: PoolingMode = "CLS"  # This is how an embedding model makes one vector from those of its tokens.
    normalizes: bool = False


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]  # The config comes from config.json, or from a GGUF file's metadata put in the same terms.
    weights_bytes: int
    vision: bool = False
    pooling_task: PoolingTask | None = None  # A model that generates has None.
    path: Path | None = None  # The path is None until the checkpoint is downloaded.
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def text_config(self) -> dict[str, Any]:
        return text_config(self.config)

    def number(self, *names: str, default: int = 0) -> int:
        """A size from the language model's config, under the first of its names that is set."""
        for name in names:
            if self.text_config.get(name):
                return int(self.text_config[name])
        return default

    @property
    def context(self) -> int:
        positions = self.number("max_position_embeddings", "n_positions", default=DEFAULT_CONTEXT)
        return min(positions, self.pooling_task.max_tokens) if self.pooling_task else positions

    @property
    def is_moe(self) -> bool:
        return any(self.text_config.get(name) for name in ("num_experts", "num_local_experts", "n_routed_experts"))

    @property
    def linear_attention_layers(self) -> int:
        layer_types: list[str] = self.text_config.get("layer_types", [])
        return layer_types.count("linear_attention")

    @property
    def inputs(self) -> frozenset[Input]:
        if not self.vision:
            return frozenset({"text"})
        if str(self.config.get("model_type")).startswith(_VIDEO_MODEL_TYPES):
            return frozenset({"text", "image", "video"})
        return frozenset({"text", "image"})


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's settings, without nulls. A vision model nests them in its config."""
    nested = config.get("text_config") or config.get("llm_config") or {}
    return {name: value for name, value in (config | nested).items() if value is not None}
