"""llama.cpp's llama-server, with one model or as a router of several."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
from msgspec import Struct
from yarl import URL

from gateway.backends.base import Call, Sink
from gateway.backends.failures import read_failure
from gateway.backends.http.dialects.llama_requests import restate_for_llama_server
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine, RoundTrip, positive
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.failed_loads import FailedLoads
from gateway.backends.http.listing import Card
from gateway.backends.http.shared_context import SharedContexts
from gateway.errors import BackendError
from gateway.wire.chunks import NOT_OPENAI
from gateway.wire.gauges import LLAMACPP, GaugeReader, Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Input

_MODALITIES: dict[str, Input] = {"vision": "image", "image": "image", "video": "video", "audio": "audio"}
_IDLE = Load(running=0, waiting=0)


class _Props(Struct):
    role: str | None = None
    models_autoload: bool = True
    total_slots: int = 0
    modalities: dict[str, bool] = {}
    endpoint_metrics: bool = False
    is_sleeping: bool | None = None  # A build that cannot sleep leaves this out.


class _Rendered(Struct):
    prompt: str


class LlamaCpp(Dialect):
    kind = "llamacpp"
    owner = "llamacpp"
    streams_only = True  # A busy server does not notice that a plain request's client has left.
    health_path = "health"
    gauges = GaugeReader(LLAMACPP)
    cannot_load = (OPENVINO_IR, NPU2)
    unsupported_fields = ("echo", "suffix", "best_of")
    answers_any_name = True
    embeds_messages = False

    def __init__(self, engine: RemoteEngine) -> None:
        super().__init__(engine)
        self._props = _Props()
        self._open_calls: Counter[str] = Counter()
        self._last_loads: dict[URL, Load | None] = {}  # Each page of gauges gave this when it was last read.
        self._shared_contexts = SharedContexts()
        self._failed_loads = FailedLoads(r"failed to load$")

    @property
    def _is_router(self) -> bool:
        return self._props.role == "router"

    def engine_went_down(self) -> None:
        self._shared_contexts.forget()
        self._last_loads.clear()

    # Requests

    async def prepare(self, call: Call) -> None:
        await super().prepare(call)
        restate_for_llama_server(call.body)
        if call.endpoint == "tokenize":
            await self._restate_tokenize(call)

    async def carry(self, call: Call, sink: Sink, round_trip: RoundTrip) -> None:
        name = call.body["model"]
        self._open_calls[name] += 1
        try:
            with self._failed_loads.attempt(name):
                async with self._shared_contexts.room_for(name, call):
                    await round_trip(self, call, sink)
        finally:
            self._open_calls[name] -= 1

    async def _restate_tokenize(self, call: Call) -> None:
        """The route takes only text, so a chat is rendered first."""
        body = call.body
        text = body.get("prompt")
        if text is None:
            answer = await self.transport.ask(self.root / "apply-template", msgspec.json.encode(body))
            if answer.status != 200:
                raise read_failure(answer.status, answer.body, None, self.engine.config.secrets)
            rendered = answer.decode(_Rendered)
            if rendered is None:
                raise BackendError(NOT_OPENAI)
            text = rendered.prompt
        restated = {"model": body["model"], "content": text, "add_special": body["add_special_tokens"]}
        body.clear()
        body.update(restated)

    # Probes

    async def recognises(self, owners: set[str]) -> bool:
        if owners:
            return await super().recognises(owners)
        page = await self.identifying_page("props")
        props = page.decode(_Props)
        return props is not None and props.role == "router"

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        self._props = await self.transport.get_json(self.root / "props", _Props) or _Props()
        description = await super().describe(listed)
        if self._is_router:  # A router's own figures are not those of its models.
            return description
        if self._props.modalities:
            description = description.with_inputs(_inputs([name for name, on in self._props.modalities.items() if on]))
        return replace(description, slots=positive(self._props.total_slots))

    async def observe(self, description: Probe) -> Probe:
        probe = await (self._observe_router(description) if self._is_router else self._observe_alone(description))
        return self._shared_contexts.probed(self._failed_loads.shown_in(probe))

    async def _observe_alone(self, description: Probe) -> Probe:
        page = self.root / "metrics"
        if self._props.is_sleeping is None:
            return replace(description, load=await self.scrape_load(page))
        props = await self.transport.get_json(self.root / "props", _Props) or self._props
        if props.is_sleeping:
            return replace(description.with_cold(description.models), load=_IDLE if props.endpoint_metrics else None)
        return replace(description, load=await self._load_unless_idle(page, is_in_use=self._open_calls.total() > 0))

    async def _observe_router(self, description: Probe) -> Probe:
        """Only its model list tells what is loaded."""
        listed = await self.list_models()
        if listed is None:
            return description
        loads = []
        for card in listed:
            name = str(card.get("id"))
            status = _status(card)
            if status.get("failed") and not self._failed_loads.has_failed(name):
                self._failed_loads.failed(name, "its server has exited")
            if status.get("value") == "loaded":
                page = (self.root / "metrics").with_query(model=name, autoload="false")
                is_in_use = any(self._open_calls[spelling] for spelling in self.names_of(card))
                loads.append(await self._load_unless_idle(page, is_in_use=is_in_use))
        return replace(description, models=(await super().describe(listed)).models, load=_total(loads))

    async def _load_unless_idle(self, page: URL, *, is_in_use: bool) -> Load | None:
        """Reading the gauges keeps a server from going to sleep, so an idle one's last reading stands."""
        last = self._last_loads.get(page)
        if is_in_use or last is None or last.open_requests:
            self._last_loads[page] = await self.scrape_load(page)
        return self._last_loads[page]

    # Models

    def names_of(self, card: Card) -> list[str]:
        aliases = card.get("aliases")
        return [*super().names_of(card), *map(str, aliases if isinstance(aliases, list) else ())]

    def describe_model(self, card: Card) -> ServedModel:
        model = super().describe_model(card)
        match card:
            case {"meta": {"n_ctx": context_per_slot}}:
                model = ServedModel(positive(context_per_slot))
        match card:
            case {"architecture": {"input_modalities": list(modalities)}}:
                model = replace(model, inputs=_inputs(modalities))
        state = _status(card).get("value", "loaded")
        if state == "unloaded" and not self._props.models_autoload:
            return replace(model, problem="The model is not loaded, and the router was started with no autoload.")
        return replace(model, cold=state != "loaded")

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        if self._is_router and cards is not None:
            return ServedModel(problem=self.advice_for_unlisted(name, cards))
        return super().describe_unlisted(name, cards)


def _status(card: Card) -> Card:
    """Only a router's cards have one."""
    status = card.get("status")
    return status if isinstance(status, dict) else {}


def _inputs(modalities: Sequence[object]) -> frozenset[Input]:
    return frozenset(["text", *(kind for name, kind in _MODALITIES.items() if name in modalities)])


def _total(loads: Sequence[Load | None]) -> Load | None:
    known = [load for load in loads if load]
    if len(known) < len(loads):
        return None
    return Load(sum(load.running for load in known), sum(load.waiting or 0 for load in known))
