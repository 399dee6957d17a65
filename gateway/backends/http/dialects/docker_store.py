"""What Docker Model Runner's own routes say of its models: their names, and the settings that they load with."""

import re
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct, field

_CONTEXT_FLAGS = ("--ctx-size", "-c", "--max-model-len")
_LLAMA_SLOT_FLAGS = ("--parallel", "-np")
_SHARING_FLAGS = ("--kv-unified", "-kvu")


class StoredModel(Struct):
    id: str  # This digest is the same under each of the model's tags.
    tags: list[str] | None = None


class ListedRunner(Struct):
    model_name: str  # The runner keeps the spelling of whoever asked for the model first.
    backend_name: str = "llama.cpp"
    mode: str = "completion"
    loading: bool = False
    in_use: bool = False


class RunnerSettings(Struct, rename="kebab"):
    context_size: int | None = None
    runtime_flags: list[str] = []

    @property
    def slots(self) -> int | None:
        return _flag(self.runtime_flags, (*_LLAMA_SLOT_FLAGS, "--max-num-seqs"))

    def context(self, packaged: int | None) -> int | None:
        """The tokens that one request may have. llama-server divides its context among slots that were asked for."""
        if self.context_size == -1:  # The engine then chooses for itself.
            packaged = None
        configured = self.context_size if self.context_size and self.context_size > 0 else None
        whole = _flag(self.runtime_flags, _CONTEXT_FLAGS) or configured or packaged
        if whole is None or any(flag in self.runtime_flags for flag in _SHARING_FLAGS):
            return whole
        return whole // (_flag(self.runtime_flags, _LLAMA_SLOT_FLAGS) or 1) or None


class Configured(Struct, rename="pascal"):
    """What `docker model configure` has set for one model in one mode."""

    digest: str = field(name="ModelID")
    mode: str = "completion"
    config: RunnerSettings = field(default_factory=RunnerSettings)


def stored_name(name: str) -> str:
    """The name as the runner stores it, so that `smollm2` is `ai/smollm2:latest`."""
    name = re.sub(r"^(index\.)?docker\.io/", "", name.strip())
    repository, colon, tag = name.rpartition(":")
    has_tag = bool(colon) and "/" not in tag  # A colon before a slash belongs to a registry's port.
    if not has_tag:
        repository = name
        tag = "latest"
    repository = re.sub(r"^hf\.co/", "huggingface.co/", repository.lower())
    if "/" not in repository:
        repository = f"ai/{repository}"
    return f"{repository}:{tag}"


def _flag(flags: Sequence[str], names: Sequence[str]) -> int | None:
    """The last number that is given under one of these names, unless that is 0."""
    words = [word for flag in flags for word in flag.split("=", 1)]
    values = [int(value) for name, value in pairwise(words) if name in names and re.fullmatch(r"[0-9]{1,9}", value)]
    return values[-1] if values and values[-1] > 0 else None
