"""Any OpenAI-compatible server, OpenVINO Model Server and another Paceline included."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, get_args

from msgspec import Struct
from yarl import URL

from gateway.backends.base import Call, Probe, ServedModel
from gateway.backends.failures import CREDENTIALS_REFUSED, scrub
from gateway.backends.http.transport import Transport, decode_as
from gateway.config.remote import HttpBackendConfig
from gateway.errors import BackendError, Unfit
from gateway.wire.endpoints import Endpoint
from gateway.wire.gauges import GaugeReader, Load
from gateway.wire.request import Input, Request
from gateway.wire.urls import base_urls

Card = dict[str, Any]  # an entry of /v1/models
_NAMES_SHOWN = 5
_ASKS_FOR_NOTHING: dict[str, Any] = {"n": 1, "best_of": 1, "response_format": {"type": "text"}, "tool_choice": "auto"}


class Build(NamedTuple):
    """A format of weights that only one kind of backend loads, and how such checkpoints are named."""

    names: re.Pattern[str]
    description: str
    kind: str


OPENVINO_IR = Build(re.compile(r"(?i)(^|\.co/)openvino/|-ov(:|/?$)"), "OpenVINO IR", "openvino")
NPU2 = Build(re.compile(r"(?i)(^|\.co/)fastflowlm/|-npu2(:|/?$)"), "an NPU2 build", "fastflowlm")


class _Listing(Struct):
    data: list[Card]


class Dialect:
    streams_only = False
    health_path: ClassVar[str | None] = None  # without one, the model list serves as the probe
    answers_any_name = False  # it serves one model, whatever a request calls it
    cannot_load: ClassVar[tuple[Build, ...]] = ()
    unsupported_fields: tuple[str, ...] = ()

    def __init__(self, transport: Transport, config: HttpBackendConfig, checkpoints: Mapping[str, str]) -> None:
        self.transport = transport
        self.unsupported_fields += tuple(config.unsupported_fields)
        self.served_names = list(checkpoints)
        self.root, self.api = self.split((config.url or "").removesuffix("/chat/completions"))
        self.endpoints = {endpoint: self.api / endpoint for endpoint in get_args(Endpoint)}
        self.lists_models = False
        self.warnings = [
            f"{checkpoint} looks like {build.description}, which this engine cannot load, whatever its model page "
            f"says: serve it from a backend of kind `{build.kind}`."
            for checkpoint in dict.fromkeys(checkpoints.values())
            for build in self.cannot_load
            if build.names.search(checkpoint)
        ]

    def split(self, url: str) -> tuple[URL, URL]:
        """The server's root and its OpenAI base, from a URL that may be either."""
        urls = base_urls(url)
        return URL(urls.root), URL(urls.api)

    # Requests

    def objection(self, request: Request) -> str | None:
        return self._objection_to_fields(request.body)

    async def prepare(self, call: Call) -> None:
        """Puts the request in the engine's terms."""
        if reason := self._objection_to_fields(call.body):  # routing has not seen the config's defaults
            raise Unfit(f"The backend {reason}.")
        if call.body.get("tool_choice") == "none" and "tool_choice" in self.unsupported_fields:
            call.body.pop("tools", None)
        if (limit := call.body.get("max_completion_tokens")) is not None:
            call.body["max_tokens"] = limit  # the name that every engine knows, on every route

    def _objection_to_fields(self, body: Mapping[str, Any]) -> str | None:
        for name in self.unsupported_fields:
            value = body.get(name)
            empty = value is None or value is False or value in ("", [], {})
            if not empty and value != _ASKS_FOR_NOTHING.get(name) and (name, value) != ("tool_choice", "none"):
                return f"does not support `{name}`"
        return None

    # Probes

    async def ping(self) -> None:
        """Raises if the engine is down. A route that it lacks still shows that it answers."""
        if self.health_path:
            url = self.root / self.health_path
            status, _ = await self._get(url)
            if status == 500:
                raise BackendError(f"{url} answers 500: the engine has failed.")
            if status == 200:
                return
        await self._get(self.api / "models")

    async def describe(self) -> Probe:
        """What seldom changes: models, their limits, the slot count."""
        url = self.api / "models"
        listing = decode_as(_Listing, *await self._get(url))
        self.lists_models = listing is not None
        if listing is None:
            warning = f"{url} gives no model list, so names and limits go unchecked. Is `url` right?"
            return Probe({name: self.describe_unlisted(name, None) for name in self.served_names}, warnings=[warning])
        cards = {self.listed_as(str(card.get("id"))): card for card in listing.data}
        models, warnings = {}, []
        for name in self.served_names:
            if card := cards.get(self.listed_as(name)) or await self._look_up(name):
                models[name] = self.describe_model(card)
            else:
                models[name] = self.describe_unlisted(name, cards)
                if cards and not models[name].problem:
                    warnings.append(self.not_listed(name, cards))
        return Probe(models, warnings=warnings)

    async def observe(self, description: Probe) -> Probe:
        """Adds what changes by the second."""
        return description

    async def scrape_load(self, gauges: GaugeReader) -> Load | None:
        status, page = await self.transport.get_optional(self.root / "metrics")
        return gauges.read(page) if status == 200 else None

    def listed_as(self, name: str) -> str:
        return name

    def describe_model(self, card: Card) -> ServedModel:
        context = positive(card.get("max_model_len"))
        if card.get("owned_by") != "paceline":
            return ServedModel(context)
        problem = None if card.get("up", True) else "The gateway behind this backend cannot serve it now."
        return ServedModel(context, frozenset(card.get("inputs") or ()) or None, problem=problem)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """Servers answer to more names than they list, so the name is still tried. `cards` is None without a list."""
        if self.answers_any_name and cards and len(cards) == 1:
            return self.describe_model(*cards.values())
        return ServedModel()

    def not_listed(self, name: str, cards: Mapping[str, Card]) -> str:
        names = ", ".join(f"`{scrub(other, ())}`" for other in list(cards)[:_NAMES_SHOWN])
        return f"The engine lists {names}{' and more' if len(cards) > _NAMES_SHOWN else ''}. {self.missing(name)}"

    def missing(self, name: str) -> str:
        """What to do when the engine does not have a model."""
        return f"If it calls `{scrub(name, ())}` something else, set `served_name`."

    async def close(self) -> None:
        pass

    async def _look_up(self, name: str) -> Card | None:
        """Docker Model Runner lists only a model's first tag, and Paceline no checkpoints, but both find the rest."""
        card = await self.transport.get_json(self.api.with_path(f"{self.api.path}/models/{name}"), Card)
        return card if card and "id" in card else None

    async def _get(self, url: URL) -> tuple[int, bytes]:
        status, body = await self.transport.get(url)
        if status in (401, 403):
            raise BackendError(CREDENTIALS_REFUSED.format(status))
        if status in (502, 503, 504):
            raise BackendError(f"{url} answers {status}: the engine is loading, or has failed.")
        return status, body


def positive(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def with_inputs(description: Probe, inputs: set[Input]) -> Probe:
    models = {name: replace(model, inputs=frozenset(inputs)) for name, model in description.models.items()}
    return replace(description, models=models)


def with_cold(description: Probe, cold: set[str]) -> Probe:
    models = {name: replace(model, cold=name in cold) for name, model in description.models.items()}
    return replace(description, models=models)
