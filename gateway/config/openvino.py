"""Settings of the embedded engine."""

from typing import Annotated, Any, Literal

from pydantic import Field, IPvAnyNetwork, PositiveInt, StringConstraints

from gateway.config.base import Seconds, Section
from gateway.config.lifecycle import LifecycleSection

_DEFAULT_SLOTS = 8


class MediaLimits(Section):
    max_items: PositiveInt = 16  # This counts the images and videos in one request.
    max_bytes: PositiveInt = 64 * 2**20  # This is for one file.
    max_pixels: PositiveInt = 64_000_000  # This is for one image or frame as it arrives.
    resize_pixels: PositiveInt = 2**21  # This is for one image or frame as the model sees it.
    max_frames: Annotated[int, Field(ge=2)] = 64  # At most this many are sampled from one video.
    timeout_s: Seconds = 20  # Each fetch has this long, and so has each decode.
    allow_networks: list[IPvAnyNetwork] = []  # URLs may point into these private ranges.


class OpenVinoBackendConfig(LifecycleSection):
    kind: Literal["openvino"]
    device: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)] = "CPU"
    properties: dict[str, Any] = {}
    batching: bool = True  # Without it the engine runs one request at a time, as an NPU always does.
    cache_tokens: Annotated[int, Field(ge=256)] = 32768  # A checkpoint's requests share a KV cache of this size.
    memory_limit_gib: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    force_load: bool = False  # This turns the preflight's refusals into warnings.
    media: MediaLimits = MediaLimits()

    @property
    def is_managed(self) -> bool:
        """Otherwise it loads at start-up and stays."""
        return self.has_lifecycle_keys

    @property
    def slots(self) -> int:
        """How many requests the engine runs at once."""
        if not self.batches:
            return 1
        return self.max_concurrency or _DEFAULT_SLOTS

    @property
    def batches(self) -> bool:
        return self.batching and not self.device.startswith("NPU")
