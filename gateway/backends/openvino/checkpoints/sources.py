"""Finds the checkpoint behind a name: a built-in one, a path on disk, or a repository on the Hugging Face hub.

What is in the cache is used as it is, so a second start never touches the network.
"""

import contextlib
import re
from pathlib import Path

from gateway.backends.openvino.checkpoints import builtin, hub
from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.checkpoints.files import read_json
from gateway.backends.openvino.checkpoints.gguf_file import read_gguf_file
from gateway.backends.openvino.checkpoints.ir_folder import VISION_MODEL, read_ir_folder, require_ir
from gateway.backends.openvino.checkpoints.pooling import files_on_hub, read_pooling_task

_IR_FILES = ["openvino_*", "*.json", "*.jinja"]
_WEIGHTS_FILE = re.compile(r"openvino_\w+\.bin")


def describe(name: str) -> Checkpoint:
    """Downloads no weights. The result has no path if they are not on disk."""
    if name in builtin.RECIPES:
        return builtin.describe(name)
    path = Path(name).expanduser()
    if path.exists():
        return read_checkpoint(path.absolute())
    if name.startswith(builtin.PREFIX):
        raise Unloadable(f"there is no such built-in checkpoint: use {' or '.join(builtin.RECIPES)}")
    hub.require_repository_id(name)
    return _describe_repository(name)


def obtain(name: str, on_progress: hub.OnProgress) -> Checkpoint:
    """Downloads what `describe` did not find on disk."""
    if name in builtin.RECIPES:
        return builtin.obtain(name, on_progress)
    return read_ir_folder(hub.download_snapshot(name, _IR_FILES, on_progress))


def read_checkpoint(path: Path) -> Checkpoint:
    if path.is_file():
        return read_gguf_file(path)
    return read_ir_folder(path)


def _describe_repository(repository: str) -> Checkpoint:
    if snapshot := hub.cached_snapshot(repository, _IR_FILES):
        with contextlib.suppress(Unloadable):  # An earlier preflight may have fetched only its config.
            return read_ir_folder(snapshot)
    sizes = hub.file_sizes(repository)
    require_ir(sizes)
    config = read_json(hub.download_file(repository, "config.json"))
    return Checkpoint(
        config=config,
        weights_bytes=sum(size for name, size in sizes.items() if _WEIGHTS_FILE.fullmatch(name)),
        vision=VISION_MODEL in sizes,
        pooling_task=read_pooling_task(config, files_on_hub(repository, sizes)),
    )
