"""vLLM. No route tells its slot count or whether a model takes media: both are learned from traffic."""

from collections.abc import Mapping
from dataclasses import replace

from gateway.backends.base import Probe, ServedModel
from gateway.backends.http.dialects.openai import NPU2, OPENVINO_IR, Card, Dialect
from gateway.wire.gauges import VLLM, GaugeReader

_GAUGES = GaugeReader(VLLM)


class Vllm(Dialect):
    health_path = "health"
    cannot_load = (OPENVINO_IR, NPU2)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        return ServedModel(problem=self.not_listed(name, cards) if cards else None)

    async def observe(self, description: Probe) -> Probe:
        return replace(description, load=await self.scrape_load(_GAUGES))
