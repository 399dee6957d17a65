"""Fills in the fields that a request leaves unset, from the config's `defaults`."""

from collections.abc import Mapping
from typing import Any

from gateway.wire.reasoning import normalize_thinking_switch, thinking_switch
from gateway.wire.request import LENGTH_FIELDS


def merge_fields(defaults: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a new dict in which `fields` win. Template arguments merge key by key."""
    merged = dict(fields)
    if not defaults:
        return merged
    overruled = _overruled_names(defaults, fields)
    defaults = dict(defaults)
    normalize_thinking_switch(defaults)
    normalize_thinking_switch(merged)
    for name, default in defaults.items():
        value = merged.get(name)
        if value is None and name not in overruled:
            merged[name] = default
        elif name == "chat_template_kwargs" and isinstance(value, dict) and isinstance(default, dict):
            merged[name] = default | value
    return merged


def _overruled_names(defaults: Mapping[str, Any], fields: Mapping[str, Any]) -> list[str]:
    """Some settings have several names. A field under one of them overrules a default under any other."""
    names: list[str] = []
    if any(fields.get(name) is not None for name in LENGTH_FIELDS):
        names += LENGTH_FIELDS
    thinking = thinking_switch(fields)
    if thinking is not None and thinking != thinking_switch(defaults):
        names += ("enable_thinking", "reasoning_effort")
    return names
