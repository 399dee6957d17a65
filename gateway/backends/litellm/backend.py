"""The backend that calls LiteLLM."""

import asyncio
import contextlib
import importlib
import os
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from gateway.backends.base import Call, GeneratorBackend
from gateway.backends.failures import classify, scrub
from gateway.backends.litellm.arguments import call_arguments
from gateway.backends.litellm.replies import encode_chunk, encode_reply
from gateway.backends.litellm.traits import ModelTraits
from gateway.backends.own_trouble import own_trouble
from gateway.config.remote import LiteLlmBackendConfig
from gateway.errors import ContextExceeded, GatewayError, Unfit, Unreachable
from gateway.wire.assemble import as_chunk
from gateway.wire.endpoints import Endpoint
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request

_FUNCTIONS: dict[Endpoint, str] = {
    "chat/completions": "acompletion",
    "completions": "atext_completion",
    "embeddings": "aembedding",
    "rerank": "arerank",
}
_SELF_HOSTED_PROVIDERS = ("hosted_vllm", "openai_like", "llamafile", "lm_studio")
_EXCEPTION_NAMES = re.compile(r"^(?:(?:litellm\.)?\w+(?:Error|Exception)(?::| -) )+")  # LiteLLM puts them in messages.
_NO_CONNECTION = re.compile(r"Connection error|Cannot connect to host")  # LiteLLM calls these a 500.
_NO_ENDPOINT = re.compile(r"Unsupported provider|Unmapped LLM provider")
_ENVIRONMENT = {
    # Without these two, it downloads its tables when it is imported.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # In any other mode, it reads a .env file.
    "LITELLM_MODE": "PRODUCTION",
    # Its error logs quote requests.
    "LITELLM_LOG": "CRITICAL",
}


class LiteLlm(GeneratorBackend):
    def __init__(self, config: LiteLlmBackendConfig, checkpoints: Mapping[str, str]) -> None:
        self._config = config
        self._litellm: Any = None
        # The keys are served names, and `start` fills in the traits.
        self._traits = dict.fromkeys(checkpoints, ModelTraits())
        self._probe = Probe({})

    def objection(self, request: Request) -> str | None:
        if request.endpoint not in _FUNCTIONS:
            return f"does not support {request.endpoint}"
        tools = request.body.get("tools")
        if isinstance(tools, list) and any(map(_is_mcp_tool, tools)):
            return "does not support `mcp` tools"  # LiteLLM would run them itself.
        return None

    async def start(self) -> None:
        await asyncio.to_thread(self._load)  # Importing LiteLLM takes seconds.

    async def probe(self) -> Probe:
        """Providers have no free probe in common, so only the breaker takes one out."""
        return self._probe

    async def check(self) -> Probe:
        await self.start()
        return self._probe

    async def generate(self, call: Call) -> AsyncGenerator[Sequence[bytes], None]:
        try:
            if call.stream and _can_stream(call):
                stream = await self._invoke(call)
                async with contextlib.aclosing(stream):
                    async for chunk in stream:
                        yield [encode_chunk(chunk, stream)]
            else:
                call.body.pop("stream", None)
                call.body.pop("stream_options", None)
                reply = encode_reply(await self._invoke(call))
                yield [as_chunk(reply) if call.stream else reply]
        except GatewayError:
            raise
        except Exception as error:
            raise self._failure(error) from None

    async def _invoke(self, call: Call) -> Any:
        function = getattr(self._litellm, _FUNCTIONS[call.endpoint])
        traits = self._traits[call.body["model"]]
        return await function(**call_arguments(call, traits, self._config))

    def _load(self) -> None:
        self._litellm = _import_litellm()
        warnings: list[str] = []
        models = {name: self._describe(name, warnings) for name in self._traits}
        self._probe = Probe(models, warnings=warnings)

    def _describe(self, name: str, warnings: list[str]) -> ServedModel:
        """Looks a model up in LiteLLM's tables, notes its traits, and adds to `warnings`."""
        litellm = self._litellm
        url = self._config.url
        try:
            model, provider, *_ = litellm.get_llm_provider(name, api_base=url)
        except Exception:
            return ServedModel(problem=f"LiteLLM knows no provider for `{name}`: write it as PROVIDER/MODEL.")

        card = litellm.model_cost.get(name) or litellm.model_cost.get(model) or {}
        only_speaks_like_openai = provider == "openai" and url is not None and not card
        if provider in _SELF_HOSTED_PROVIDERS or only_speaks_like_openai:
            self._traits[name] = ModelTraits(self_hosted=True)
            return ServedModel()

        is_claude = "claude" in model and provider != "openrouter"
        self._traits[name] = ModelTraits(
            provider=provider,
            fields=frozenset(litellm.get_supported_openai_params(model, provider) or ()),
            max_output_tokens=card.get("max_output_tokens"),
            signs_thinking=is_claude or provider in ("gemini", "vertex_ai"),
            needs_budget=is_claude and bool(card) and not card.get("supports_adaptive_thinking"),
        )
        if not self._config.api_key:
            unset = " and ".join(litellm.validate_environment(name, api_base=url)["missing_keys"])
            if unset:
                warnings.append(f"{name} may lack credentials: set `api_key`, or {unset} in the environment.")
        return ServedModel(context=card.get("max_input_tokens"))

    def _failure(self, error: Exception) -> GatewayError:
        error = getattr(error, "original_exception", None) or error
        message = scrub(str(getattr(error, "message", error)), self._config.secrets)
        message = _EXCEPTION_NAMES.sub("", message)
        if isinstance(error, self._litellm.ContextWindowExceededError):
            return ContextExceeded(message)
        if isinstance(error, self._litellm.UnsupportedParamsError):
            # The rest of the message is advice on LiteLLM's own settings.
            problem, _, _ = message.partition(". To drop")
            return Unfit(problem)
        if _NO_ENDPOINT.search(message):
            return Unfit("The provider does not have this endpoint.")
        if isinstance(error, self._litellm.APIConnectionError) or _NO_CONNECTION.search(message):
            return own_trouble(error) or Unreachable(f"No answer from the provider: {message}")
        status = getattr(error, "status_code", None)
        headers = getattr(error, "litellm_response_headers", None) or {}
        return classify(status if isinstance(status, int) else 500, message, headers.get("retry-after"))


def _import_litellm() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    litellm: Any = importlib.import_module("litellm")
    litellm.telemetry = False
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    return litellm


def _can_stream(call: Call) -> bool:
    """LiteLLM's stream tells how it ended only for a chat with one choice. Any other reply is asked for whole."""
    return call.endpoint == "chat/completions" and call.body.get("n") in (None, 1)


def _is_mcp_tool(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type") == "mcp"
