"""LM Studio. A setting of its own decides what happens to a prompt that is too long, and no request can overrule it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct, field

from gateway.backends.base import Call, Sink
from gateway.backends.http.dialects.llama_requests import restate_named_tool_choice
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine, RoundTrip, positive
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.failed_loads import FailedLoads
from gateway.errors import ContextExceeded
from gateway.wire.chunks import Usage, skim
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Input, parse_request

# Tokenisers first split a text into words, short numbers and runs of signs, and each of those takes a token or more.
_PIECE = re.compile(r"[^\w\s]?[^\W\d]{1,16}|\d{1,3}|[^\w\s]+")
_SMALLEST_CONTEXT = 2048  # While the context is unknown, a prompt of fewer characters is taken to fit.
_CUT_SHARE = 0.75  # A template may write tools more briefly, but a prompt below this share of its pieces was cut.
_REMEDY = "Shorten it, or load the model with a longer context."


class _InstanceSettings(Struct):
    context_length: int | None = None
    parallel: int | None = None


class _Instance(Struct):
    id: str
    config: _InstanceSettings = field(default_factory=_InstanceSettings)


class _Capabilities(Struct):
    vision: bool = False


class _Model(Struct):
    key: str
    loaded_instances: list[_Instance] = []
    capabilities: _Capabilities | None = None  # An embedding model has none.


class _Models(Struct):
    models: list[_Model]


class _UsageWatcher:
    """A sink that passes a reply on, unless its usage shows that the prompt was cut."""

    def __init__(self, sink: Sink, pieces: int) -> None:
        self._sink = sink
        self._pieces = pieces

    def take(self, documents: Sequence[bytes]) -> bool:
        for document in documents:
            read = (skim(document).usage or Usage()).prompt_tokens
            if read and read < _CUT_SHARE * self._pieces:
                raise ContextExceeded(f"The backend cut the prompt to {read} tokens, to fit its context. {_REMEDY}")
        return self._sink.take(documents)

    async def drain(self) -> None:
        await self._sink.drain()


class LmStudio(Dialect):
    kind = "lmstudio"
    needs_listed_name = True  # Under a name that it does not know, whichever model is loaded would answer.
    cannot_load = (OPENVINO_IR, NPU2)
    unsupported_fields = ("n", "best_of", "echo", "suffix", "logprobs")
    lacks_endpoints = ("rerank", "tokenize")  # It answers 200 on a route that it lacks.
    embeds_messages = False

    def __init__(self, engine: RemoteEngine) -> None:
        super().__init__(engine)
        self._contexts: dict[str, int | None] = {}
        self._failed_loads = FailedLoads("Failed to load model")

    # Requests

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        if "repetition_penalty" in call.body:
            call.body.setdefault("repeat_penalty", call.body["repetition_penalty"])
        restate_named_tool_choice(call.body)

    async def carry(self, call: Call, sink: Sink, round_trip: RoundTrip) -> None:
        """A prompt that cannot fit is not sent, and the reply to one that might not fit is watched."""
        name = call.body["model"]
        context = self._contexts.get(name)
        request = parse_request(call.endpoint, call.body, size_bytes=0)
        if not request.batched and len(request.text) > (context or _SMALLEST_CONTEXT) // 2:
            pieces = len(_PIECE.findall(request.text))
            if context and pieces > context:
                raise ContextExceeded(
                    f"The maximum context length is {context} tokens, and the prompt has at least {pieces}. {_REMEDY}"
                )
            if request.generates:
                sink = _UsageWatcher(sink, pieces)
        with self._failed_loads.attempt(name):
            await round_trip(self, call, sink)

    # Probes

    async def recognises(self, owners: set[str]) -> bool:
        if owners == {"organization_owner"}:
            return True
        page = await self.identifying_page("api/v1/models")
        return page.decode(_Models) is not None

    async def observe(self, description: Probe) -> Probe:
        """A model's context is the one that it was loaded with, which is usually far below its longest."""
        answer = await self.transport.get_json(self.root / "api/v1/models", _Models)
        if answer is not None:
            known = {name: model for listed in answer.models for name, model in _by_name(listed).items()}
            self._contexts = {name: model.context for name, model in known.items()}
            models = {
                name: replace(known.get(name, model), problem=model.problem)
                for name, model in description.models.items()
            }
            description = replace(description, models=models, slots=self._slots(answer, description))
        return self._failed_loads.shown_in(description)

    def _slots(self, answer: _Models, description: Probe) -> int | None:
        """Slots are counted for a backend as a whole, so they are told only where one model has it to itself."""
        names = list(self.engine.checkpoints or description.models)
        for model in answer.models:
            for instance in model.loaded_instances:
                if names == [instance.id]:
                    return positive(instance.config.parallel)
        return None

    def remedy_for_missing(self, name: str) -> str:
        return f"Run `lms load {name}`, or set `served_name`."


def _by_name(model: _Model) -> dict[str, ServedModel]:
    """A model answers to its key, and each loaded instance of it to its own id."""
    has_vision = model.capabilities is not None and model.capabilities.vision
    inputs: frozenset[Input] = frozenset(["text", "image"] if has_vision else ["text"])
    instances = {one.id: ServedModel(positive(one.config.context_length), inputs) for one in model.loaded_instances}
    return {model.key: next(iter(instances.values()), ServedModel(inputs=inputs, cold=True))} | instances
