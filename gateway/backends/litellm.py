"""Hosted providers, through the LiteLLM library. The served name is LiteLLM's, as in `anthropic/MODEL`."""

import asyncio
import contextlib
import importlib
import os
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

import msgspec

from gateway.backends.base import Backend, Call, Probe, ServedModel
from gateway.backends.failures import classify, scrub
from gateway.config.remote import LiteLlmBackendConfig
from gateway.errors import BackendError, EngineError, GatewayError, Unfit, Unreachable
from gateway.wire.assemble import as_chunk
from gateway.wire.chunks import BROKEN_OFF
from gateway.wire.request import LENGTH_HINTS, Request

# Only these become LiteLLM's own arguments. It has hundreds more, such as `api_base` and `mock_response`, that a client
# must never be able to set, so every other field travels in `extra_body`.
_OPENAI_FIELDS = frozenset(
    """model messages prompt input stream stream_options max_tokens temperature top_p n stop seed
    presence_penalty frequency_penalty logit_bias logprobs top_logprobs response_format tools tool_choice
    parallel_tool_calls user dimensions encoding_format echo suffix""".split()  # noqa: SIM905
)
_ACCOUNT_FIELDS = ("aws_", "azure_", "vertex_", "extra_")  # LiteLLM reads some of these back out of `extra_body`
_FUNCTIONS = {"chat/completions": "acompletion", "completions": "atext_completion", "embeddings": "aembedding"}
_SELF_HOSTED = ("hosted_vllm", "openai_like", "llamafile", "lm_studio")
_OWN_PREFIXES = re.compile(r"^(?:(?:litellm\.)?\w+(?:Error|Exception)(?::| -) )+")
_NO_CONNECTION = re.compile(r"Connection error|Cannot connect to host")  # LiteLLM calls these a 500
_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # this and the next: or it downloads them
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it reads a .env file
    "LITELLM_LOG": "CRITICAL",  # its error logs quote requests
}


class LiteLlm(Backend):
    def __init__(self, config: LiteLlmBackendConfig, checkpoints: Mapping[str, str]) -> None:
        self._config = config
        self._api_key = config.api_key.get_secret_value() if config.api_key else None
        self._served_names = list(checkpoints)
        self._litellm: Any = None
        self._probe = Probe({})
        self._self_hosted: set[str] = set()  # models on an engine that takes template arguments and unknown fields
        self._reasoners: set[str] = set()

    def objection(self, request: Request) -> str | None:
        tools = request.body.get("tools")
        if isinstance(tools, list) and any(isinstance(tool, dict) and tool.get("type") == "mcp" for tool in tools):
            return "does not support `mcp` tools"  # LiteLLM would run them itself
        return None

    async def start(self) -> None:
        await asyncio.to_thread(self._load)  # the import takes seconds

    async def probe(self) -> Probe:
        """Providers have no free probe in common, so only the breaker takes one out."""
        return self._probe

    async def check(self) -> Probe:
        await self.start()
        return self._probe

    async def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        """Only of a chat with one choice does LiteLLM's stream tell how it ended. The rest come in one chunk."""
        streams = call.stream and call.endpoint == "chat/completions" and call.body.get("n") in (None, 1)
        if not streams:
            call.body.pop("stream", None)
            call.body.pop("stream_options", None)
        try:
            reply = await getattr(self._litellm, _FUNCTIONS[call.endpoint])(**self._arguments(call))
            if not streams:
                yield (as_chunk(_encode_reply(reply)) if call.stream else _encode_reply(reply),)
                return
            async with contextlib.aclosing(reply):
                async for chunk in reply:
                    yield (_encode_chunk(chunk, reply),)
        except GatewayError:
            raise
        except Exception as error:
            raise self._failure(error) from None

    def _load(self) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        litellm: Any = importlib.import_module("litellm")
        litellm.telemetry = False
        litellm.suppress_debug_info = True
        litellm.disable_hf_tokenizer_download = True
        self._litellm = litellm
        warnings: list[str] = []
        self._probe = Probe({name: self._describe(name, warnings) for name in self._served_names}, warnings=warnings)

    def _describe(self, name: str, warnings: list[str]) -> ServedModel:
        litellm, url = self._litellm, self._config.url
        try:
            model, provider, *_ = litellm.get_llm_provider(name, api_base=url)
        except Exception:
            return ServedModel(problem=f"LiteLLM knows no provider for `{name}`: write it as PROVIDER/MODEL.")
        card = litellm.model_cost.get(name) or litellm.model_cost.get(model) or {}
        if provider in _SELF_HOSTED or (provider == "openai" and url and not card):
            self._self_hosted.add(name)
            return ServedModel()
        if "reasoning_effort" in (litellm.get_supported_openai_params(model, provider) or ()):
            self._reasoners.add(name)
        if not self._api_key and (unset := litellm.validate_environment(name, api_base=url)["missing_keys"]):
            warnings.append(f"{name} may lack credentials: set `api_key`, or {' and '.join(unset)} in the environment.")
        return ServedModel(context=card.get("max_input_tokens"))

    def _arguments(self, call: Call) -> dict[str, Any]:
        config, body = self._config, call.body
        if (limit := body.pop("max_completion_tokens", None)) is not None:
            body["max_tokens"] = limit  # LiteLLM renames it for the models that want the other
        effort = None if body["model"] in self._self_hosted else self._adapt_to_provider(body)
        extra = {
            name: value
            for name, value in body.items()
            if name not in _OPENAI_FIELDS and not name.startswith(_ACCOUNT_FIELDS)
        }
        return {
            **{name: value for name, value in body.items() if name in _OPENAI_FIELDS},
            **({"extra_body": extra} if extra else {}),
            **({"reasoning_effort": effort} if effort else {}),
            "api_base": config.url,
            "api_key": self._api_key,
            "extra_headers": {**call.headers, **{name: one.get_secret_value() for name, one in config.headers.items()}},
            "timeout": max(config.timeouts.reply_s, config.timeouts.first_token_s) + 1,  # the gateway's come first
            **config.params,
            "num_retries": 0,
            "max_retries": 0,
        }

    def _adapt_to_provider(self, body: dict[str, Any]) -> Any:
        """Takes out the fields that only open engines know. Returns the thinking switch as a `reasoning_effort`."""
        for name in (*LENGTH_HINTS, "enable_thinking"):
            body.pop(name, None)
        arguments, effort = body.pop("chat_template_kwargs", None), body.pop("reasoning_effort", None)
        thinking = arguments.get("enable_thinking") if isinstance(arguments, dict) else None
        if thinking is None or body["model"] not in self._reasoners:
            return None
        return "none" if not thinking else "medium" if effort in (None, "none") else effort

    def _failure(self, error: Exception) -> GatewayError:
        error = getattr(error, "original_exception", None) or error
        message = _OWN_PREFIXES.sub("", scrub(str(getattr(error, "message", error)), self._config.secrets))
        if isinstance(error, self._litellm.UnsupportedParamsError):
            return Unfit(message.split(". To drop")[0])
        if isinstance(error, self._litellm.APIConnectionError) or _NO_CONNECTION.search(message):
            return Unreachable(f"No answer from the provider: {message}")
        headers = getattr(error, "litellm_response_headers", None) or {}
        status = getattr(error, "status_code", 500)
        return classify(status if isinstance(status, int) else 500, message, headers.get("retry-after"))


def _encode_reply(reply: Any) -> bytes:
    document = reply.model_dump(mode="json", warnings=False)
    for choice in document.get("choices") or ():
        _require_unbroken((choice.get("provider_specific_fields") or {}).get("native_finish_reason"))
    return msgspec.json.encode(document)


def _encode_chunk(chunk: Any, stream: Any) -> bytes:
    """LiteLLM closes a cut stream with a `stop` of its own, and hangs usage on a choice that says nothing."""
    finished = any(choice.finish_reason for choice in chunk.choices)
    if finished:
        reason = stream.received_finish_reason or stream.intermittent_finish_reason
        only_done = getattr(stream, "uses_openai_chat_stream", False) and not stream.received_any_finish_reason
        if not reason or only_done:
            raise BackendError("The provider's stream ended before the reply was finished.")
        _require_unbroken(reason)
    document = chunk.model_dump(mode="json", warnings=False)
    if document.get("usage") and not finished and not any(any(one["delta"].values()) for one in document["choices"]):
        document["choices"] = []
    return msgspec.json.encode(document)


def _require_unbroken(providers_reason: str | None) -> None:
    """LiteLLM reports any finish reason that it does not know as `stop`."""
    if providers_reason in BROKEN_OFF:
        raise EngineError("The provider broke off the generation.")
