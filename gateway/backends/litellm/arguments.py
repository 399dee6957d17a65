"""Turns a call into the arguments of one of LiteLLM's functions."""

from typing import Any

from gateway.backends.base import Call
from gateway.backends.litellm.thinking import history_for, thinking_arguments
from gateway.backends.litellm.traits import ModelTraits
from gateway.config.remote import LiteLlmBackendConfig
from gateway.wire.request import LENGTH_HINTS

# Only these become LiteLLM's own arguments. It has hundreds more, such as `api_base` and `mock_response`, that a client
# must never be able to set, so any other field can only travel in `extra_body`.
_OPENAI_FIELDS = frozenset(
    """model messages prompt input stream stream_options max_tokens temperature top_p n stop seed
    presence_penalty frequency_penalty logit_bias logprobs top_logprobs response_format tools tool_choice
    parallel_tool_calls user dimensions encoding_format echo suffix""".split()  # noqa: SIM905
)
_RERANK_FIELDS = ("model", "query", "documents", "top_n", "instruction", "max_tokens_per_doc")
# LiteLLM reads some fields with these prefixes back out of `extra_body`, so they are dropped.
_ACCOUNT_PREFIXES = ("aws_", "azure_", "vertex_", "extra_")
# A hosted provider gets each of these if LiteLLM knows that it has the field.
_OPTIONAL_FIELDS = frozenset(
    """store service_tier prediction modalities audio web_search_options prompt_cache_key prompt_cache_retention
    safety_identifier verbosity thinking functions function_call""".split()  # noqa: SIM905
)
# These fields, which LiteLLM has no list for, go to the providers that define them.
_PROVIDERS_OWN_FIELDS = {"anthropic": ("top_k",), "openai": ("metadata",), "azure": ("metadata", "data_sources")}
# These providers serve open models, and have many options of their own. The others refuse a field that they lack.
_OPEN_PROVIDERS = ("openrouter", "together_ai", "fireworks_ai", "deepinfra", "dashscope", "nvidia_nim")
# Other arguments say the same as these. A hosted provider continues a last message of the assistant's unasked.
_RESTATED_FIELDS = (
    "enable_thinking",
    "chat_template_kwargs",
    "reasoning_effort",
    "continue_final_message",
    "add_generation_prompt",
)
_TIMEOUT_MARGIN_S = 1  # The margin makes the gateway's own limits expire before LiteLLM's.


def call_arguments(call: Call, traits: ModelTraits, config: LiteLlmBackendConfig) -> dict[str, Any]:
    """The config's `params` win over the request's fields, but cannot turn LiteLLM's retries on."""
    headers = {name: value.get_secret_value() for name, value in config.headers.items()}
    sent_headers = "headers" if call.endpoint == "rerank" else "extra_headers"  # LiteLLM's rerank has its own name.
    return {
        **_request_arguments(call, traits),
        "api_base": config.url,
        "api_key": config.api_key.get_secret_value() if config.api_key else None,
        sent_headers: {**call.headers, **headers},
        "timeout": max(config.timeouts.reply_s, config.timeouts.first_token_s) + _TIMEOUT_MARGIN_S,
        **config.params,
        "num_retries": 0,
        "max_retries": 0,
    }


def _request_arguments(call: Call, traits: ModelTraits) -> dict[str, Any]:
    body = call.body
    if call.endpoint == "rerank":
        return {name: body[name] for name in _RERANK_FIELDS if name in body}
    limit = body.pop("max_completion_tokens", None)
    if limit is not None:
        body["max_tokens"] = limit  # LiteLLM renames it for the models that want the other name.

    arguments = {} if traits.self_hosted else _restate_for_provider(call, traits)
    extra_body = {}
    for name, value in body.items():
        if name in _OPENAI_FIELDS or (name in _OPTIONAL_FIELDS and name in traits.fields):
            arguments[name] = value
        elif _takes_extra_field(call, traits, name):
            extra_body[name] = value
        elif value is not None:
            call.adjusted.add("fields")
    if extra_body:
        arguments["extra_body"] = extra_body
    return arguments


def _restate_for_provider(call: Call, traits: ModelTraits) -> dict[str, Any]:
    """Changes the call's body, and returns the arguments that take the place of some of its fields."""
    body = call.body
    if traits.max_output_tokens and (body.get("max_tokens") or 0) > traits.max_output_tokens:
        body["max_tokens"] = traits.max_output_tokens
        call.adjusted.add("max_tokens")
    arguments = {}
    if call.endpoint == "chat/completions":
        body["messages"] = history_for(call, traits)
        arguments = thinking_arguments(call, traits, body["messages"])
    for name in _RESTATED_FIELDS:
        body.pop(name, None)
    return arguments


def _takes_extra_field(call: Call, traits: ModelTraits, name: str) -> bool:
    if name.startswith(_ACCOUNT_PREFIXES):
        return False
    if traits.self_hosted or call.endpoint == "embeddings":  # Each provider has its own options for embeddings.
        return True
    if traits.provider in _OPEN_PROVIDERS:
        return name not in LENGTH_HINTS
    return name in _PROVIDERS_OWN_FIELDS.get(traits.provider, ())
