"""SGLang."""

from dataclasses import replace

from gateway.backends.base import Load, Probe
from gateway.backends.dialects.gauges import LoadGauges
from gateway.backends.dialects.openai import NPU2, OPENVINO_IR, Dialect, positive, with_inputs
from gateway.wire.request import Input

GAUGES = LoadGauges("sglang[:_]num_running_reqs", "sglang[:_]num_queue_reqs", "sglang[:_]token_usage")


class Sglang(Dialect):
    health_path = "ready"  # /health generates a token, and takes a second or more
    cannot_load = (OPENVINO_IR, NPU2)
    answers_any_name = True

    async def describe(self) -> Probe:
        description = await super().describe()
        _, info = await self.transport.get_json(self.root / "model_info")
        if not info or "has_image_understanding" not in info:
            return description
        inputs: set[Input] = {"text", "image", "video"} if info["has_image_understanding"] else {"text"}
        if info.get("has_audio_understanding"):
            inputs.add("audio")
        return with_inputs(description, inputs)

    async def observe(self, description: Probe) -> Probe:
        _, report = await self.transport.get_json((self.root / "v1/loads").with_query(include="core"))
        if not report or not (ranks := report.get("loads")):
            return replace(description, load=await GAUGES.scrape(self.transport, self.root))

        def total(name: str) -> int:
            return sum(int(rank.get(name) or 0) for rank in ranks)

        cache_usage = max(float(rank.get("token_usage") or 0) for rank in ranks)
        load = Load(total("num_running_reqs"), total("num_waiting_reqs"), cache_usage)
        return replace(description, slots=positive(total("max_running_requests")), load=load)
