"""Clients and engines have several names for a model's reasoning, and for the switch that turns it on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# A block is Anthropic's: `thinking` with its text and signature, or `redacted_thinking` with its data.
SignedBlock = dict[str, Any]


@dataclass(slots=True)
class HostedThinking:
    """What a request says of thinking that only a hosted provider can use. It travels beside the chat's body."""

    budget_tokens: int | None = None
    signed: dict[int, list[SignedBlock]] = field(default_factory=dict)  # The key is the index of a message.


def mirror_reasoning(message: dict[str, Any]) -> None:
    """Gives a message or a delta its reasoning under both names, since each engine and client knows only one."""
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    if reasoning:
        message["reasoning"] = reasoning
        message["reasoning_content"] = reasoning


def thinking_switch(body: Mapping[str, Any]) -> Any:
    """The first of the switch's three spellings that a request sets, or None if it sets none."""
    arguments = body.get("chat_template_kwargs")
    if isinstance(arguments, dict) and "enable_thinking" in arguments:
        return arguments["enable_thinking"]
    if body.get("enable_thinking") is not None:
        return body["enable_thinking"]
    if body.get("reasoning_effort") is not None:
        return body["reasoning_effort"] != "none"
    return None


def normalize_thinking_switch(body: dict[str, Any]) -> None:
    """Adds the one spelling that backends read, which is `chat_template_kwargs.enable_thinking`."""
    thinking = thinking_switch(body)
    arguments = body.get("chat_template_kwargs") or {}
    if thinking is not None and isinstance(arguments, dict):
        body["chat_template_kwargs"] = arguments | {"enable_thinking": thinking}
