"""The Hugging Face hub and its cache on disk. Every failure is an Unloadable that names the remedy."""

import contextlib
import errno
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable

OnProgress = Callable[[str], None]  # The callback takes one line for the operator.

LISTING_TIMEOUT_S = 10
_REPOSITORY_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)

huggingface_hub.logging.set_verbosity_error()  # type: ignore[no-untyped-call]


def require_repository_id(name: str) -> None:
    """For a name that was not found on disk. One that cannot be a repository's is a wrong path."""
    if not _REPOSITORY_ID.fullmatch(name) or name.lower().endswith(".gguf"):
        raise Unloadable("there is no such file or folder: give a path that exists, or a hub id such as ORG/MODEL")


def cached_snapshot(repository: str, patterns: list[str]) -> Path | None:
    """The repository's folder in the cache, if it has each file that `patterns` names in full. It uses no network."""
    try:
        snapshot = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns, local_files_only=True))
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return None
    named_files = [snapshot / pattern for pattern in patterns if "*" not in pattern]
    if all(file.exists() for file in named_files):
        return snapshot
    return None


def file_sizes(repository: str) -> dict[str, int]:
    """The repository's files. Without a network this fails quickly, where a download would keep trying."""
    with _explained(repository):
        info = huggingface_hub.model_info(repository, files_metadata=True, timeout=LISTING_TIMEOUT_S)
    return {file.rfilename: file.size or 0 for file in info.siblings or []}


def download_file(repository: str, name: str) -> Path:
    with _explained(repository), disable_progress_bars():
        return Path(huggingface_hub.hf_hub_download(repository, name))


def download_snapshot(repository: str, patterns: list[str], on_progress: OnProgress) -> Path:
    on_progress(f"downloading {repository}")
    with _explained(repository):
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))


@contextlib.contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub lets its HTTP client's errors through, and that client varies by version.
        raise Unloadable(_explanation(error, repository)) from None


def _explanation(error: Exception, repository: str) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"{repository} is gated: accept its terms on the hub and set HF_TOKEN"
    if _means_no_such_repository(error):
        return (
            f"{repository} is neither a folder here nor a repository that the hub gives us: "
            "check the name, and set HF_TOKEN if it is private"
        )
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return f"cannot store {repository} ({error.strerror}): point HF_HOME at another disk"
    is_offline = huggingface_hub.constants.HF_HUB_OFFLINE
    cause = "HF_HUB_OFFLINE is set" if is_offline else f"no network? {type(error).__name__}"
    return (
        f"cannot download {repository} from the Hugging Face hub ({cause}): connect once, "
        "set HF_ENDPOINT to a mirror, or serve a local folder or GGUF file with --model"
    )


def _means_no_such_repository(error: Exception) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in (401, 403, 404)
    return isinstance(error, errors.HFValidationError)
