"""The built-in checkpoints: one small model from the hub, written as GGUF files on first use."""

import os
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gateway.backends.openvino.checkpoints import hub
from gateway.backends.openvino.checkpoints.cache import cache_folder
from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.checkpoints.files import read_json
from gateway.backends.openvino.checkpoints.gguf_file import read_gguf_file

PREFIX = "builtin/"
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SOURCE_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


@dataclass(frozen=True)
class _Recipe:
    scheme: str
    weights_bytes: int  # The preflight uses this estimate of the file's size before the file exists.


RECIPES = {
    "builtin/smollm2-int8": _Recipe(scheme="Q8_0", weights_bytes=145_000_000),
    "builtin/smollm2-int4": _Recipe(scheme="Q4_0", weights_bytes=92_000_000),
}


def describe(name: str) -> Checkpoint:
    """Downloads no weights."""
    path = _gguf_path(name)
    if path.exists():
        try:
            return read_gguf_file(path)
        except Unloadable:
            path.unlink()  # It is damaged, and `obtain` will write it again.
    return Checkpoint(read_json(_source_config()), RECIPES[name].weights_bytes)


def obtain(name: str, on_progress: hub.OnProgress) -> Checkpoint:
    """Several workers may ask at once. The locks let one of them download, and one write each file."""
    path = _gguf_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / "download.lock"):
        source = hub.cached_snapshot(REPOSITORY, _SOURCE_FILES)
        if source is None:
            source = hub.download_snapshot(REPOSITORY, _SOURCE_FILES, on_progress)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            on_progress(f"writing {path}")
            _write_atomically(source, path, RECIPES[name].scheme)
    return read_gguf_file(path)


def _gguf_path(name: str) -> Path:
    return cache_folder() / "builtin-v1" / f"{name.removeprefix(PREFIX)}.gguf"


def _source_config() -> Path:
    if snapshot := hub.cached_snapshot(REPOSITORY, _SOURCE_FILES):
        return snapshot / "config.json"
    hub.file_sizes(REPOSITORY)  # This fails at once without a network.
    return hub.download_file(REPOSITORY, "config.json")


def _write_atomically(source: Path, path: Path, scheme: str) -> None:
    # This module imports numpy and gguf, which are slow to load.
    from gateway.backends.openvino.checkpoints.quantize import write_gguf

    partial = path.with_suffix(".partial")
    write_gguf(source, partial, scheme)
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(path)
