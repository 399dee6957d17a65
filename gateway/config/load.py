"""Turns a config file into a Config, or into an error that names the file, the key and the likely fix."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.config.document import Document, Keys
from gateway.config.quality import QualityError
from gateway.config.remote import HttpKind
from gateway.config.schema import Config
from gateway.errors import ConfigError

KINDS = (*get_args(HttpKind), "litellm", "openvino")


def load_config(path: Path) -> Config:
    document = Document(path)
    _resolve_paths(document.data, path.absolute().parent)
    if _section(document.data, "server").get("api_keys", []) in (None, ""):
        raise document.error(("server", "api_keys"), "is empty; give a key, or remove it to serve without keys")
    try:
        config = Config.model_validate(document.data, context=path.absolute().parent)
    except ValidationError as invalid:
        errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        problems = [_explain(error) for error in errors]
    except QualityError as error:
        problems = [(error.keys, error.problem)]
    else:
        problems = list(_broken_references(config))
    if problems:
        raise ConfigError("\n".join(str(document.error(keys, problem)) for keys, problem in problems))
    return config


def embedded_config(checkpoint: str | None, device: str) -> Config:
    """What `paceline serve` runs without a file: the built-in model, or one checkpoint."""
    if checkpoint is None:
        name, variants = "smollm2", {"int8": "builtin/smollm2-int8", "int4": "builtin/smollm2-int4"}
    else:
        name, variants = Path(checkpoint).absolute().name.removesuffix(".gguf"), {"default": checkpoint}
    model = {"variants": {key: {"checkpoint": value, "backends": ["local"]} for key, value in variants.items()}}
    return Config.model_validate(
        {"backends": {"local": {"kind": "openvino", "device": device}}, "models": {name: model}}
    )


def _section(data: Any, name: str) -> dict[str, Any]:
    section = data.get(name) if isinstance(data, dict) else None
    return section if isinstance(section, dict) else {}


def _resolve_paths(data: dict[str, Any], folder: Path) -> None:
    """Paths in the file are relative to the file."""

    def resolve(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve(item) for item in value]
        return str(folder / os.path.expanduser(value)) if value and isinstance(value, str) else value  # noqa: PTH111

    places = [(_section(data, "routing"), "calibration")]
    server = _section(data, "server")
    if (word := str(server.get("request_log")).lower()) in ("stdout", "off", "false"):
        server["request_log"] = word
    else:
        places.append((server, "request_log"))
    for backend in _section(data, "backends").values():
        places += [(_section(backend, "tls"), key) for key in ("ca_file", "cert_file", "key_file")]
    for section, key in places:
        if key in section:
            section[key] = resolve(section[key])


def _explain(error: ErrorDetails) -> tuple[Keys, str]:
    location = error["loc"]
    kind = location[2] if location[0] == "backends" and len(location) > 2 and location[2] in KINDS else None
    keys = tuple(key for at, key in enumerate(location) if not (at == 2 and kind) and "[" not in str(key))
    context = error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            return keys, "unknown key" + _suggest(keys[-1], _known_keys(Config, keys[:-1], kind))
        case "missing":
            return keys, "is required, but is missing or empty"
        case "union_tag_not_found":
            return keys, f"add `kind`, one of {', '.join(KINDS)}"
        case "union_tag_invalid":
            return (*keys, "kind"), f"unknown kind `{context['tag']}`" + _suggest(context["tag"], KINDS)
        case "literal_error" if keys == ("version",):
            return keys, "this release reads only 1: upgrade Paceline"
        case "literal_error":
            choices = re.findall(r"'([^']+)'", context["expected"])
            return keys, f"unknown value `{error['input']}`" + _suggest(error["input"], choices)
        case "model_type" | "dict_type" | "model_attributes_type":
            return keys, "expected a mapping of `key: value` lines"
        case "too_short":
            return keys, "needs at least one entry"
        case "value_error":
            return keys, str(context["error"])
    return keys, error["msg"].replace("Input should", "should").replace("Path does not point", "does not point")


def _known_keys(section: type[BaseModel], keys: Keys, kind: object) -> list[str]:
    """The keys allowed at a place in the file."""
    for key in keys:
        if key in section.model_fields:
            options = list(_sections_in(section.model_fields[str(key)].annotation))
            of_kind = (
                one for one in options if kind in get_args(getattr(one.model_fields.get("kind"), "annotation", None))
            )
            section = next(of_kind, options[0]) if options else section
    return list(section.model_fields)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def _suggest(wrong: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(str(wrong).lower(), choices, n=1)
    return f"; did you mean `{close[0]}`?" if close else f"; expected one of {', '.join(choices)}"


def _broken_references(config: Config) -> Iterator[tuple[Keys, str]]:
    owners = {name: name for name in config.models}
    for name, model in config.models.items():
        for alias in model.aliases:
            if owners.setdefault(alias, name) != name:
                yield ("models", name, "aliases"), f"`{alias}` already names the model `{owners[alias]}`"
        others = [other for other in config.models if other != name]
        for fallback in model.fallbacks:
            if fallback not in others:
                hint = _suggest(fallback, others) if others else ""
                yield ("models", name, "fallbacks"), f"`{fallback}` is not another model{hint}"
        for variant_name, variant in model.variants.items():
            keys = ("models", name, "variants", variant_name, "backends")
            backends = [target.backend for target in variant.backends]
            for backend in dict.fromkeys(backends):
                if backend not in config.backends:
                    yield keys, f"no backend is called `{backend}`" + _suggest(backend, config.backends)
                elif backends.count(backend) > 1:
                    yield keys, f"`{backend}` is listed twice"
    names = [key.name for key in config.server.api_keys if key.name]
    if len(set(names)) < len(names):
        yield ("server", "api_keys"), "two keys have the same name"
