"""Runs an export from the checkpoint's name to the finished folder."""

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from gateway.backends.openvino.checkpoints import hub
from gateway.backends.openvino.checkpoints.checkpoint import Unloadable
from gateway.backends.openvino.checkpoints.files import read_json
from gateway.backends.openvino.checkpoints.ir_folder import read_ir_folder
from gateway.backends.openvino.export.environment import exporter_python
from gateway.backends.openvino.export.options import exporter_options
from gateway.backends.openvino.export.steps import run_step

# The exporter cannot write these without torchvision, so they are copied from the source.
_PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json")


def export(checkpoint: str, weight_format: str, out: Path, python: Path | None, on_progress: hub.OnProgress) -> None:
    """`out` appears only when it is whole. `python` is one that has optimum-intel already. Raises Unloadable."""
    if _is_taken(out):
        raise Unloadable(f"{out} already exists: remove it, or choose another folder with --out")
    names = _file_names(checkpoint)
    _require_transformers_checkpoint(names)
    config = read_json(_local_file(checkpoint, "config.json"))
    processor_files = [_local_file(checkpoint, name) for name in _PROCESSOR_FILES if name in names]
    options = exporter_options(config, weight_format)
    if python is None:
        python = exporter_python(on_progress)

    on_progress(f"Exporting with {' '.join(options)}")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        partial = Path(scratch, "ir")
        arguments = ["export", "openvino", "--model", checkpoint, *options]
        run_step("the exporter", [python, "-m", "optimum.commands.optimum_cli", *arguments, partial])
        for file in processor_files:
            shutil.copyfile(file, partial / file.name)
        read_ir_folder(partial)  # This raises if the result is not whole.
        partial.replace(out)


def _is_taken(out: Path) -> bool:
    if out.is_dir():
        return any(out.iterdir())
    return out.exists()


def _file_names(checkpoint: str) -> Collection[str]:
    path = Path(checkpoint)
    if path.is_dir():
        return [file.name for file in path.iterdir()]
    if path.exists():
        raise Unloadable("it is a file: give the folder that holds config.json and the weights")
    hub.require_repository_id(checkpoint)
    return hub.file_sizes(checkpoint).keys()


def _require_transformers_checkpoint(names: Collection[str]) -> None:
    if any(name.startswith("openvino_") for name in names):
        raise Unloadable("it is OpenVINO IR already: serve it with `paceline serve --model`")
    if "config.json" not in names:
        raise Unloadable("it has no config.json, so it is not a transformers checkpoint")


def _local_file(checkpoint: str, name: str) -> Path:
    if Path(checkpoint).is_dir():
        return Path(checkpoint, name)
    return hub.download_file(checkpoint, name)
