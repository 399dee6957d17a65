"""The exporter's options, chosen from a checkpoint's config.json."""

from typing import Any

from gateway.backends.openvino.checkpoints.checkpoint import PoolingTask, Unloadable, text_config

_WIDTHS = ("hidden_size", "intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size", "n_embd")
_POOLING_TASKS = {"embeddings": "feature-extraction", "rerank": "text-classification"}
_DEFAULT_GROUP_SIZE = 128
_ONE_GROUP_PER_CHANNEL = -1


def exporter_options(config: dict[str, Any], weight_format: str, pooling_task: PoolingTask | None = None) -> list[str]:
    if pooling_task:
        # The exporter would choose sentence-transformers, whose graph OpenVINO's pipelines cannot run.
        options = ["--library", "transformers", "--task", _POOLING_TASKS[pooling_task.endpoint]]
    else:
        options = ["--task", _generating_task(config)]
    options += ["--weight-format", weight_format]
    if weight_format == "int4":
        group_size = _group_size(config)
        if group_size != _DEFAULT_GROUP_SIZE:
            options += ["--group-size", str(group_size)]
    return options


def _generating_task(config: dict[str, Any]) -> str:
    if "vision_config" in config:
        return "image-text-to-text"
    architectures = config.get("architectures") or []
    if any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in architectures):
        return "text-generation-with-past"
    raise Unloadable(
        "it is not a causal language model, a vision-language model, a cross-encoder, "
        "or an embedding model with the modules.json of sentence-transformers"
    )


def _group_size(config: dict[str, Any]) -> int:
    """Weights are quantised in groups, whose size must divide the width of every layer."""
    model = text_config(config)
    widths = [model[name] for name in _WIDTHS if isinstance(model.get(name), int)]
    for size in (_DEFAULT_GROUP_SIZE, 64, 32):
        if all(width % size == 0 for width in widths):
            return size
    return _ONE_GROUP_PER_CHANNEL
