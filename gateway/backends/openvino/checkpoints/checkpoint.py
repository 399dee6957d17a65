"""Reads what a checkpoint on disk is, and says plainly what is wrong with one that cannot load."""

import json
import mmap
import re
import struct
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gateway.backends.openvino.checkpoints.gguf_header import read_header
from gateway.wire.request import Input

TEXT_MODEL, VISION_MODEL = "openvino_model.xml", "openvino_language_model.xml"
GGUF_CONTEXT = 8192  # OpenVINO's GGUF tokenizer silently cuts longer prompts
_GGUF_ARCHITECTURES = ("llama", "qwen2", "qwen3")
_VIDEO_MODELS = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "llava_next_video")
_EXPORT = "convert it with `paceline export`, or use a ready build such as those of huggingface.co/OpenVINO"
_DOWNLOAD_AGAIN = "download or copy it again"


class Unloadable(Exception):
    """One line: the cause and the remedy. Waiting will not help."""


@dataclass
class Checkpoint:
    config: dict[str, Any]  # config.json, or a GGUF file's metadata in the same terms
    weights_bytes: int
    vision: bool = False
    path: Path | None = None  # None until it is downloaded
    warnings: list[str] = field(default_factory=list)

    @property
    def text_config(self) -> dict[str, Any]:
        nested = self.config.get("text_config") or self.config.get("llm_config") or {}
        return {key: value for key, value in (self.config | nested).items() if value is not None}

    @property
    def context(self) -> int:
        return int(self.text_config.get("max_position_embeddings") or self.text_config.get("n_positions") or 2048)

    @property
    def is_moe(self) -> bool:
        return any(self.text_config.get(key) for key in ("num_experts", "num_local_experts", "n_routed_experts"))

    @property
    def inputs(self) -> frozenset[Input]:
        if not self.vision:
            return frozenset({"text"})
        video = str(self.config.get("model_type")).startswith(_VIDEO_MODELS)
        return frozenset({"text", "image", "video"} if video else {"text", "image"})


def read_checkpoint(path: Path) -> Checkpoint:
    if path.is_file():
        return _read_gguf(path)
    names = {file.name for file in path.iterdir()}
    require_ir(names)
    for name in sorted(names):
        if name.startswith("openvino_") or name.endswith(".json"):
            _require_content(path / name)
    weights_bytes, newest = 0, (0, 0)
    for graph in sorted(path.glob("openvino_*.xml")):
        xml = graph.read_bytes()
        weights_bytes += _whole_weights(graph, xml)
        newest = max(newest, exported_by(xml))
    config = read_json(path / "config.json")
    return Checkpoint(config, weights_bytes, VISION_MODEL in names, path, version_warnings(newest, version("openvino")))


def require_ir(names: set[str]) -> None:
    """`names` are the files of a folder or a repository."""
    if not names & {TEXT_MODEL, VISION_MODEL}:
        if any(name.endswith(".safetensors") or name.startswith("pytorch_model") for name in names):
            raise Unloadable(f"it holds safetensors or PyTorch weights, not OpenVINO IR: {_EXPORT}")
        if files := sorted(name for name in names if name.lower().endswith(".gguf")):
            raise Unloadable(f"it holds GGUF files: give the local path of one, such as {files[0]}")
        raise Unloadable(f"it has no {TEXT_MODEL} or {VISION_MODEL}: give the folder that holds one")
    for name in ("config.json", "openvino_tokenizer.xml", "openvino_detokenizer.xml"):
        if name not in names:
            raise Unloadable(f"{name} is missing: {_DOWNLOAD_AGAIN}, or export it with `paceline export`")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError):
        raise Unloadable(f"{path.name} is not a JSON object: {_DOWNLOAD_AGAIN}") from None


def exported_by(xml: bytes) -> tuple[int, int]:
    """The OpenVINO release named in an IR's `rt_info`."""
    found = re.search(rb'<Runtime_version value="(\d+)\.(\d+)', xml)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def version_warnings(exporter: tuple[int, int], installed: str) -> list[str]:
    if exporter <= tuple(int(part) for part in installed.split(".")[:2]):
        return []
    return [
        f"it was exported by OpenVINO {exporter[0]}.{exporter[1]}, but {installed} is installed; "
        "if it fails or answers badly, upgrade openvino and openvino-genai"
    ]


def _require_content(file: Path) -> None:
    if file.is_file():
        with file.open("rb") as stream:
            if stream.read(32).startswith(b"version https://git-lfs"):
                raise Unloadable(f"{file.name} is a Git LFS pointer, not the file itself: run `git lfs pull` there")


def _whole_weights(graph: Path, xml: bytes) -> int:
    """The size of a graph's weights file, which must reach the end of its last constant."""
    weights = graph.with_suffix(".bin")
    if b"</net>" not in xml[-64:]:
        raise Unloadable(f"{graph.name} is truncated: {_DOWNLOAD_AGAIN}")
    if not weights.exists():
        raise Unloadable(f"{weights.name} is missing: {_DOWNLOAD_AGAIN}")
    ends = (int(offset) + int(size) for offset, size in re.findall(rb'offset="(\d+)" size="(\d+)"', xml))
    return _require_length(weights, max(ends, default=0))


def _require_length(file: Path, needed_bytes: int) -> int:
    size_bytes = file.stat().st_size
    if size_bytes < needed_bytes:
        raise Unloadable(f"{file.name} is truncated, at {size_bytes} of {needed_bytes} bytes: {_DOWNLOAD_AGAIN}")
    return size_bytes


def _read_gguf(path: Path) -> Checkpoint:
    _require_content(path)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise Unloadable(f"{path.name} is not a GGUF file: for OpenVINO IR give the folder; otherwise {_EXPORT}")
        if path.suffix != ".gguf":
            raise Unloadable(f"OpenVINO reads a GGUF file only if its name ends in .gguf: rename {path.name}")
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                metadata, length_bytes = read_header(data)
        except (struct.error, ValueError, KeyError, OverflowError):
            raise Unloadable(f"{path.name} is truncated or damaged: {_DOWNLOAD_AGAIN}") from None
    kind = metadata.get("general.architecture")
    if kind not in _GGUF_ARCHITECTURES:
        raise Unloadable(f"OpenVINO reads GGUF only for {', '.join(_GGUF_ARCHITECTURES)}, not {kind}: use an IR build")
    config = {
        "max_position_embeddings": min(metadata.get(f"{kind}.context_length", 2048), GGUF_CONTEXT),
        "num_hidden_layers": metadata.get(f"{kind}.block_count"),
        "hidden_size": metadata.get(f"{kind}.embedding_length"),
        "num_attention_heads": metadata.get(f"{kind}.attention.head_count"),
        "num_key_value_heads": metadata.get(f"{kind}.attention.head_count_kv"),
        "head_dim": metadata.get(f"{kind}.attention.key_length"),
        "num_experts": metadata.get(f"{kind}.expert_count"),
    }
    return Checkpoint(config, _require_length(path, length_bytes), path=path)
