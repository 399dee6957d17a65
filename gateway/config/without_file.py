"""The configs that stand for the command line's flags, where there is no file."""

from collections.abc import Container, Iterable
from itertools import count
from pathlib import Path

from yarl import URL

from gateway.config.schema import Config
from gateway.wire.urls import is_same_server

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_BUILTIN_MODEL = "smollm2"
BUILTIN_CHECKPOINTS = {"int8": "builtin/smollm2-int8", "int4": "builtin/smollm2-int4"}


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
