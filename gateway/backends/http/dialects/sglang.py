"""SGLang."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from gateway.backends.base import Call
from gateway.backends.http.dialects.openai import Dialect, RemoteEngine, positive
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.listing import Card
from gateway.wire.gauges import SGLANG, GaugeReader, Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import Input


class _ModelInfo(Struct):
    has_image_understanding: bool
    has_audio_understanding: bool = False


class _RankLoad(Struct):
    num_running_reqs: int
    num_waiting_reqs: int = 0
    max_running_requests: int = 0
    max_total_num_tokens: int = 0
    token_usage: float = 0.0


class _LoadReport(Struct):
    loads: list[_RankLoad]  # Each data-parallel rank has one entry.


class Sglang(Dialect):
    kind = "sglang"
    owner = "sglang"
    health_path = "ready"  # /health generates a token, and takes a second or more.
    gauges = GaugeReader(SGLANG)
    cannot_load = (OPENVINO_IR, NPU2)
    answers_any_name = True
    embeds_messages = False

    def __init__(self, engine: RemoteEngine) -> None:
        super().__init__(engine)
        self._adapter_names: dict[str, str] = {}  # An adapter's listed name has here the one that applies it.

    async def prepare(self, call: Call) -> None:
        """Under an adapter's listed name, the base model would answer."""
        await super().prepare(call)
        name = call.body["model"]
        call.body["model"] = self._adapter_names.get(name, name)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """It answers to any name, except that it takes what follows a colon for an adapter."""
        if cards and ":" in name:
            return ServedModel(problem=self.advice_for_unlisted(name, cards))
        return super().describe_unlisted(name, cards)

    def names_of(self, card: Card) -> list[str]:
        names = super().names_of(card)
        return [*names, f"{card['parent']}:{names[0]}"] if card.get("parent") else names

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        if listed is not None:
            self._adapter_names = {self.names_of(card)[0]: self.names_of(card)[-1] for card in listed}
        description = await super().describe(listed)
        info = await self.transport.get_json(self.root / "model_info", _ModelInfo)
        if info is None:
            return description
        inputs: list[Input] = ["text"]
        if info.has_image_understanding:
            inputs += ["image", "video"]
        if info.has_audio_understanding:
            inputs.append("audio")
        return description.with_inputs(inputs)

    async def observe(self, description: Probe) -> Probe:
        """/v1/loads also tells the slots. Older versions lack it, and have only the gauges."""
        url = (self.root / "v1/loads").with_query(include="core")
        report = await self.transport.get_json(url, _LoadReport)
        if report is None or not report.loads:
            return await super().observe(description)
        ranks = report.loads
        slots = sum(rank.max_running_requests for rank in ranks)
        load = Load(
            running=sum(rank.num_running_reqs for rank in ranks),
            waiting=sum(rank.num_waiting_reqs for rank in ranks),
            cache_usage=max(rank.token_usage for rank in ranks),
            cache_tokens=positive(sum(rank.max_total_num_tokens for rank in ranks)),
            ranks=len(ranks),
        )
        return replace(description, slots=positive(slots), load=load)
