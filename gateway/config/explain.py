"""Puts pydantic's validation errors into words that name the key and the likely fix."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.config.problem import ConfigProblem, Keys, suggestion
from gateway.config.remote import HttpKind
from gateway.config.schema import Config

_NAMED_KINDS = ("litellm", "openvino")  # No probe recognises these.
KINDS = (*get_args(HttpKind), "auto", *_NAMED_KINDS)


def explain(invalid: ValidationError) -> list[ConfigProblem]:
    """Unknown keys come first, because a misspelled key is often why another one is missing."""
    errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    return [_problem(error) for error in errors]


def _problem(error: ErrorDetails) -> ConfigProblem:
    keys, kind = _keys_and_kind(error["loc"])
    context = error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            *section_keys, unknown = keys
            known = _section_at(tuple(section_keys), kind).model_fields
            message = f"unknown key; {suggestion(unknown, known)}"
            if kind == "auto" and len(keys) == 3 and (owner := _kind_with_key(unknown)):
                message = f"only a backend of another kind has this key; add `kind: {owner}`"
        case "missing":
            message = "is required, but is missing or empty"
        case "union_tag_invalid":
            keys = (*keys, "kind")
            message = f"unknown kind `{context['tag']}`; {suggestion(context['tag'], KINDS)}"
        case "literal_error" if keys == ("version",):
            message = "this release reads only 1: upgrade Paceline"
        case "literal_error":
            choices = re.findall(r"'([^']+)'", context["expected"])
            message = f"unknown value `{error['input']}`; {suggestion(error['input'], choices)}"
        case "model_type" | "dict_type" | "model_attributes_type":
            message = "expected a mapping of `key: value` lines"
        case "too_short":
            message = "needs at least one entry"
        case "value_error":
            message = str(context["error"])
        case _:
            message = error["msg"].replace("Input should", "should")
    return ConfigProblem(keys, message)


def _keys_and_kind(location: Keys) -> tuple[Keys, str | None]:
    """The keys as the file has them, and the kind of the backend that they lead into, if they do.

    Pydantic also names each member of a union that it tried: a backend's kind, or a type such as `literal[...]`.
    """
    kind = None
    match location:
        case ("backends", backend, str(tag), *rest) if tag in KINDS:
            kind = tag
            location = ("backends", backend, *rest)
    return tuple(key for key in location if "[" not in str(key)), kind


def _kind_with_key(key: str | int) -> str | None:
    return next((kind for kind in _NAMED_KINDS if key in _section_at(("backends",), kind).model_fields), None)


def _section_at(keys: Keys, kind: str | None) -> type[BaseModel]:
    section: type[BaseModel] = Config
    for key in keys:
        field = section.model_fields.get(str(key))
        if field is None:
            continue  # The key is a list index, or a name that the user chose.
        candidates = list(_sections_in(field.annotation))
        of_kind = [candidate for candidate in candidates if kind in _kinds_of(candidate)]
        if of_kind:
            section = of_kind[0]
        elif candidates:
            section = candidates[0]
    return section


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def _kinds_of(section: type[BaseModel]) -> tuple[str, ...]:
    field = section.model_fields.get("kind")
    return get_args(field.annotation) if field else ()
