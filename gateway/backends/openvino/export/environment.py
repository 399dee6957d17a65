"""The virtual environment that optimum-intel runs in, because its pins conflict with Paceline's."""

import hashlib
import sys
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from gateway.backends.openvino.checkpoints.cache import cache_folder
from gateway.backends.openvino.checkpoints.hub import OnProgress
from gateway.backends.openvino.export.steps import run_step

REQUIREMENTS = (
    "optimum-intel==2.2.0",
    "optimum==2.3.0",
    "nncf==3.4.0",
    "torch==2.13.0",
    "transformers==5.2.0",  # The Qwen3.5 exporter accepts only 5.2.
    "datasets==5.0.1",  # Some models' int4 presets calibrate on a data set, as those of Qwen3 do.
    "pillow",
    f"openvino=={version('openvino')}",  # This pin keeps the result from being newer than the runtime.
    f"openvino-telemetry=={version('openvino-telemetry')}",
)


def exporter_python(on_progress: OnProgress) -> Path:
    """The environment's interpreter. The first call for these requirements and this Python installs it."""
    identity = hashlib.sha256(repr((REQUIREMENTS, sys.version)).encode()).hexdigest()[:12]
    folder = cache_folder() / f"exporter-{identity}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    complete = folder / "complete"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not complete.exists():
            on_progress(f"Installing the exporter, with PyTorch, into {folder}. This happens once.")
            run_step("creating the exporter's environment", [sys.executable, "-m", "venv", "--clear", folder])
            run_step("installing the exporter", [python, "-m", "pip", "install", "--quiet", *REQUIREMENTS])
            # The export does not need torchvision, which fails to import beside some builds of torch.
            run_step("installing the exporter", [python, "-m", "pip", "uninstall", "--quiet", "--yes", "torchvision"])
            complete.touch()
    return python
