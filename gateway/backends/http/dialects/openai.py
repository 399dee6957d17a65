"""Any OpenAI-compatible server, OpenVINO Model Server and another Paceline included."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import msgspec
from yarl import URL

from gateway.backends.base import Call, Sink
from gateway.backends.failures import scrub
from gateway.backends.http.dialects.weights import WeightFormat, unloadable_warnings
from gateway.backends.http.events import Parser
from gateway.backends.http.listing import MAX_LISTED_MODELS, Card, find_listing, shown_name, usable_names
from gateway.backends.http.transport import ProbeAnswer, Transport
from gateway.config.remote import HttpBackendConfig, HttpKind
from gateway.errors import BackendError, Unfit
from gateway.wire.endpoints import ENDPOINTS, Endpoint
from gateway.wire.gauges import GaugeReader, Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Request
from gateway.wire.sse import EventParser
from gateway.wire.urls import BaseUrls, api_candidates, base_urls

# A round trip sends one call in a dialect, and gives the reply to the sink.
RoundTrip = Callable[["Dialect", Call, Sink], Awaitable[None]]

_MAX_NAMES_SHOWN = 5
# An engine that passes over one of these fields still honours these values of it.
_HARMLESS_VALUES: dict[str, list[Any]] = {
    "n": [1],
    "best_of": [1],
    "response_format": [{"type": "text"}],
    "tool_choice": ["auto", "none"],  # For `none`, `prepare` leaves the tools out.
}


class Inconclusive(Exception):
    """A route that tells the engine's kind answered with an error that may pass."""


@dataclass(frozen=True, slots=True)
class RemoteEngine:
    """What stays the same at one backend, whichever kind of engine is found there."""

    transport: Transport
    config: HttpBackendConfig
    checkpoints: Mapping[str, str]  # Each served name has its checkpoint here.
    known_as: dict[str, str] = field(default_factory=dict)  # A served name last stood for this listed model.


class Dialect:
    """How to talk to one kind of engine. A subclass sets the attributes, and overrides the methods, that differ."""

    kind: ClassVar[HttpKind] = "openai"
    owner: ClassVar[str | None] = None  # The engine gives this as each model's `owned_by`.
    streams_only: ClassVar[bool] = False
    health_path: ClassVar[str | None] = None  # Without a health path, the model list serves as the probe.
    gauges: ClassVar[GaugeReader | None] = None  # The reader parses the engine's /metrics page.
    answers_any_name: ClassVar[bool] = False  # Such an engine serves one model, whatever a request calls it.
    needs_listed_name: ClassVar[bool] = False  # A name that such an engine does not list must not be sent to it.
    cannot_load: ClassVar[tuple[WeightFormat, ...]] = ()
    unsupported_fields: ClassVar[tuple[str, ...]] = ()  # The engine would silently ignore these fields of a request.
    lacks_endpoints: ClassVar[tuple[Endpoint, ...]] = ()
    embeds_messages: ClassVar[bool] = True  # The engine may take `messages` in place of an embedding's `input`.

    def __init__(self, engine: RemoteEngine) -> None:
        urls = self.base_urls(engine.config.url or "")
        self.engine = engine
        self.transport = engine.transport
        self.root = URL(urls.root)
        self._apis = [URL(api) for api in self.api_candidates(engine.config.url or "")]
        self._settle_on(self._apis[0])
        self.lists_models = False  # Each `list_models` updates this.
        self.warnings = unloadable_warnings(engine.checkpoints.values(), self.cannot_load)
        self._unsupported_fields = (*self.unsupported_fields, *engine.config.unsupported_fields)

    def base_urls(self, url: str) -> BaseUrls:
        return base_urls(url)

    def api_candidates(self, url: str) -> list[str]:
        return api_candidates(url)

    def _settle_on(self, api: URL) -> None:
        self.api = api
        self.endpoint_urls = {endpoint: self.endpoint_url(endpoint) for endpoint in ENDPOINTS}

    def endpoint_url(self, endpoint: Endpoint) -> URL:
        return (self.root if endpoint == "tokenize" else self.api) / endpoint

    def engine_went_down(self) -> None:
        """Forgets what may not hold for the engine that comes back."""

    def close(self) -> None:
        """Cancels whatever the dialect has started."""

    # Requests

    def objection(self, request: Request) -> str | None:
        if request.endpoint in self.lacks_endpoints:
            return f"has no {ENDPOINTS[request.endpoint].path}"
        if request.endpoint == "embeddings" and not self.embeds_messages and request.body.get("input") is None:
            return "does not embed `messages`"
        return self._objection_to_fields(request.body)

    async def prepare(self, call: Call) -> None:
        """Puts the request in the engine's terms."""
        body = call.body
        # The fields are checked again, because routing has not seen the config's defaults.
        if reason := self._objection_to_fields(body):
            raise Unfit(f"The backend {reason}.")
        if body.get("tool_choice") == "none" and "tool_choice" in self._unsupported_fields:
            body.pop("tools", None)
        if body.get("max_completion_tokens") is not None:
            body["max_tokens"] = body["max_completion_tokens"]  # Every engine knows `max_tokens`, on every route.

    def carry(self, call: Call, sink: Sink, round_trip: RoundTrip) -> Awaitable[None]:
        """A dialect overrides this to act before and after a prepared call."""
        return round_trip(self, call, sink)

    def encode(self, call: Call) -> bytes:
        return msgspec.json.encode(call.body)

    def stream_parser(self, call: Call) -> Parser:
        """What turns the bytes of this call's stream into OpenAI's chunks."""
        return EventParser()

    def whole_reply(self, call: Call, document: bytes) -> bytes:
        """Puts a reply that is not a stream in OpenAI's terms."""
        return document

    def _objection_to_fields(self, body: Mapping[str, Any]) -> str | None:
        for name in self._unsupported_fields:
            if _asks_for_something(name, body.get(name)):
                return f"does not support `{name}`"
        return None

    # Probes

    async def ping(self) -> None:
        """Raises if the engine is down. A route that it lacks still shows that it answers."""
        if self.health_path:
            url = self.root / self.health_path
            answer = await self.transport.get_if_up(url)
            if answer.status == 500:
                raise BackendError(f"{url} answers 500: the engine has failed.")
            if answer.status == 200:
                return
        await self.transport.get_if_up(self.api / "models")

    async def recognises(self, owners: set[str]) -> bool:
        """Whether the engine is of this kind. `owners` has each listed model's `owned_by`. Raises Inconclusive."""
        return owners == {self.owner}

    async def identifying_page(self, path: str) -> ProbeAnswer:
        """Gets a page by which `recognises` knows the engine. Raises Inconclusive."""
        answer = await self.transport.ask(self.root / path)
        if answer.status == 429 or answer.status >= 500:
            raise Inconclusive
        return answer

    async def list_models(self) -> list[Card] | None:
        """None if the engine gives no list. The base under which it has one is used for requests from then on."""
        listing = await find_listing(self.transport, [self.api, *(api for api in self._apis if api != self.api)])
        self.lists_models = listing is not None
        if listing is None:
            return None
        self._settle_on(listing.api)
        return listing.cards

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        """Tells what seldom changes: the models, their limits, and the number of slots."""
        if listed is None:
            models = {name: self.describe_unlisted(name, None) for name in self.engine.checkpoints}
            warning = f"{self.api / 'models'} gives no model list, so names and limits go unchecked. Is `url` right?"
            return Probe(models, warnings=[warning])

        listed = _with_parents_context(listed)
        cards = {self.listed_as(name): card for card in listed for name in self.names_of(card)}
        warnings = []
        names = usable_names(listed)
        if len(names) > MAX_LISTED_MODELS:
            warnings.append(f"It lists {len(names)} models, of which the first {MAX_LISTED_MODELS} can be discovered.")
            del names[MAX_LISTED_MODELS:]
        models = {name: self.describe_model(cards[self.listed_as(name)]) for name in names}
        for name in self.engine.checkpoints:
            card = cards.get(self.listed_as(name)) or await self._look_up(name)
            if card:
                self.engine.known_as[name] = str(card.get("id"))
                models[name] = self.describe_model(card)
                continue
            models[name] = self._describe_replaced(name, cards) or self.describe_unlisted(name, cards)
            if cards and not models[name].problem:
                warnings.append(self.advice_for_unlisted(name, cards))
        return Probe(models, listed=names, warnings=warnings, is_starting=await self._is_starting(listed))

    async def _is_starting(self, listed: Sequence[Card]) -> bool:
        """Unlike other engines, Paceline lists its models while it still loads them."""
        if not any(card.get("owned_by") == "paceline" and card.get("up") is False for card in listed):
            return False
        answer = await self.transport.ask_optional(self.root / "health/ready")
        return answer.status == 503

    async def observe(self, description: Probe) -> Probe:
        """Adds what changes by the second."""
        return replace(description, load=await self.scrape_load(self.root / "metrics"))

    async def _look_up(self, name: str) -> Card | None:
        """Docker Model Runner lists only a model's first tag, and Paceline no checkpoints, but both find the rest."""
        card = await self.transport.get_json(self.api.with_path(f"{self.api.path}/models/{name}"), Card)
        return card if card and "id" in card else None

    async def scrape_load(self, url: URL) -> Load | None:
        if self.gauges is None:
            return None
        answer = await self.transport.ask_optional(url)
        return self.gauges.read(answer.body) if answer.status == 200 else None

    # Models

    def listed_as(self, name: str) -> str:
        """The form in which two spellings of one model's name are equal."""
        return name

    def names_of(self, card: Card) -> list[str]:
        """The names to which a listed model answers."""
        return [str(card.get("id"))]

    def describe_model(self, card: Card) -> ServedModel:
        context = positive(card.get("max_model_len"))
        if card.get("owned_by") != "paceline":
            return ServedModel(context)
        inputs = frozenset(card["inputs"]) if card.get("inputs") else None
        problem = None if card.get("up", True) else "The gateway behind this backend cannot serve it now."
        return ServedModel(context, inputs, problem=problem)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """Most servers answer to more names than they list, so the name is tried. `cards` is None without a list."""
        if self.needs_listed_name and cards is not None:
            return ServedModel(problem=self.advice_for_unlisted(name, cards))
        if self.answers_any_name and cards and len({str(card.get("id")) for card in cards.values()}) == 1:
            only_card = next(iter(cards.values()))
            self.engine.known_as[name] = str(only_card.get("id"))
            return self.describe_model(only_card)
        return ServedModel()

    def _describe_replaced(self, name: str, cards: Mapping[str, Card]) -> ServedModel | None:
        """An engine that once had the model, and now lists only others, might answer in its name with one of those."""
        earlier = self.engine.known_as.get(name)
        if earlier is None or not cards or self.listed_as(earlier) in cards:
            return None
        earlier = shown_name(earlier, self.engine.config.secrets)
        return ServedModel(problem=f"{earlier} is no longer listed. {self.advice_for_unlisted(name, cards)}")

    def advice_for_unlisted(self, name: str, cards: Mapping[str, Card]) -> str:
        shown = ", ".join(shown_name(listed, self.engine.config.secrets) for listed in list(cards)[:_MAX_NAMES_SHOWN])
        if len(cards) > _MAX_NAMES_SHOWN:
            shown += " and more"
        return f"The engine lists {shown or 'no model'}. {self.remedy_for_missing(name)}"

    def remedy_for_missing(self, name: str) -> str:
        return f"If it calls `{scrub(name)}` something else, set `served_name`."


def positive(value: Any) -> int | None:
    """Reads a count from an engine, which may send 0 or anything else for one that it does not know."""
    return value if isinstance(value, int) and value > 0 else None


def _with_parents_context(listed: Sequence[Card]) -> list[Card]:
    """A LoRA adapter's card names its base model as `parent`, and tells no context."""
    contexts = {str(card.get("id")): card.get("max_model_len") for card in listed}
    cards = []
    for card in listed:
        if card.get("parent") and not card.get("max_model_len"):
            card = card | {"max_model_len": contexts.get(str(card["parent"]))}
        cards.append(card)
    return cards


def _asks_for_something(name: str, value: Any) -> bool:
    """Zero is not empty: `seed: 0` asks for a seed."""
    is_empty = value is None or value is False or value in ("", [], {})
    return not is_empty and value not in _HARMLESS_VALUES.get(name, ())
