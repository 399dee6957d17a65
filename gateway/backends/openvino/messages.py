"""What the gateway and its child processes say to each other, as length-prefixed MessagePack.

A worker's life: Open -> Plan, Load -> Ready, then Job and Cancel -> Report. LoadFailed may take the place of an answer.
"""

import struct
from typing import Any

import msgspec

from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.request.grammar import Grammar, ToolForm
from gateway.errors import ClientError, ContextExceeded, EngineError, GatewayError, Unfit
from gateway.wire.request import Input

HEADER = struct.Struct("!Q")


class ChildMessage(msgspec.Struct, tag=True):
    pass


class OpenCheckpoint(ChildMessage):
    checkpoint: str
    label: str
    config: str  # OpenVinoBackendConfig as JSON


class LoadPlan(ChildMessage):
    """What a load would take, known before any weights are downloaded."""

    device: str
    context: int
    inputs: frozenset[Input]
    weights_bytes: int
    cache_bytes: int  # the KV cache and the linear-attention state
    device_bytes: int | None  # a GPU's or NPU's total memory
    discrete: bool  # the device's memory is its own, not the machine's
    warnings: list[str]


class StartLoad(ChildMessage):
    pass


class LoadProgress(ChildMessage):
    text: str


class LoadFailed(ChildMessage):
    problem: str
    fatal: bool


class PixelBudget(msgspec.Struct):
    """Sides are multiples of `step`, and the area lies between `least` and `most`. A video's area is of all frames."""

    step: int
    least: int
    most: int


class Loaded(ChildMessage):
    plan: LoadPlan  # made again from the downloaded files
    path: str
    tool_form: ToolForm
    image_budget: PixelBudget | None
    video_budget: PixelBudget | None


class Pixels(msgspec.Struct):
    """An image (height, width, 3) or a video (frames, height, width, 3), in RGB."""

    shape: tuple[int, ...]
    data: bytes
    tokens: int = 0  # it costs at least this many
    fps: float = 0


class WorkerJob(ChildMessage):
    id: int
    fields: RequestFields
    messages: list[dict[str, Any]] | None = None  # as a chat template takes them; None for a text completion
    grammar: Grammar | None = None
    images: list[Pixels] = []
    videos: list[Pixels] = []


class CancelJob(ChildMessage):
    id: int


_ERRORS = {kind.__name__: kind for kind in (ClientError, Unfit, ContextExceeded, EngineError)}


class JobFailure(msgspec.Struct):
    kind: str
    message: str
    param: str | None

    @classmethod
    def of(cls, error: GatewayError) -> "JobFailure":
        return cls(type(error).__name__, error.message, error.param)

    def error(self) -> GatewayError:
        return _ERRORS[self.kind](self.message, param=self.param)


class StepReport(ChildMessage):
    """One step's output."""

    chunks: dict[int, list[bytes]] = {}
    ended: dict[int, JobFailure | None] = {}
    running: int = 0
    cache_usage: float | None = None


class GrammarTrial(ChildMessage):
    grammar: str  # as JSON


class GrammarVerdict(ChildMessage):
    fault: str | None


_decoder = msgspec.msgpack.Decoder(
    OpenCheckpoint
    | LoadPlan
    | StartLoad
    | LoadProgress
    | LoadFailed
    | Loaded
    | WorkerJob
    | CancelJob
    | StepReport
    | GrammarTrial
    | GrammarVerdict
)


def encode(message: ChildMessage) -> bytes:
    payload = msgspec.msgpack.encode(message)
    return HEADER.pack(len(payload)) + payload


def decode(payload: bytes) -> ChildMessage:
    message: ChildMessage = _decoder.decode(payload)
    return message
