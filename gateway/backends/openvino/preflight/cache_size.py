"""How large the cache is, in the scheduler's blocks and in bytes."""

import math
from dataclasses import dataclass

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint
from gateway.backends.openvino.preflight.devices import Device
from gateway.config.openvino import OpenVinoBackendConfig

NPU_CONTEXT = 4096  # An NPU compiles for a fixed length, which the MAX_PROMPT_LEN property changes.
_GPU_BLOCK_TOKENS = 16
_CPU_BLOCK_TOKENS = 32
_FLOAT_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
_MIN_TOKENS_PER_STATE = 256
_MAX_TOKENS_PER_STATE = 2048


@dataclass(frozen=True)
class CacheSize:
    context: int  # No sequence may be longer than this.
    tokens: int  # All sequences together may hold this many tokens.
    kv_blocks: int
    state_blocks: int  # Each block holds the linear-attention state of one sequence at one position.
    blocks_per_state: int  # The prefix cache keeps that state once in this many KV blocks.
    total_bytes: int


def size_cache(checkpoint: Checkpoint, device: Device, config: OpenVinoBackendConfig) -> CacheSize:
    context = min(checkpoint.context, config.cache_tokens)
    if checkpoint.pooling_task:  # It reads each text once, and keeps nothing.
        return CacheSize(context, tokens=0, kv_blocks=0, state_blocks=0, blocks_per_state=0, total_bytes=0)
    if device.is_npu:
        context = min(context, int(config.properties.get("MAX_PROMPT_LEN", NPU_CONTEXT)))
    tokens = min(config.cache_tokens, context * config.slots)

    block_tokens = _GPU_BLOCK_TOKENS if device.is_gpu else _CPU_BLOCK_TOKENS
    block_bytes = block_tokens * _kv_bytes_per_token(checkpoint, _kv_precision(device, config))
    kv_blocks = math.ceil(tokens / block_tokens) + config.slots  # Each sequence ends in a partly used block.

    state_bytes = _state_bytes(checkpoint)
    blocks_per_state = _blocks_per_state(state_bytes, block_bytes, block_tokens)
    state_blocks = 0
    if state_bytes:
        state_blocks = config.slots
        if config.batches:  # The prefix cache exists only with batching.
            state_blocks += math.ceil(kv_blocks / blocks_per_state)

    return CacheSize(
        context=context,
        tokens=tokens,
        kv_blocks=kv_blocks,
        state_blocks=state_blocks,
        blocks_per_state=blocks_per_state,
        total_bytes=kv_blocks * block_bytes + state_blocks * state_bytes,
    )


def _kv_precision(device: Device, config: OpenVinoBackendConfig) -> str:
    default = "u8" if device.is_cpu and config.batches else "f16"
    return str(config.properties.get("KV_CACHE_PRECISION", default)).lower()


def _kv_bytes_per_token(checkpoint: Checkpoint, precision: str) -> int:
    """Each setting has a second name in configs that follow GPT-2's."""
    heads = checkpoint.number("num_attention_heads", "n_head", default=1)
    kv_heads = checkpoint.number("num_key_value_heads", default=heads)
    hidden_size = checkpoint.number("hidden_size", "n_embd")
    head_size = checkpoint.number("head_dim", default=hidden_size // heads)
    attention_layers = checkpoint.number("num_hidden_layers", "n_layer") - checkpoint.linear_attention_layers
    # The factor of 2 counts a key and a value.
    return 2 * attention_layers * kv_heads * _head_bytes(head_size, precision)


def _head_bytes(head_size: int, precision: str) -> int:
    if precision in _FLOAT_BYTES:
        return head_size * _FLOAT_BYTES[precision]
    scales_and_zero_points_bytes = head_size // 8 + 4
    return head_size + scales_and_zero_points_bytes


def _state_bytes(checkpoint: Checkpoint) -> int:
    """The linear-attention state of one sequence. It is 0 for a model that has no such layers."""
    key_heads = checkpoint.number("linear_num_key_heads")
    key_size = checkpoint.number("linear_key_head_dim")
    value_heads = checkpoint.number("linear_num_value_heads")
    value_size = checkpoint.number("linear_value_head_dim")
    recurrent_values = value_heads * key_size * value_size
    convolution_channels = 2 * key_heads * key_size + value_heads * value_size
    convolution_values = convolution_channels * checkpoint.number("linear_conv_kernel_dim")
    return checkpoint.linear_attention_layers * (recurrent_values + convolution_values) * _FLOAT_BYTES["f32"]


def _blocks_per_state(state_bytes: int, block_bytes: int, block_tokens: int) -> int:
    """Spaces the kept states so that they take about as much memory as the KV cache, within fixed bounds."""
    for_equal_memory = state_bytes // max(1, block_bytes)
    fewest = _MIN_TOKENS_PER_STATE // block_tokens
    most = _MAX_TOKENS_PER_STATE // block_tokens
    return min(max(for_equal_memory, fewest), most)
