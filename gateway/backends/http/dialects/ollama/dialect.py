"""What the gateway asks of Ollama, and where it sends each request."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct
from yarl import URL

from gateway.backends.base import Call, Sink
from gateway.backends.http.dialects.ollama.replies import ReplyTranslator, embeddings_reply
from gateway.backends.http.dialects.ollama.requests import chat_request, completion_request, embedding_request
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine, RoundTrip, positive
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.failed_loads import FailedLoads
from gateway.backends.http.listing import Card
from gateway.errors import MediaUnsupported
from gateway.wire.endpoints import Endpoint
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Input
from gateway.wire.urls import BaseUrls

_PATHS: dict[Endpoint, str] = {"chat/completions": "api/chat", "completions": "api/generate", "embeddings": "api/embed"}
_FAILED_LOAD = r"unable to load model|error loading model|failed to load|requires more system memory"
_NUM_CTX = re.compile(r"^num_ctx +(\d{1,9})$", re.MULTILINE)
_SHOWN_AT_ONCE = 8  # Each answer is read from the model's file, so a long list takes several descriptions.
_CUTS_PROMPTS = "Ollama before 0.12.6 cuts a long prompt in silence, whatever it is told: update it."


class _Version(Struct):
    version: str

    @property
    def always_cuts_prompts(self) -> bool:
        """A build from source calls itself 0.0.0."""
        numbers = tuple(map(int, re.findall(r"[0-9]{1,9}", self.version)[:3]))
        return (0, 0, 0) < numbers < (0, 12, 6)


class _Details(Struct):
    """The answer of /api/show, which loads nothing."""

    capabilities: list[str] | None = None  # Versions before 0.6.4 leave them out.
    parameters: str = ""
    model_info: dict[str, Any] = {}

    @property
    def inputs(self) -> frozenset[Input] | None:
        if self.capabilities is None:
            return None
        return frozenset(["text", "image"] if "vision" in self.capabilities else ["text"])

    @property
    def architecture(self) -> Any:
        return self.model_info.get("general.architecture")

    @property
    def context(self) -> int | None:
        """Unless the model sets one, the server's settings and memory decide, which shows only once it is loaded."""
        num_ctx = _NUM_CTX.search(self.parameters)
        context = positive(int(num_ctx[1])) if num_ctx else None
        trained = positive(self.model_info.get(f"{self.architecture}.context_length"))
        return min(context, trained) if context and trained else context


class _Loaded(Struct):
    name: str
    context_length: int | None = None


class _LoadedModels(Struct):
    models: list[_Loaded]


class Ollama(Dialect):
    kind = "ollama"
    health_path = "api/version"
    needs_listed_name = True
    cannot_load = (OPENVINO_IR, NPU2)
    unsupported_fields = ("n", "best_of", "echo", "logit_bias", "tool_choice")
    lacks_endpoints = ("rerank", "tokenize")
    embeds_messages = False

    def __init__(self, engine: RemoteEngine) -> None:
        super().__init__(engine)
        self._details: dict[str, _Details] = {}  # The key is a name as it is listed.
        self._created: dict[str, Any] = {}  # A model that is made again under its name gets a new time.
        self._failed_loads = FailedLoads(_FAILED_LOAD)

    def base_urls(self, url: str) -> BaseUrls:
        """Users of its own API give its address with /api."""
        return super().base_urls(re.sub(r"(?<!/)/api(/chat)?$", "", url))

    def api_candidates(self, url: str) -> list[str]:
        return [self.base_urls(url).api]

    def endpoint_url(self, endpoint: Endpoint) -> URL:
        return self.root / _PATHS.get(endpoint, endpoint)

    # Requests

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        await self._show(self.listed_as(call.body["model"]))

    async def carry(self, call: Call, sink: Sink, round_trip: RoundTrip) -> None:
        with self._failed_loads.attempt(call.body["model"]):
            await round_trip(self, call, sink)

    def encode(self, call: Call) -> bytes:
        if call.endpoint == "embeddings":
            return msgspec.json.encode(embedding_request(call.body))
        if call.endpoint == "completions":
            return msgspec.json.encode(completion_request(call.body))
        details = self._details.get(self.listed_as(call.body["model"]), _Details())
        can_think = details.capabilities is None or "thinking" in details.capabilities
        request = chat_request(call.body, can_think=can_think, has_thinking_levels=details.architecture == "gptoss")
        if details.inputs and "image" not in details.inputs and any("images" in one for one in request["messages"]):
            raise MediaUnsupported("The model takes no images.")  # Ollama would answer as if there were none.
        return msgspec.json.encode(request)

    def stream_parser(self, call: Call) -> ReplyTranslator:
        return ReplyTranslator(call.body["model"], is_chat=call.endpoint == "chat/completions")

    def whole_reply(self, call: Call, document: bytes) -> bytes:
        if call.endpoint != "embeddings":
            return self.stream_parser(call).whole(document)
        return embeddings_reply(document, call.body["model"], as_base64=call.body.get("encoding_format") == "base64")

    # Probes

    async def recognises(self, owners: set[str]) -> bool:
        """Its `owned_by` is the namespace of a model's name, and other engines imitate its /api routes."""
        page = await self.identifying_page("")
        return page.body.startswith(b"Ollama is running")

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        if listed is not None:
            created = {self.listed_as(str(card.get("id"))): card.get("created") for card in listed}
            unchanged = {name for name in created if self._created.get(name) == created[name]}
            self._details = {name: details for name, details in self._details.items() if name in unchanged}
            self._created = created
            served_first = dict.fromkeys([*map(self.listed_as, self.engine.checkpoints), *created])
            unknown = [name for name in served_first if name in created and name not in self._details]
            await asyncio.gather(*map(self._show, unknown[:_SHOWN_AT_ONCE]))
        description = await super().describe(listed)
        version = await self.transport.get_json(self.root / "api/version", _Version)
        if version and version.always_cuts_prompts:
            return replace(description, mistakes=[_CUTS_PROMPTS])
        return description

    async def observe(self, description: Probe) -> Probe:
        loaded = await self.transport.get_json(self.root / "api/ps", _LoadedModels)
        if loaded is not None:
            contexts = {self.listed_as(model.name): positive(model.context_length) for model in loaded.models}
            models = {}
            for name, model in description.models.items():
                listed = self.listed_as(name)
                models[name] = replace(
                    model, cold=listed not in contexts, context=contexts.get(listed) or model.context
                )
            description = replace(description, models=models)
        return self._failed_loads.shown_in(description)

    async def _show(self, name: str) -> None:
        """A model whose details fail to load is served without them."""
        if name in self._details:
            return
        answer = await self.transport.ask_optional(self.root / "api/show", msgspec.json.encode({"model": name}))
        if details := answer.decode(_Details):
            self._details[name] = details

    # Models

    def listed_as(self, name: str) -> str:
        name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
        has_tag = ":" in name.rpartition("/")[2]
        return name if has_tag else f"{name}:latest"

    def describe_model(self, card: Card) -> ServedModel:
        details = self._details.get(self.listed_as(str(card.get("id"))), _Details())
        embeds = "embedding" in (details.capabilities or ())
        return ServedModel(details.context, details.inputs, pooling_endpoint="embeddings" if embeds else None)

    def remedy_for_missing(self, name: str) -> str:
        return f"Run `ollama pull {name}`, or set `served_name`."
