"""Downloads a model for the real engines: `prepare_model.py REPOSITORY FOLDER [--gguf]`. The GGUF is FOLDER.gguf."""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from gateway.backends.openvino.checkpoints.quantize import write_gguf


def prepare(repository, folder, gguf):
    complete, target = folder / ".complete", Path(f"{folder}.gguf")
    if not complete.exists():
        patterns = ["*.json", "*.safetensors", "*.txt"]
        snapshot_download(repository, local_dir=folder, allow_patterns=patterns, ignore_patterns=["*/*"])
        complete.touch()
    if gguf and not target.exists():
        partial = target.with_suffix(".partial")
        write_gguf(folder, partial, "Q8_0")
        partial.replace(target)


if __name__ == "__main__":
    prepare(sys.argv[1], Path(sys.argv[2]), "--gguf" in sys.argv[3:])
