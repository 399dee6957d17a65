"""The request fields that every call of an evaluation has."""

from typing import Any

import msgspec

from loadtests.errors import UsageError
from loadtests.quality.task import Task

_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}

# Each is always sent, because engines and variants have different defaults. The values are Qwen's for no thinking.
SAMPLING = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0, **_NO_PENALTIES}
THINKING_TOKENS = 16_384

_FIXED_FIELDS = ("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "enable_thinking")


def request_settings(task: Task, *, max_tokens: int | None, thinking: bool, overrides: list[str]) -> dict[str, Any]:
    """`overrides` are the values of `--set`. A field that is None is left out of the requests."""
    if max_tokens is None:
        max_tokens = THINKING_TOKENS if thinking else task.max_tokens
    return _overridden(SAMPLING | {"max_tokens": max_tokens, "enable_thinking": thinking}, overrides)


def greedy_settings(max_tokens: int, overrides: list[str]) -> dict[str, Any]:
    """With these, an engine always picks the token that its model finds likeliest."""
    settings = {"temperature": 0, **_NO_PENALTIES, "max_tokens": max_tokens, "enable_thinking": False}
    settings = _overridden(settings, overrides)
    if settings["temperature"]:
        raise UsageError("--fidelity compares the likeliest tokens, so --set cannot raise `temperature`.")
    return settings


def _overridden(settings: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    for override in overrides:
        name, _, text = override.partition("=")
        if name in _FIXED_FIELDS:
            raise UsageError(f"--set cannot change `{name}`; see --target, --seeds, --max-tokens and --thinking.")
        try:
            settings[name] = _parse_value(name, text)
        except ValueError:
            raise UsageError(
                f"--set {override}: expected FIELD=JSON, as in top_k=40, or seed=null to leave one out."
            ) from None
    return settings


def _parse_value(name: str, text: str) -> Any:
    expected_type: Any = (float | None) if name in SAMPLING else Any
    value = msgspec.json.decode(text, type=expected_type)
    if isinstance(value, float) and value.is_integer():
        return int(value)  # Engines refuse a `top_k` of 40.0.
    return value
