import json
import shutil

import gguf
import numpy as np
import pytest

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.checkpoints.sources import read_checkpoint
from gateway.backends.openvino.preflight import free_memory
from gateway.backends.openvino.preflight.assignment import assign_device
from gateway.backends.openvino.preflight.devices import CPU, Device, list_devices
from gateway.backends.openvino.preflight.free_memory import FreeMemory
from gateway.backends.openvino.preflight.memory import GIB, MemoryClaim, MemoryClaims
from gateway.config.openvino import OpenVinoBackendConfig
from tests.openvino.support import TINY

IGPU = Device("GPU.0", memory_bytes=48 * GIB)
ARC = Device("GPU.1", memory_bytes=24 * GIB, discrete=True, has_matrix_units=True)
QWEN_35B = Checkpoint(
    {
        "text_config": {
            "max_position_embeddings": 262144,
            "num_experts": 256,
            "num_hidden_layers": 40,
            "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 10,
            "num_attention_heads": 16,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 32,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_conv_kernel_dim": 4,
        }
    },
    weights_bytes=20 * GIB,
)


def settings(**keys):
    return OpenVinoBackendConfig(kind="openvino", **keys)


def plan(checkpoint=QWEN_35B, devices=(CPU, IGPU, ARC), **keys):
    return assign_device(checkpoint, list(devices), settings(**keys)).plan()


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TINY / "dense", tmp_path / "dense")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("openvino_language_model.bin", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("openvino_language_model.bin", lambda data: data[:-1], "bin is truncated"),
        ("openvino_language_model.xml", lambda data: data[:5000], "xml is truncated"),
        ("openvino_language_model.bin", None, "bin is missing"),
        ("openvino_tokenizer.xml", None, "openvino_tokenizer.xml is missing"),
        ("config.json", lambda _: b"{", "config.json is not a JSON object"),
    ],
)
def test_each_kind_of_damage_has_its_message(folder, name, change, message):
    if change:
        (folder / name).write_bytes(change((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    with pytest.raises(Unloadable, match=message):
        read_checkpoint(folder)


def test_safetensors_point_to_the_export_command(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(Unloadable, match=r"safetensors.*paceline export"):
        read_checkpoint(tmp_path)


def test_a_config_saved_with_a_bom_reads_the_same(folder):
    (folder / "config.json").write_bytes(b"\xef\xbb\xbf" + (folder / "config.json").read_bytes())
    assert read_checkpoint(folder).config == json.loads((TINY / "dense/config.json").read_text())


def test_a_newer_export_draws_a_warning(folder):
    assert read_checkpoint(folder).warnings == []
    graph = folder / "openvino_vision_embeddings_model.xml"
    graph.write_text(graph.read_text().replace('<Runtime_version value="2026', '<Runtime_version value="2099'))
    assert "exported by OpenVINO 2099" in read_checkpoint(folder).warnings[0]


def write_gguf(path, architecture):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(131072)
    writer.add_token_list(["a", "b"])
    writer.add_tensor("weight", np.zeros((4, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_gguf_files_are_read_and_checked(tmp_path):
    file = write_gguf(tmp_path / "a.gguf", "llama")
    assert read_checkpoint(file).context == 8192  # where OpenVINO's tokenizer would cut the prompt
    for length in (file.stat().st_size - 1, 40):
        file.write_bytes(file.read_bytes()[:length])
        with pytest.raises(Unloadable, match="truncated"):
            read_checkpoint(file)
    with pytest.raises(Unloadable, match="not qwen35moe"):
        read_checkpoint(write_gguf(file, "qwen35moe"))


def test_devices_are_read_from_their_properties():
    class Core:
        available_devices = ("CPU", "GPU.1")

        def get_property(self, device, name):
            if device == "CPU":
                raise RuntimeError("unsupported")
            return {
                "GPU_DEVICE_TOTAL_MEM_SIZE": 24 * GIB,
                "DEVICE_TYPE": "Type.DISCRETE",
                "OPTIMIZATION_CAPABILITIES": ["FP16", "GPU_HW_MATMUL"],
            }[name]

    assert list_devices(Core()) == [CPU, ARC]


def test_moe_is_refused_on_a_gpu_without_matrix_units_however_large():
    with pytest.raises(Unloadable, match=r"no matrix .* CPU .* smaller.* `force_load: true`"):
        plan(read_checkpoint(TINY / "moe"), device="gpu")
    assert "no matrix" in plan(device="GPU", force_load=True).warnings[0]
    assert plan(read_checkpoint(TINY / "dense"), device="GPU").device == "GPU.0"


def test_auto_picks_only_a_safe_gpu():
    assert plan(device="AUTO").device == "GPU.1"
    assert plan(devices=[CPU, IGPU], device="AUTO").device == "CPU"


def test_an_npu_has_one_slot_and_a_fixed_context():
    assert settings(device="npu", max_concurrency=4).slots == 1
    assert plan(devices=[Device("NPU")], device="NPU").context == 4096


def test_each_slot_costs_its_linear_attention_state():
    extra_bytes = plan(max_concurrency=9).cache_bytes - plan(max_concurrency=8).cache_bytes
    assert extra_bytes / 2**20 == pytest.approx(64, abs=0.5)


@pytest.mark.parametrize(
    ("keys", "free_gib", "second_is_short_of"),
    [
        ({}, 64, None),
        ({}, 32, "free RAM"),
        ({"memory_limit_gib": 30}, 64, "`memory_limit_gib`"),
        ({"device": "GPU.1"}, 4, "the memory of GPU.1"),
    ],
)
def test_variants_on_one_device_add_up(keys, free_gib, second_is_short_of):
    free = FreeMemory(free_gib * GIB, "free RAM")
    claims = MemoryClaims()
    first = MemoryClaim("desk", plan(**keys))
    claims.add(first)
    assert claims.shortage(first, settings(**keys), free) is None
    shortage = claims.shortage(MemoryClaim("desk", plan(**keys)), settings(**keys), free)
    if second_is_short_of:
        assert f"but {second_is_short_of} leaves" in shortage
    else:
        assert shortage is None


def test_what_an_integrated_gpu_has_taken_is_not_counted_twice():
    keys = {"device": "GPU.0", "force_load": True}
    free = FreeMemory(30 * GIB, "free RAM")
    first = MemoryClaim("desk", plan(**keys))
    second = MemoryClaim("desk", plan(**keys))
    claims = MemoryClaims()
    claims.add(first)
    assert "after the other checkpoints" in claims.shortage(second, settings(**keys), free)
    first.note_loaded(first.plan)
    assert claims.shortage(second, settings(**keys), free) is None


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/app\n",
            "sys/fs/cgroup/pod/app/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": "1000\n",
            "sys/fs/cgroup/pod/memory.current": "900\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 700\nactive_file 50\ninactive_file 150\n",
        },
        {
            "proc/self/cgroup": "3:cpu:/\n2:memory:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
            "sys/fs/cgroup/memory/memory.stat": "total_active_file 50\ntotal_inactive_file 150\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_cgroup_limit_counts_and_its_page_cache_is_free(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory.measure(tmp_path) == FreeMemory(300, "the cgroup's memory limit")
