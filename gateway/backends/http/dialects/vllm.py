"""vLLM. No route tells its slot count or whether a model takes media: both are learned from traffic."""

from collections.abc import Mapping

from gateway.backends.http.dialects.openai import Dialect
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.listing import Card
from gateway.wire.gauges import VLLM, GaugeReader
from gateway.wire.probe import ServedModel


class Vllm(Dialect):
    kind = "vllm"
    owner = "vllm"
    health_path = "health"
    gauges = GaugeReader(VLLM)
    cannot_load = (OPENVINO_IR, NPU2)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """vLLM refuses a name that it does not list."""
        if not cards:
            return ServedModel()
        return ServedModel(problem=self.advice_for_unlisted(name, cards))
