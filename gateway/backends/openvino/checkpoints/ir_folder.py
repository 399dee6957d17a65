"""Reads a folder of OpenVINO IR, in which each graph is an .xml file with its weights in a .bin file."""

import re
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.checkpoints.files import (
    DOWNLOAD_REMEDY,
    EXPORT_REMEDY,
    checked_size,
    read_json,
    refuse_lfs_pointer,
)
from gateway.backends.openvino.checkpoints.pooling import files_in, read_pooling_task

# The name of the language model's graph tells whether the checkpoint has vision.
TEXT_MODEL = "openvino_model.xml"
VISION_MODEL = "openvino_language_model.xml"

_REQUIRED_FILES = ("config.json", "openvino_tokenizer.xml", "openvino_detokenizer.xml")
_CONSTANT = re.compile(rb'offset="(\d+)" size="(\d+)"')  # The groups give a constant's place in the weights file.
_EXPORTER_VERSION = re.compile(rb'<Runtime_version value="(\d+)\.(\d+)')
_TAIL_BYTES = 64  # A whole graph has its closing tag this near to its end.


class _OpenVinoRelease(NamedTuple):
    year: int
    number: int


_UNKNOWN_RELEASE = _OpenVinoRelease(0, 0)


def read_ir_folder(folder: Path) -> Checkpoint:
    names = {file.name for file in folder.iterdir()}
    require_ir(names)
    for name in sorted(names):
        is_used = name.startswith("openvino_") or name.endswith(".json")
        if is_used and (folder / name).is_file():
            refuse_lfs_pointer(folder / name)

    config = read_json(folder / "config.json")
    pooling_task = read_pooling_task(config, files_in(folder))
    weights_bytes = 0
    exported_by = _UNKNOWN_RELEASE
    for graph in sorted(folder.glob("openvino_*.xml")):
        xml = graph.read_bytes()
        weights_bytes += _checked_weights_size(graph, xml)
        if graph.name == TEXT_MODEL and pooling_task is None:
            _refuse_bare_encoder(xml)
        exported_by = max(exported_by, _exported_by(xml))
    return Checkpoint(
        config=config,
        weights_bytes=weights_bytes,
        vision=VISION_MODEL in names,
        pooling_task=pooling_task,
        path=folder,
        warnings=_version_warnings(exported_by),
    )


def require_ir(names: Collection[str]) -> None:
    """`names` are the files of a folder or a repository."""
    if TEXT_MODEL not in names and VISION_MODEL not in names:
        raise Unloadable(_why_not_ir(names))
    for name in _REQUIRED_FILES:
        if name not in names:
            raise Unloadable(f"{name} is missing: {DOWNLOAD_REMEDY}, or export it with `paceline export`")


def _why_not_ir(names: Collection[str]) -> str:
    if any(name.endswith(".safetensors") or name.startswith("pytorch_model") for name in names):
        return f"it holds safetensors or PyTorch weights, not OpenVINO IR: {EXPORT_REMEDY}"
    gguf_names = [name for name in names if name.lower().endswith(".gguf")]
    if gguf_names:
        return f"it holds GGUF files: give the local path of one, such as {min(gguf_names)}"
    return f"it has no {TEXT_MODEL} or {VISION_MODEL}: give the folder that holds one"


def _refuse_bare_encoder(xml: bytes) -> None:
    """A guess at its pooling would give vectors that look right and are not."""
    if b'names="last_hidden_state"' in xml and b'names="logits"' not in xml:
        raise Unloadable(
            "it is an embedding model that does not say how it pools: copy modules.json and 1_Pooling from the "
            "original model, or convert that with `paceline export`"
        )


def _checked_weights_size(graph: Path, xml: bytes) -> int:
    """The size of a graph's weights file, which must reach the end of the graph's last constant."""
    if b"</net>" not in xml[-_TAIL_BYTES:]:
        raise Unloadable(f"{graph.name} is truncated: {DOWNLOAD_REMEDY}")
    weights = graph.with_suffix(".bin")
    if not weights.exists():
        raise Unloadable(f"{weights.name} is missing: {DOWNLOAD_REMEDY}")
    constant_ends = [int(offset) + int(size) for offset, size in _CONSTANT.findall(xml)]
    return checked_size(weights, max(constant_ends, default=0))


def _exported_by(xml: bytes) -> _OpenVinoRelease:
    found = _EXPORTER_VERSION.search(xml)
    if found is None:
        return _UNKNOWN_RELEASE
    year, number = found.groups()
    return _OpenVinoRelease(int(year), int(number))


def _version_warnings(exported_by: _OpenVinoRelease) -> list[str]:
    installed = version("openvino")
    year, number = installed.split(".")[:2]
    if exported_by <= _OpenVinoRelease(int(year), int(number)):
        return []
    return [
        f"it was exported by OpenVINO {exported_by.year}.{exported_by.number}, but {installed} is installed; "
        "if it fails or answers badly, upgrade openvino and openvino-genai"
    ]
