"""Writes a Llama-architecture safetensors checkpoint as a GGUF file, which OpenVINO loads with no export."""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  # teaches numpy bfloat16
import numpy as np
from safetensors import safe_open


def write_gguf(source: Path, target: Path, scheme: str) -> None:
    """`scheme` is Q8_0 or Q4_0."""
    config = _read(source / "config.json")
    layers, heads, kv_heads = (config[f"num_{key}"] for key in ("hidden_layers", "attention_heads", "key_value_heads"))
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{scheme}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(layers)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    with safe_open(source / "model.safetensors", "numpy") as weights:
        for key in weights.keys():  # noqa: SIM118  # not iterable
            tensor = weights.get_tensor(key).astype(np.float32)
            name = str(names.get_name(key, try_suffixes=(".weight",)))
            if rotary_heads := heads if "q_proj" in key else kv_heads if "k_proj" in key else 0:
                # GGUF interleaves the two halves of each rotary head.
                tensor = tensor.reshape(rotary_heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            if tensor.ndim == 1:
                writer.add_tensor(name, tensor)
            else:
                # The embedding doubles as the output layer, which suffers most from 4 bits.
                kind = gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in key else scheme]
                writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer, settings = _read(source / "tokenizer.json"), _read(source / "tokenizer_config.json")
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_chat_template(settings["chat_template"])


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())
