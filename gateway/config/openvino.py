"""Settings of the embedded engine."""

from typing import Annotated, Any, Literal

from pydantic import Field, IPvAnyNetwork, PositiveInt, StringConstraints

from gateway.config.base import BackendSection, Seconds, Section


class MediaLimits(Section):
    max_items: PositiveInt = 16  # images and videos in one request
    max_bytes: PositiveInt = 64 * 2**20  # of one file
    max_pixels: PositiveInt = 64_000_000  # of one image or frame as it arrives
    resize_pixels: PositiveInt = 2**21  # of one image or frame as the model sees it
    max_frames: Annotated[int, Field(ge=2)] = 64  # sampled from one video
    timeout_s: Seconds = 20  # for each fetch, and for each decode
    allow_networks: list[IPvAnyNetwork] = []  # private ranges that URLs may point to


class OpenVinoBackendConfig(BackendSection):
    kind: Literal["openvino"]
    device: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)] = "CPU"
    properties: dict[str, Any] = {}
    batching: bool = True  # false runs one request at a time, as an NPU always does
    cache_tokens: Annotated[int, Field(ge=256)] = 32768  # of each checkpoint's KV cache, which its requests share
    memory_limit_gib: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    force_load: bool = False  # turns the preflight's refusals into warnings
    media: MediaLimits = MediaLimits()

    @property
    def slots(self) -> int:
        return (self.max_concurrency or 8) if self.batches else 1

    @property
    def batches(self) -> bool:
        return self.batching and not self.device.startswith("NPU")
