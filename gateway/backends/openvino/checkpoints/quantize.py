"""Writes a Llama-architecture safetensors checkpoint as a GGUF file, which OpenVINO loads with no export."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from gateway.backends.openvino.checkpoints.files import read_json

_Weights = NDArray[np.float32]


def write_gguf(source: Path, target: Path, scheme: str) -> None:
    """`scheme` is Q8_0 or Q4_0."""
    config = read_json(source / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{scheme}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_architecture(writer, config)
    _add_tokenizer(writer, source)
    _add_tensors(writer, source / "model.safetensors", config, scheme)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = read_json(source / "tokenizer.json")
    settings = read_json(source / "tokenizer_config.json")
    special_ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special_ids
    tokens = sorted(ids, key=ids.get)
    token_types = [gguf.TokenType.CONTROL if token in special_ids else gguf.TokenType.NORMAL for token in tokens]
    # Older files write a merge as one string, and newer ones as a pair.
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    writer.add_token_merges(merges)
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_chat_template(settings["chat_template"])


def _add_tensors(writer: gguf.GGUFWriter, file: Path, config: dict[str, Any], scheme: str) -> None:
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, stored in SafetensorsLocal(file).tensors.items():
        name = str(gguf_names.get_name(source_name, try_suffixes=(".weight",)))
        weights = _read_weights(stored)
        if "q_proj" in source_name:
            weights = _interleave_halves(weights, config["num_attention_heads"])
        elif "k_proj" in source_name:
            weights = _interleave_halves(weights, config["num_key_value_heads"])

        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            # The embedding doubles as the output layer, which suffers most from 4 bits.
            quantization = gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in source_name else scheme]
            writer.add_tensor(name, gguf.quantize(weights, quantization), raw_dtype=quantization)


def _read_weights(stored: LocalTensor) -> _Weights:
    """Safetensors and GGUF have the same names for their floats: F32, F16 and BF16."""
    rows = np.asarray(stored.mmap_bytes()).reshape(*stored.shape[:-1], -1)
    return gguf.dequantize(rows, gguf.GGMLQuantizationType[stored.dtype])


def _interleave_halves(weights: _Weights, heads: int) -> _Weights:
    """Transformers stores the two halves of each rotary head one after the other, and GGUF interleaves them."""
    _, columns = weights.shape
    return weights.reshape(heads, 2, -1, columns).swapaxes(1, 2).reshape(weights.shape)
