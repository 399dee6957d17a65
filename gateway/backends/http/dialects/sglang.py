"""SGLang."""

from dataclasses import replace

from msgspec import Struct

from gateway.backends.base import Probe
from gateway.backends.http.dialects.openai import NPU2, OPENVINO_IR, Dialect, positive, with_inputs
from gateway.wire.gauges import SGLANG, GaugeReader, Load
from gateway.wire.request import Input

_GAUGES = GaugeReader(SGLANG)


class _ModelInfo(Struct):
    has_image_understanding: bool
    has_audio_understanding: bool = False


class _Rank(Struct):
    num_running_reqs: int
    num_waiting_reqs: int = 0
    max_running_requests: int = 0
    token_usage: float = 0.0


class _Loads(Struct):
    loads: list[_Rank]


class Sglang(Dialect):
    health_path = "ready"  # /health generates a token, and takes a second or more
    cannot_load = (OPENVINO_IR, NPU2)
    answers_any_name = True

    async def describe(self) -> Probe:
        description = await super().describe()
        info = await self.transport.get_json(self.root / "model_info", _ModelInfo)
        if info is None:
            return description
        inputs: set[Input] = {"text", "image", "video"} if info.has_image_understanding else {"text"}
        if info.has_audio_understanding:
            inputs.add("audio")
        return with_inputs(description, inputs)

    async def observe(self, description: Probe) -> Probe:
        report = await self.transport.get_json((self.root / "v1/loads").with_query(include="core"), _Loads)
        if not report or not (ranks := report.loads):
            return replace(description, load=await self.scrape_load(_GAUGES))
        load = Load(
            running=sum(rank.num_running_reqs for rank in ranks),
            waiting=sum(rank.num_waiting_reqs for rank in ranks),
            cache_usage=max(rank.token_usage for rank in ranks),
        )
        return replace(description, slots=positive(sum(rank.max_running_requests for rank in ranks)), load=load)
