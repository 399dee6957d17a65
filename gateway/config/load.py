"""Turns a config file into a Config, or into an error that names the file, the key and the likely fix."""

from collections.abc import Container, Iterable
from itertools import count
from pathlib import Path

from pydantic import ValidationError
from yarl import URL

from gateway.config.checks import find_problems
from gateway.config.document import Document
from gateway.config.explain import explain
from gateway.config.paths import resolve_paths, section_of
from gateway.config.problem import ConfigProblem
from gateway.config.quality_records import QualityError, read_qualities
from gateway.config.schema import Config
from gateway.wire.urls import is_same_server

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_BUILTIN_MODEL = "smollm2"
BUILTIN_CHECKPOINTS = {"int8": "builtin/smollm2-int8", "int4": "builtin/smollm2-int4"}


def load_config(path: Path) -> Config:
    """Raises ConfigError."""
    document = Document(path)
    folder = path.absolute().parent
    resolve_paths(document.data, folder)
    _refuse_empty_api_keys(document)

    try:
        config = Config.model_validate(document.data, context=folder)
    except ValidationError as invalid:
        raise document.error(*explain(invalid)) from None

    if problems := list(find_problems(config)):
        raise document.error(*problems)

    try:
        return config.with_qualities(read_qualities(config))
    except QualityError as error:
        raise document.error(error.problem) from None


def embedded_config(checkpoint: str | None, device: str) -> Config:
    """What `paceline serve` runs without a file: the built-in model, or one checkpoint."""
    if checkpoint is None:
        model = _BUILTIN_MODEL
        checkpoints = BUILTIN_CHECKPOINTS
    else:
        model = Path(checkpoint).absolute().name.removesuffix(".gguf")
        checkpoints = {"default": checkpoint}
    backends = {"local": {"kind": "openvino", "device": device}}
    variants = {name: {"checkpoint": weights, "backends": ["local"]} for name, weights in checkpoints.items()}
    return Config.model_validate({"backends": backends, "models": {model: {"variants": variants}}})


def engines_config(urls: Iterable[str]) -> Config:
    """What `paceline serve --backend` runs: every model of these engines. Each is named after its host and port."""
    backends: dict[str, dict[str, str]] = {}
    for url in urls:
        if not any(is_same_server(url, backend["url"]) for backend in backends.values()):
            address = URL(url)
            host = "local" if address.host in _LOOPBACK_HOSTS else str(address.raw_host).replace(":", "-")
            name = f"{host}-{address.explicit_port}" if address.explicit_port else host
            backends[unused_name(name, backends)] = {"url": url}
    return Config.model_validate({"backends": backends})


def unused_name(name: str, taken: Container[str]) -> str:
    if name not in taken:
        return name
    return next(numbered for number in count(2) if (numbered := f"{name}-{number}") not in taken)


def _refuse_empty_api_keys(document: Document) -> None:
    """The schema gives an empty key its default, which here would open the gateway to everyone."""
    server = section_of(document.data, "server")
    if "api_keys" in server and server["api_keys"] in (None, ""):
        message = "is empty; give a key, or remove it to serve without keys"
        raise document.error(ConfigProblem(("server", "api_keys"), message))
