"""Turns a call into the arguments of one of LiteLLM's functions."""

from dataclasses import dataclass
from typing import Any

from gateway.backends.base import Call
from gateway.config.remote import LiteLlmBackendConfig
from gateway.wire.request import LENGTH_HINTS

# Only these become LiteLLM's own arguments. It has hundreds more, such as `api_base` and `mock_response`, that a client
# must never be able to set, so every other field travels in `extra_body`.
_OPENAI_FIELDS = frozenset(
    """model messages prompt input stream stream_options max_tokens temperature top_p n stop seed
    presence_penalty frequency_penalty logit_bias logprobs top_logprobs response_format tools tool_choice
    parallel_tool_calls user dimensions encoding_format echo suffix""".split()  # noqa: SIM905
)
# LiteLLM reads some fields with these prefixes back out of `extra_body`, so they are dropped.
_ACCOUNT_PREFIXES = ("aws_", "azure_", "vertex_", "extra_")
# Hosted providers refuse these. They take the thinking switch only as LiteLLM's own `reasoning_effort`.
_SELF_HOSTED_FIELDS = (*LENGTH_HINTS, "enable_thinking", "chat_template_kwargs", "reasoning_effort")
_TIMEOUT_MARGIN_S = 1  # The margin makes the gateway's own limits expire before LiteLLM's.


@dataclass(frozen=True, slots=True)
class ModelTraits:
    self_hosted: bool = False  # A self-hosted engine takes template arguments, and fields that it does not know.
    takes_effort: bool = False  # Only some providers take `reasoning_effort`.


def call_arguments(call: Call, traits: ModelTraits, config: LiteLlmBackendConfig) -> dict[str, Any]:
    """The config's `params` win over the request's fields, but cannot turn LiteLLM's retries on."""
    headers = {name: value.get_secret_value() for name, value in config.headers.items()}
    return {
        **_request_arguments(call.body, traits),
        "api_base": config.url,
        "api_key": config.api_key.get_secret_value() if config.api_key else None,
        "extra_headers": {**call.headers, **headers},
        "timeout": max(config.timeouts.reply_s, config.timeouts.first_token_s) + _TIMEOUT_MARGIN_S,
        **config.params,
        "num_retries": 0,
        "max_retries": 0,
    }


def _request_arguments(body: dict[str, Any], traits: ModelTraits) -> dict[str, Any]:
    limit = body.pop("max_completion_tokens", None)
    if limit is not None:
        body["max_tokens"] = limit  # LiteLLM renames it for the models that want the other name.

    arguments: dict[str, Any] = {}
    if not traits.self_hosted:
        effort = _reasoning_effort(body)
        if effort and traits.takes_effort:
            arguments["reasoning_effort"] = effort
        for name in _SELF_HOSTED_FIELDS:
            body.pop(name, None)

    extra_body = {}
    for name, value in body.items():
        if name in _OPENAI_FIELDS:
            arguments[name] = value
        elif not name.startswith(_ACCOUNT_PREFIXES):
            extra_body[name] = value
    if extra_body:
        arguments["extra_body"] = extra_body
    return arguments


def _reasoning_effort(body: dict[str, Any]) -> Any:
    """The thinking switch as an effort, or None if it is not set."""
    template_arguments = body.get("chat_template_kwargs")
    if not isinstance(template_arguments, dict) or template_arguments.get("enable_thinking") is None:
        return None
    if not template_arguments["enable_thinking"]:
        return "none"
    effort = body.get("reasoning_effort")
    return "medium" if effort in (None, "none") else effort
