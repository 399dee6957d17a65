"""Hosted providers, through the LiteLLM library. The served name is LiteLLM's, as in `anthropic/MODEL`."""

import asyncio
import contextlib
import importlib
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

import msgspec

from gateway.backends.base import Backend, Call, Probe, ServedModel
from gateway.backends.failures import classify, scrub
from gateway.config.remote import LiteLlmBackendConfig
from gateway.errors import BackendError, GatewayError, Unfit, Unreachable

# Only these become LiteLLM's own arguments. It has hundreds more, such as `api_base` and `mock_response`, that a client
# must never be able to set, so every other field travels in `extra_body`.
_OPENAI_FIELDS = frozenset(
    """model messages prompt input stream stream_options max_tokens max_completion_tokens temperature top_p n stop seed
    presence_penalty frequency_penalty logit_bias logprobs top_logprobs response_format tools tool_choice
    parallel_tool_calls reasoning_effort user dimensions encoding_format echo suffix""".split()  # noqa: SIM905
)
_FUNCTIONS = {"chat/completions": "acompletion", "completions": "atext_completion", "embeddings": "aembedding"}
_OPEN_ENGINES = ("hosted_vllm", "openai_like", "llamafile", "lm_studio")  # they take `chat_template_kwargs`


class LiteLlm(Backend):
    def __init__(self, config: LiteLlmBackendConfig, checkpoints: Mapping[str, str]) -> None:
        self._config = config
        self._served_names = list(checkpoints)
        self._litellm: Any = None
        self._probe = Probe({})
        self._providers: dict[str, str] = {}

    async def start(self) -> None:
        await asyncio.to_thread(self._load)  # the import takes seconds

    async def probe(self) -> Probe:
        """Providers have no free probe in common, so only the breaker takes one out."""
        return self._probe

    async def check(self) -> Probe:
        await self.start()
        return self._probe

    async def send(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        try:
            reply = await getattr(self._litellm, _FUNCTIONS[call.endpoint])(**self._arguments(call))
            if not call.stream:
                yield (_encode(reply),)
                return
            stream = getattr(reply, "completion_stream", reply) if call.endpoint == "completions" else reply
            async with contextlib.aclosing(stream):
                async for chunk in reply:
                    yield (_encode_chunk(chunk, stream),)
        except GatewayError:
            raise
        except Exception as error:
            raise self._failure(error) from None

    def _load(self) -> None:
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # or it reads a .env file
        os.environ.setdefault("LITELLM_LOG", "CRITICAL")  # its error logs quote requests
        litellm: Any = importlib.import_module("litellm")
        litellm.telemetry = False
        litellm.suppress_debug_info = True
        litellm.disable_hf_tokenizer_download = True
        self._litellm = litellm
        self._probe = Probe({name: self._describe(name) for name in self._served_names})

    def _describe(self, name: str) -> ServedModel:
        try:
            model, self._providers[name], *_ = self._litellm.get_llm_provider(name, api_base=self._config.url)
        except self._litellm.BadRequestError:
            return ServedModel(problem=f"LiteLLM knows no provider for `{name}`: write it as PROVIDER/MODEL.")
        card = self._litellm.model_cost.get(name) or self._litellm.model_cost.get(model) or {}
        return ServedModel(context=card.get("max_input_tokens"))

    def _arguments(self, call: Call) -> dict[str, Any]:
        config = self._config
        arguments = {name: value for name, value in call.body.items() if name in _OPENAI_FIELDS}
        extra = {name: value for name, value in call.body.items() if name not in _OPENAI_FIELDS}
        if self._providers[call.body["model"]] not in _OPEN_ENGINES:
            extra.pop("enable_thinking", None)
            thinking = (extra.pop("chat_template_kwargs", None) or {}).get("enable_thinking")
            if thinking:
                arguments.setdefault("reasoning_effort", "medium")
        return {
            **arguments,
            **({"extra_body": extra} if extra else {}),
            "api_base": config.url,
            "api_key": config.api_key.get_secret_value() if config.api_key else None,
            "extra_headers": {**call.headers, **{name: one.get_secret_value() for name, one in config.headers.items()}},
            "timeout": config.timeouts.reply_s + 1,  # the gateway's limits come first
            **config.params,
            "num_retries": 0,
            "max_retries": 0,
        }

    def _failure(self, error: Exception) -> GatewayError:
        error = getattr(error, "original_exception", None) or error
        message = scrub(str(getattr(error, "message", error)), self._config.secrets)
        if isinstance(error, self._litellm.UnsupportedParamsError):
            return Unfit(message.split(". To drop")[0])
        if isinstance(error, self._litellm.APIConnectionError) or "Connection error" in message:
            return Unreachable(f"No answer from the provider: {message}")
        headers = getattr(error, "litellm_response_headers", None) or {}
        status = getattr(error, "status_code", 500)
        return classify(status if isinstance(status, int) else 500, message, headers.get("retry-after"))


def _encode(reply: Any) -> bytes:
    return msgspec.json.encode(reply.model_dump(mode="json", warnings=False))


def _encode_chunk(chunk: Any, stream: Any) -> bytes:
    """LiteLLM closes a cut stream with a `stop` of its own, and hangs usage on a choice that says nothing."""
    finished = any(choice.finish_reason for choice in chunk.choices)
    if finished and not (stream.received_finish_reason or stream.intermittent_finish_reason):
        raise BackendError("The provider's stream ended before the reply was finished.")
    document = chunk.model_dump(mode="json", warnings=False)
    if document.get("usage") and not finished and not any(map(_says_something, document["choices"])):
        document["choices"] = []
    return msgspec.json.encode(document)


def _says_something(choice: dict[str, Any]) -> bool:
    return bool(choice.get("text") or any((choice.get("delta") or {}).values()))
