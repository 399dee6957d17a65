"""How large the cache is, in the scheduler's blocks and in bytes."""

import math
from dataclasses import dataclass
from typing import Any

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint
from gateway.backends.openvino.preflight.devices import Device
from gateway.config.openvino import OpenVinoBackendConfig

NPU_CONTEXT = 4096  # an NPU compiles for a fixed length; the MAX_PROMPT_LEN property changes it
_VALUE_BYTES = {"f32": 4, "f16": 2, "bf16": 2}


@dataclass(frozen=True)
class CacheSize:
    context: int
    tokens: int
    kv_blocks: int
    state_blocks: int  # each holds the linear-attention state of one sequence at one position
    blocks_per_state: int  # how often that state is kept for the prefix cache
    total_bytes: int


def size_cache(checkpoint: Checkpoint, device: Device, config: OpenVinoBackendConfig) -> CacheSize:
    model = checkpoint.text_config
    context = min(checkpoint.context, config.cache_tokens)
    if device.name.startswith("NPU"):
        context = min(context, int(config.properties.get("MAX_PROMPT_LEN", NPU_CONTEXT)))
    block_tokens = 16 if device.is_gpu else 32
    tokens = min(config.cache_tokens, context * config.slots)
    kv_blocks = math.ceil(tokens / block_tokens) + config.slots  # each sequence ends in a partly used block

    compressed = device.name == "CPU" and config.batches
    precision = str(config.properties.get("KV_CACHE_PRECISION", "u8" if compressed else "f16")).lower()
    linear_layers = model.get("layer_types", []).count("linear_attention")
    block_bytes = block_tokens * _token_bytes(model, linear_layers, precision)
    state_bytes = _state_bytes(model, linear_layers)
    # Kept states may take as much memory as the KV cache, but lie 256 to 2,048 tokens apart.
    blocks_per_state = min(max(state_bytes // max(1, block_bytes), 256 // block_tokens), 2048 // block_tokens)
    kept_states = math.ceil(kv_blocks / blocks_per_state) if config.batches else 0
    state_blocks = config.slots + kept_states if state_bytes else 0
    total_bytes = kv_blocks * block_bytes + state_blocks * state_bytes
    return CacheSize(context, tokens, kv_blocks, state_blocks, blocks_per_state, total_bytes)


def _token_bytes(model: dict[str, Any], linear_layers: int, precision: str) -> int:
    heads = model.get("num_attention_heads") or model.get("n_head", 1)
    head_size = model.get("head_dim") or (model.get("hidden_size") or model.get("n_embd", 0)) // heads
    layers = (model.get("num_hidden_layers") or model.get("n_layer", 0)) - linear_layers
    # Quantised values carry scales and zero points.
    head_bytes = head_size * _VALUE_BYTES[precision] if precision in _VALUE_BYTES else head_size * 9 // 8 + 4
    return int(2 * layers * model.get("num_key_value_heads", heads) * head_bytes)


def _state_bytes(model: dict[str, Any], linear_layers: int) -> int:
    key_heads, value_heads = model.get("linear_num_key_heads", 0), model.get("linear_num_value_heads", 0)
    key_size, value_size = model.get("linear_key_head_dim", 0), model.get("linear_value_head_dim", 0)
    convolution = (2 * key_heads * key_size + value_heads * value_size) * model.get("linear_conv_kernel_dim", 0)
    return int(4 * linear_layers * (value_heads * key_size * value_size + convolution))
