"""Converts a transformers checkpoint to OpenVINO IR with optimum-intel, whose pins need an environment of their own."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from gateway.backends.openvino.checkpoints import sources
from gateway.backends.openvino.checkpoints.cache import cache_folder
from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable, read_checkpoint, read_json

REQUIREMENTS = (
    "optimum-intel==2.2.0",
    "optimum==2.3.0",
    "nncf==3.4.0",
    "torch==2.13.0",
    "transformers==5.2.0",  # the Qwen3.5 exporter accepts only 5.2
    "pillow",
    f"openvino=={version('openvino')}",  # so that the result is never newer than the runtime
    f"openvino-telemetry=={version('openvino-telemetry')}",
)
_PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json")
_WIDTHS = ("hidden_size", "intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size", "n_embd")
_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}


def export(checkpoint: str, weights: str, out: Path, python: Path | None, progress: Callable[[str], None]) -> None:
    """`out` appears only when it is whole. Raises Unloadable."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise Unloadable(f"{out} already exists: remove it, or choose another folder with --out")
    files = _settings_files(checkpoint)
    options = exporter_options(read_json(files.pop("config.json")), weights)
    python = python or _environment(progress)
    progress(f"Exporting with {' '.join(options)}")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        partial = Path(scratch, "ir")
        command = ["-m", "optimum.commands.optimum_cli", "export", "openvino", "--model", checkpoint, *options]
        _run("the exporter", python, *command, partial)
        for name, file in files.items():  # without torchvision the exporter cannot write these
            shutil.copyfile(file, partial / name)
        read_checkpoint(partial)
        partial.replace(out)


def exporter_options(config: dict[str, Any], weights: str) -> list[str]:
    if "vision_config" in config:
        task = "image-text-to-text"
    elif any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.get("architectures") or []):
        task = "text-generation-with-past"
    else:
        raise Unloadable("its config.json describes neither a causal language model nor a vision-language model")
    options = ["--task", task, "--weight-format", weights]
    model = Checkpoint(config, 0).text_config
    widths = [model[key] for key in _WIDTHS if isinstance(model.get(key), int)]
    # The exporter's groups of 128 must divide every layer's width; -1 is one group for each channel.
    group = next((size for size in (128, 64, 32) if all(width % size == 0 for width in widths)), -1)
    return [*options, "--group-size", str(group)] if weights == "int4" and group != 128 else options


def _settings_files(checkpoint: str) -> dict[str, Path]:
    if local := Path(checkpoint).is_dir():
        names = {file.name for file in Path(checkpoint).iterdir()}
    elif Path(checkpoint).exists():
        raise Unloadable("it is a file: give the folder that holds config.json and the weights")
    else:
        sources.require_hub_id(checkpoint)
        names = set(sources.list_files(checkpoint))
    if any(name.startswith("openvino_") for name in names):
        raise Unloadable("it is OpenVINO IR already: serve it with `paceline serve --model`")
    if "config.json" not in names:
        raise Unloadable("it has no config.json, so it is not a transformers checkpoint")
    wanted = names & {"config.json", *_PROCESSOR_FILES}
    return {name: Path(checkpoint, name) if local else sources.fetch_file(checkpoint, name) for name in wanted}


def _environment(progress: Callable[[str], None]) -> Path:
    identity = hashlib.sha256(repr((REQUIREMENTS, sys.version)).encode()).hexdigest()[:12]
    folder = cache_folder() / f"exporter-{identity}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            progress(f"Installing the exporter, with PyTorch, into {folder}. This happens once.")
            _run("creating the exporter's environment", sys.executable, "-m", "venv", "--clear", folder)
            _run("installing the exporter", python, "-m", "pip", "install", "--quiet", *REQUIREMENTS)
            # The export does not need it, and it fails to import beside some builds of torch.
            _run("installing the exporter", python, "-m", "pip", "uninstall", "--quiet", "--yes", "torchvision")
            (folder / "complete").touch()
    return python


def _run(step: str, *command: str | Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | _NO_TELEMETRY
    with tempfile.TemporaryDirectory(prefix="paceline-") as temporary:  # a killed exporter leaves whole models there
        process = subprocess.Popen(command, stdout=sys.stderr, env=environment | {"TMPDIR": temporary})
        try:
            code = process.wait()
        finally:
            if process.poll() is None:
                _kill_with_descendants(process)
    if code:
        raise Unloadable(f"{step} failed with exit code {code}; " + ("see above" if code > 0 else "is memory short?"))


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """So that nothing writes to a folder while it is being removed."""
    root = psutil.Process(process.pid)
    for member in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
