"""Tells an embedding model or a reranker from a model that generates, by the files of sentence-transformers."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gateway.backends.openvino.checkpoints import hub
from gateway.backends.openvino.checkpoints.checkpoint import PoolingMode, PoolingTask, Unloadable

FindFile = Callable[[str], Path | None]  # It gives a checkpoint's file by its name, if the checkpoint has it.

_MODULES = "modules.json"
_POOLING = "1_Pooling/config.json"
_LIMITS = "sentence_bert_config.json"
POOLING_FILES = (_MODULES, _POOLING, _LIMITS)

_KNOWN_MODULES = {"Transformer", "Pooling", "Normalize"}
# Older files have a flag for each mode, and newer ones name the mode.
_MODES: dict[str, PoolingMode] = {
    "cls_token": "CLS",
    "cls": "CLS",
    "mean_tokens": "MEAN",
    "mean": "MEAN",
    "lasttoken": "LAST_TOKEN",
}
_NO_LIMIT = 2**31  # A tokenizer without a limit states a far larger number.

_Shape = TypeVar("_Shape")


class _Module(Struct):
    type: str


class _Limits(Struct):
    max_seq_length: int | None = None
    model_max_length: float | None = None


def read_pooling_task(config: dict[str, Any], find: FindFile) -> PoolingTask | None:
    """None for a model that generates. Raises Unloadable for one whose results would differ from its authors'."""
    if "vision_config" in config:
        return None
    modules = {module.type.rpartition(".")[2] for module in _read(find, _MODULES, list[_Module]) or ()}
    if "Pooling" in modules:
        if unknown := modules - _KNOWN_MODULES:
            raise Unloadable(f"it has a {min(unknown)} module, which OpenVINO's embedding pipeline cannot run")
        return PoolingTask("embeddings", _max_tokens(find), _pooling_mode(find), normalizes="Normalize" in modules)
    if any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ()):
        _require_cross_encoder(config)
        return PoolingTask("rerank", _max_tokens(find))
    return None


def files_in(folder: Path) -> FindFile:
    return lambda name: folder / name if (folder / name).is_file() else None


def files_on_hub(repository: str, names: Collection[str]) -> FindFile:
    return lambda name: hub.download_file(repository, name) if name in names else None


def _pooling_mode(find: FindFile) -> PoolingMode:
    settings = _read(find, _POOLING, dict[str, Any])
    if settings is None:
        raise Unloadable(f"{_POOLING} is missing: copy it from the original model")
    flagged = [name for name, value in settings.items() if name.startswith("pooling_mode_") and value]
    mode = str(settings.get("pooling_mode") or "+".join(name.removeprefix("pooling_mode_") for name in flagged))
    if mode not in _MODES:
        raise Unloadable(f"it pools by `{mode}`, and OpenVINO only by the first token, the last token or the mean")
    return _MODES[mode]


def _require_cross_encoder(config: dict[str, Any]) -> None:
    if len(config.get("id2label") or ()) != 1:
        raise Unloadable("it is a classifier with several labels, and a reranker has one")
    if config.get("model_type") == "qwen3":
        raise Unloadable("Qwen3's rerankers need a prompt that OpenVINO does not write: use a cross-encoder")


def _max_tokens(find: FindFile) -> int:
    """The model was trained on texts up to this length, which may be less than its positions allow."""
    limits = [_NO_LIMIT]
    for name in (_LIMITS, "tokenizer_config.json"):
        if stated := _read(find, name, _Limits):
            limits.append(int(stated.max_seq_length or stated.model_max_length or _NO_LIMIT))
    return min(limits)


def _read(find: FindFile, name: str, shape: type[_Shape]) -> _Shape | None:
    file = find(name)
    if file is None:
        return None
    try:
        return msgspec.json.decode(file.read_bytes(), type=shape)
    except msgspec.DecodeError as error:
        raise Unloadable(f"{name} cannot be read ({error}): copy it from the original model") from None
