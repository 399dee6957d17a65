"""Writing a checkpoint as GGUF, with a model of a few numbers. The built-in model's tests load a real result."""

import json
import struct

import gguf
import numpy as np
import pytest

from gateway.backends.openvino.checkpoints.quantize import write_gguf

CONFIG = {
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "rope_theta": 10000.0,
    "rms_norm_eps": 1e-5,
}
TOKENIZER = {"added_tokens": [{"content": "<s>", "id": 0}], "model": {"vocab": {"a": 1, "aa": 2}, "merges": ["a a"]}}
TOKENIZER_CONFIG = {"bos_token": "<s>", "eos_token": "<s>", "chat_template": "{{ messages }}"}


def write_safetensors(file, tensors, dtype):
    header = {}
    data = b""
    for name, values in tensors.items():
        stored = gguf.quantize(values, gguf.GGMLQuantizationType[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    header_json = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(header_json)) + header_json + data)


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_weights_keep_their_values_and_rotary_halves_are_interleaved(tmp_path, dtype):
    for name, document in {"config": CONFIG, "tokenizer": TOKENIZER, "tokenizer_config": TOKENIZER_CONFIG}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    norm = np.arange(-16, 16, dtype=np.float32) / 4
    query = np.repeat(np.float32([[1], [2], [3], [4]]), 32, axis=1)
    tensors = {"model.norm.weight": norm, "model.layers.0.self_attn.q_proj.weight": query}
    write_safetensors(tmp_path / "model.safetensors", tensors, dtype)

    write_gguf(tmp_path, tmp_path / "model.gguf", "Q8_0")

    stored = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    written = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in stored}
    assert np.array_equal(written["output_norm.weight"], norm)
    assert written["blk.0.attn_q.weight"][:, 0] == pytest.approx([1, 3, 2, 4], rel=0.01)
