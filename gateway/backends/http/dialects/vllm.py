"""vLLM. No route tells its slot count or whether a model takes media: both are learned from traffic."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from gateway.backends.http.dialects.openai import Dialect
from gateway.backends.http.dialects.weights import NPU2, OPENVINO_IR
from gateway.backends.http.listing import Card
from gateway.wire.gauges import VLLM, GaugeReader
from gateway.wire.probe import Probe, ServedModel

_ASLEEP = "The engine is asleep, and would hold every request: wake it with `POST /wake_up`."


class _SleepState(Struct):
    is_sleeping: bool


class Vllm(Dialect):
    kind = "vllm"
    owner = "vllm"
    health_path = "health"
    gauges = GaugeReader(VLLM)
    cannot_load = (OPENVINO_IR, NPU2)
    _can_sleep = False  # The routes for sleep exist only in its development mode.

    async def describe(self, listed: Sequence[Card] | None) -> Probe:
        self._can_sleep = await self._sleep_state() is not None
        return await super().describe(listed)

    async def observe(self, description: Probe) -> Probe:
        """Asleep, it still passes /health."""
        sleep = await self._sleep_state() if self._can_sleep else None
        if sleep and sleep.is_sleeping:
            models = {name: replace(model, problem=_ASLEEP) for name, model in description.models.items()}
            description = replace(description, models=models)
        return await super().observe(description)

    async def _sleep_state(self) -> _SleepState | None:
        return await self.transport.get_json(self.root / "is_sleeping", _SleepState)

    def describe_unlisted(self, name: str, cards: Mapping[str, Card] | None) -> ServedModel:
        """vLLM refuses a name that it does not list."""
        if not cards:
            return ServedModel()
        return ServedModel(problem=self.advice_for_unlisted(name, cards))
