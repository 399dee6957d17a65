"""Puts a request's thinking switch, and the thinking in its history, in a hosted provider's terms."""

from typing import Any

from gateway.backends.base import Call
from gateway.backends.litellm.traits import ModelTraits
from gateway.wire.history import Message

_MIN_BUDGET_TOKENS = 1024  # Anthropic takes a budget from this up to, but not including, the output limit.
_BUDGET_TOKENS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384}
_REFUSE_REASONING = ("openai", "azure", "groq")  # Their messages have no such field. Others, like DeepSeek, need it.


def history_for(call: Call, traits: ModelTraits) -> list[Message]:
    """A copy of the messages, with reasoning only in the fields that the provider defines."""
    signed = call.thinking.signed if call.thinking else {}
    messages = []
    for index, original in enumerate(call.body["messages"]):
        message = dict(original)
        blocks = message.pop("thinking_blocks", None) or signed.get(index)
        if blocks and traits.signs_thinking:
            message["thinking_blocks"] = blocks
        if traits.provider != "openrouter":
            message.pop("reasoning", None)
        if traits.provider in _REFUSE_REASONING:
            message.pop("reasoning_content", None)
        messages.append(message)
    return messages


def thinking_arguments(call: Call, traits: ModelTraits, messages: list[Message]) -> dict[str, Any]:
    effort = _effort(call.body)
    if effort is None:
        return {}
    if "reasoning_effort" not in traits.fields:
        if effort != "none":
            call.adjusted.add("thinking")
        return {}
    if effort == "none" or not traits.needs_budget:
        return {"reasoning_effort": effort}

    limit = call.body.get("max_tokens")
    if (limit and limit <= _MIN_BUDGET_TOKENS) or not _may_think(call.body, messages):
        call.adjusted.add("thinking")
        return {}
    asked = call.thinking.budget_tokens if call.thinking else None
    budget = asked or _BUDGET_TOKENS.get(str(effort), _BUDGET_TOKENS["medium"])
    if limit and budget >= limit:
        budget = limit // 2  # The answer needs room too.
    budget = max(_MIN_BUDGET_TOKENS, budget)
    if asked and budget != asked:
        call.adjusted.add("thinking")
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _effort(body: dict[str, Any]) -> Any:
    """The thinking switch as an effort, or None if it is not set."""
    template_arguments = body.get("chat_template_kwargs")
    if not isinstance(template_arguments, dict) or template_arguments.get("enable_thinking") is None:
        return None
    if not template_arguments["enable_thinking"]:
        return "none"
    effort = body.get("reasoning_effort")
    return "medium" if effort in (None, "none") else effort


def _may_think(body: dict[str, Any], messages: list[Message]) -> bool:
    """Anthropic refuses to think before a forced call, in a begun reply, or in a tool loop that began unsigned."""
    if body.get("tool_choice") not in (None, "auto", "none") or messages[-1]["role"] == "assistant":
        return False
    loop = []
    for message in reversed(messages):
        if message["role"] == "assistant":
            if not message.get("tool_calls"):
                break
            loop.append(message)
    return not loop or any(message.get("thinking_blocks") for message in loop)
