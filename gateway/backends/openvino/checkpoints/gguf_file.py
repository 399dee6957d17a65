"""Reads a GGUF file as a checkpoint."""

import mmap
import struct
from pathlib import Path

from gateway.backends.openvino.checkpoints.checkpoint import DEFAULT_CONTEXT, Checkpoint, Unloadable
from gateway.backends.openvino.checkpoints.files import DOWNLOAD_REMEDY, EXPORT_REMEDY, checked_size, refuse_lfs_pointer
from gateway.backends.openvino.checkpoints.gguf_header import MAGIC, GgufHeader, read_header

MAX_CONTEXT = 8192  # OpenVINO's GGUF tokenizer silently cuts longer prompts.
_ARCHITECTURES = ("llama", "qwen2", "qwen3")

# From the names of config.json to those of GGUF, which come after the architecture's name and a dot.
_METADATA_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "num_experts": "expert_count",
}


def read_gguf_file(path: Path) -> Checkpoint:
    refuse_lfs_pointer(path)
    header = _checked_header(path)
    architecture = header.metadata.get("general.architecture")
    if architecture not in _ARCHITECTURES:
        supported = ", ".join(_ARCHITECTURES)
        raise Unloadable(f"OpenVINO reads GGUF only for {supported}, not {architecture}: use an IR build")
    config = {name: header.metadata.get(f"{architecture}.{key}") for name, key in _METADATA_KEYS.items()}
    context = header.metadata.get(f"{architecture}.context_length", DEFAULT_CONTEXT)
    config["max_position_embeddings"] = min(context, MAX_CONTEXT)
    return Checkpoint(config, weights_bytes=checked_size(path, header.file_bytes), path=path)


def _checked_header(path: Path) -> GgufHeader:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise Unloadable(
                f"{path.name} is not a GGUF file: for OpenVINO IR give the folder; otherwise {EXPORT_REMEDY}"
            )
        if path.suffix != ".gguf":
            raise Unloadable(f"OpenVINO reads a GGUF file only if its name ends in .gguf: rename {path.name}")
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return read_header(data)
        except (struct.error, ValueError, KeyError, OverflowError):
            raise Unloadable(f"{path.name} is truncated or damaged: {DOWNLOAD_REMEDY}") from None
