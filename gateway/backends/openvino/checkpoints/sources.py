"""Where checkpoints come from: the disk, the Hugging Face hub, or the built-in recipes.

What is in the cache is used as it is, so a second start never touches the network.
"""

import contextlib
import errno
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from gateway.backends.openvino.checkpoints.cache import cache_folder
from gateway.backends.openvino.checkpoints.checkpoint import (
    VISION_MODEL,
    Checkpoint,
    Unloadable,
    read_checkpoint,
    read_json,
    require_ir,
)

BUILTIN_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILTINS = {"builtin/smollm2-int8": ("Q8_0", 145_000_000), "builtin/smollm2-int4": ("Q4_0", 92_000_000)}
HUB_TIMEOUT_S = 10
_BUILTIN_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
_IR_FILES = ["openvino_*", "*.json", "*.jinja"]
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)

hub.logging.set_verbosity_error()  # type: ignore[no-untyped-call]


def describe(name: str) -> Checkpoint:
    """Downloads no weights."""
    if name in BUILTINS:
        if _builtin_path(name).exists():
            return _read_builtin(name)
        source = _cached(BUILTIN_REPOSITORY, _BUILTIN_FILES)
        if source is None:
            list_files(BUILTIN_REPOSITORY)
        config = source / "config.json" if source else fetch_file(BUILTIN_REPOSITORY, "config.json")
        return Checkpoint(read_json(config), weights_bytes=BUILTINS[name][1])
    if (path := Path(name).expanduser()).exists():
        return read_checkpoint(path.absolute())
    if name.startswith("builtin/"):
        raise Unloadable(f"there is no such built-in checkpoint: use {' or '.join(BUILTINS)}")
    require_hub_id(name)
    if snapshot := _cached(name, _IR_FILES):
        with contextlib.suppress(Unloadable):  # perhaps only its config was fetched
            return read_checkpoint(snapshot)
    sizes = list_files(name)
    require_ir(set(sizes))
    weights_bytes = sum(size for file, size in sizes.items() if re.fullmatch(r"openvino_\w+\.bin", file))
    return Checkpoint(read_json(fetch_file(name, "config.json")), weights_bytes, VISION_MODEL in sizes)


def obtain(name: str, progress: Callable[[str], None]) -> Checkpoint:
    """Downloads what `describe` did not find on disk."""
    if name not in BUILTINS:
        return read_checkpoint(_download(name, _IR_FILES, progress))
    from gateway.backends.openvino.checkpoints.quantize import write_gguf

    target = _builtin_path(name)
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / "download.lock"):
        source = _cached(BUILTIN_REPOSITORY, _BUILTIN_FILES) or _download(BUILTIN_REPOSITORY, _BUILTIN_FILES, progress)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            progress(f"writing {target}")
            partial = target.with_suffix(".partial")
            write_gguf(source, partial, BUILTINS[name][0])
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
    return _read_builtin(name)


def _builtin_path(name: str) -> Path:
    return cache_folder() / "builtin-v1" / f"{name.removeprefix('builtin/')}.gguf"


def _read_builtin(name: str) -> Checkpoint:
    try:
        return read_checkpoint(_builtin_path(name))
    except Unloadable:
        _builtin_path(name).unlink()  # ours to make again
        return describe(name)


def _cached(repository: str, patterns: list[str]) -> Path | None:
    try:
        snapshot = Path(hub.snapshot_download(repository, allow_patterns=patterns, local_files_only=True))
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return None
    return snapshot if all((snapshot / name).exists() for name in patterns if "*" not in name) else None


def require_hub_id(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.lower().endswith(".gguf"):
        raise Unloadable("there is no such file or folder: give a path that exists, or a hub id such as ORG/MODEL")


def list_files(repository: str) -> dict[str, int]:
    """With their sizes. It fails quickly, where a download would keep trying."""
    with _explained(repository):
        info = hub.model_info(repository, files_metadata=True, timeout=HUB_TIMEOUT_S)
    return {file.rfilename: file.size or 0 for file in info.siblings or []}


def fetch_file(repository: str, name: str) -> Path:
    with _explained(repository), disable_progress_bars():
        return Path(hub.hf_hub_download(repository, name))


def _download(repository: str, patterns: list[str], progress: Callable[[str], None]) -> Path:
    progress(f"downloading {repository}")
    with _explained(repository):
        return Path(hub.snapshot_download(repository, allow_patterns=patterns))


@contextlib.contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise Unloadable(f"{repository} is gated: accept its terms on the hub and set HF_TOKEN") from None
    except Exception as error:  # the hub lets its HTTP client's errors through, and that client varies by version
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise Unloadable(
                f"{repository} is neither a folder here nor a repository that the hub gives us: "
                "check the name, and set HF_TOKEN if it is private"
            ) from None
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise Unloadable(f"cannot store {repository} ({error.strerror}): point HF_HOME at another disk") from None
        cause = "HF_HUB_OFFLINE is set" if hub.constants.HF_HUB_OFFLINE else f"no network? {type(error).__name__}"
        raise Unloadable(
            f"cannot download {repository} from the Hugging Face hub ({cause}): connect once, "
            "set HF_ENDPOINT to a mirror, or serve a local folder or GGUF file with --model"
        ) from None
