"""Runs an export from the checkpoint's name to the finished folder."""

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from gateway.backends.openvino.checkpoints import hub
from gateway.backends.openvino.checkpoints.checkpoint import Unloadable
from gateway.backends.openvino.checkpoints.files import read_json
from gateway.backends.openvino.checkpoints.ir_folder import read_ir_folder
from gateway.backends.openvino.checkpoints.pooling import (
    POOLING_FILES,
    FindFile,
    files_in,
    files_on_hub,
    read_pooling_task,
)
from gateway.backends.openvino.export.environment import exporter_python
from gateway.backends.openvino.export.options import exporter_options
from gateway.backends.openvino.export.steps import run_step

# The exporter leaves these out: a processor's settings need torchvision, and pooling is not part of the graph.
_COPIED_FILES = ("preprocessor_config.json", "video_preprocessor_config.json", *POOLING_FILES)


def export(checkpoint: str, weight_format: str, out: Path, python: Path | None, on_progress: hub.OnProgress) -> None:
    """`out` appears only when it is whole. `python` is one that has optimum-intel already. Raises Unloadable."""
    if _is_taken(out):
        raise Unloadable(f"{out} already exists: remove it, or choose another folder with --out")
    find = _open_source(checkpoint)
    config_file = find("config.json")
    if config_file is None:
        raise Unloadable("it has no config.json, so it is not a transformers checkpoint")
    config = read_json(config_file)
    options = exporter_options(config, weight_format, read_pooling_task(config, find))
    copied_files = {name: file for name in _COPIED_FILES if (file := find(name))}
    if python is None:
        python = exporter_python(on_progress)

    on_progress(f"Exporting with {' '.join(options)}")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        partial = Path(scratch, "ir")
        arguments = ["export", "openvino", "--model", checkpoint, *options]
        run_step("the exporter", [python, "-m", "optimum.commands.optimum_cli", *arguments, partial])
        for name, file in copied_files.items():
            (partial / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, partial / name)
        read_ir_folder(partial)  # This raises if the result is not whole.
        partial.replace(out)


def _is_taken(out: Path) -> bool:
    if out.is_dir():
        return any(out.iterdir())
    return out.exists()


def _open_source(checkpoint: str) -> FindFile:
    path = Path(checkpoint)
    if path.is_dir():
        _refuse_ir([file.name for file in path.iterdir()])
        return files_in(path)
    if path.exists():
        raise Unloadable("it is a file: give the folder that holds config.json and the weights")
    hub.require_repository_id(checkpoint)
    names = hub.file_sizes(checkpoint)
    _refuse_ir(names)
    return files_on_hub(checkpoint, names)


def _refuse_ir(names: Collection[str]) -> None:
    if any(name.startswith("openvino_") for name in names):
        raise Unloadable("it is OpenVINO IR already: serve it with `paceline serve --model`")
