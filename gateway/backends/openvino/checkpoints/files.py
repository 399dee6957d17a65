"""Checks on a single file of a checkpoint. Each says what is wrong with the file, and how to mend it."""

import json
from pathlib import Path
from typing import Any

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable

EXPORT_REMEDY = "convert it with `paceline export`, or use a ready build such as those of huggingface.co/OpenVINO"
DOWNLOAD_REMEDY = "download or copy it again"
_LFS_POINTER_START = b"version https://git-lfs"


def read_json(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(file.read_bytes())
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise Unloadable(f"{file.name} is not a JSON object: {DOWNLOAD_REMEDY}")
    return document


def refuse_lfs_pointer(file: Path) -> None:
    with file.open("rb") as stream:
        start = stream.read(len(_LFS_POINTER_START))
    if start == _LFS_POINTER_START:
        raise Unloadable(f"{file.name} is a Git LFS pointer, not the file itself: run `git lfs pull` there")


def checked_size(file: Path, needed_bytes: int) -> int:
    """The size of a file that must have at least `needed_bytes`."""
    size_bytes = file.stat().st_size
    if size_bytes < needed_bytes:
        raise Unloadable(f"{file.name} is truncated, at {size_bytes} of {needed_bytes} bytes: {DOWNLOAD_REMEDY}")
    return size_bytes
