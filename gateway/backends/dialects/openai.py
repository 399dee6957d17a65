"""Any OpenAI-compatible server, OpenVINO Model Server and another Paceline included."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, get_args

from yarl import URL

from gateway.backends.base import Call, Probe, ServedModel
from gateway.backends.failures import classify
from gateway.backends.transport import Transport
from gateway.errors import BackendError
from gateway.wire.request import Endpoint, Input, Request

OPENVINO_IR = (re.compile(r"^(hf\.co/)?openvino/|-ov$", re.IGNORECASE), "OpenVINO IR", "openvino")
NPU2 = (re.compile(r"^(hf\.co/)?fastflowlm/|-npu2$", re.IGNORECASE), "an NPU2 build", "fastflowlm")


class Dialect:
    streams_only = False
    health_path: ClassVar[str | None] = None  # without one, the model list serves as the probe
    answers_any_name = False  # it serves one model, whatever a request calls it
    cannot_load: ClassVar[tuple[tuple[re.Pattern[str], str, str], ...]] = ()

    def __init__(self, transport: Transport, url: str, checkpoints: Mapping[str, str]) -> None:
        self.transport = transport
        self.served_names = list(checkpoints)
        self.root, self.api = self.split(url)
        self.endpoints = {endpoint: self.api / endpoint for endpoint in get_args(Endpoint)}
        self.warnings = [
            f"{checkpoint} looks like {what}, which this engine cannot load: serve it from a backend of kind `{kind}`."
            for checkpoint in dict.fromkeys(checkpoints.values())
            for pattern, what, kind in self.cannot_load
            if pattern.search(checkpoint)
        ]

    def split(self, url: str) -> tuple[URL, URL]:
        """The server's root and its OpenAI base, from a URL that may be either."""
        versioned = re.search(r"/v\d\w*(/openai)?$", URL(url).path)
        return (URL(url.removesuffix(versioned[0])), URL(url)) if versioned else (URL(url), URL(url) / "v1")

    # Requests

    def objection(self, request: Request) -> str | None:
        return None

    async def prepare(self, call: Call) -> None:
        """Puts the request in the engine's terms."""
        if (limit := call.body.get("max_completion_tokens")) is not None:
            call.body["max_tokens"] = limit  # the name that every engine knows, on every route

    # Probes

    async def ping(self) -> None:
        """Raises if the engine is down. A route that it lacks still shows that it answers."""
        url = self.root / self.health_path if self.health_path else self.api / "models"
        status, _ = await self.transport.get(url)
        if status in (401, 403):
            raise classify(status, "")
        if status == 503 or (status >= 500 and status != 501 and self.health_path):
            raise BackendError(f"{url} answers {status}: the engine is loading, or has failed.")

    async def describe(self) -> Probe:
        """What seldom changes: models, their limits, the slot count."""
        cards = await self.model_cards()
        if not cards:
            return self.undescribed()
        return Probe({name: self.describe_model(name, cards) for name in self.served_names})

    def undescribed(self) -> Probe:
        return Probe(dict.fromkeys(self.served_names, ServedModel()))

    async def observe(self, description: Probe) -> Probe:
        """Adds what changes by the second."""
        return description

    async def model_cards(self) -> dict[str, dict[str, Any]] | None:
        status, listing = await self.transport.get_json(self.api / "models")
        if status in (401, 403):
            raise classify(status, "")
        return {card["id"]: card for card in listing["data"] or ()} if listing else None

    def describe_model(self, name: str, cards: Mapping[str, dict[str, Any]]) -> ServedModel:
        """Servers answer to more names than they list, so one that is not listed is still tried."""
        card = cards.get(name) or (next(iter(cards.values())) if self.answers_any_name and len(cards) == 1 else {})
        context = card.get("max_model_len") or (card.get("meta") or {}).get("n_ctx")
        inputs: frozenset[Input] | None = frozenset(card["inputs"]) if card.get("inputs") else None
        problem = "The gateway behind this backend cannot serve it now." if card.get("up") is False else None
        return ServedModel(positive(context), inputs, problem=problem)

    def missing(self, name: str) -> str:
        """What to do when the engine says that it does not have a model."""
        return f"If the engine calls `{name}` something else, set `served_name`."

    async def close(self) -> None:
        pass


def positive(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def with_inputs(description: Probe, inputs: set[Input]) -> Probe:
    models = {name: replace(model, inputs=frozenset(inputs)) for name, model in description.models.items()}
    return replace(description, models=models)
