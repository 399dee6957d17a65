"""What the gateway and its child processes say to each other, as length-prefixed MessagePack.

A worker's life: Open -> Plan, Load -> Ready, then Job and Cancel -> Report. LoadFailed may take the place of an answer.
"""

import struct
from typing import Any

import msgspec

from gateway.backends.openvino.request.fields import Fields
from gateway.backends.openvino.request.grammar import Grammar, ToolForm
from gateway.errors import ClientError, ContextExceeded, EngineError, GatewayError, Unfit
from gateway.wire.request import Input

HEADER = struct.Struct("!Q")


class Message(msgspec.Struct, tag=True):
    pass


class Open(Message):
    checkpoint: str
    label: str
    config: str  # OpenVinoBackendConfig as JSON


class Plan(Message):
    """What a load would take, known before any weights are downloaded."""

    device: str
    context: int
    inputs: frozenset[Input]
    weights_bytes: int
    cache_bytes: int  # the KV cache and the linear-attention state
    device_bytes: int | None  # a GPU's or NPU's total memory
    discrete: bool  # the device's memory is its own, not the machine's
    warnings: list[str]


class Load(Message):
    pass


class Progress(Message):
    text: str


class LoadFailed(Message):
    problem: str
    fatal: bool


class PixelBudget(msgspec.Struct):
    """Sides are multiples of `step`, and the area lies between `least` and `most`. A video's area is of all frames."""

    step: int
    least: int
    most: int


class Ready(Message):
    plan: Plan  # made again from the downloaded files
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


class Job(Message):
    id: int
    fields: Fields
    messages: list[dict[str, Any]] | None = None  # as a chat template takes them; None for a text completion
    grammar: Grammar | None = None
    images: list[Pixels] = []
    videos: list[Pixels] = []


class Cancel(Message):
    id: int


_ERRORS = {kind.__name__: kind for kind in (ClientError, Unfit, ContextExceeded, EngineError)}


class Failure(msgspec.Struct):
    kind: str
    message: str
    param: str | None

    @classmethod
    def of(cls, error: GatewayError) -> "Failure":
        return cls(type(error).__name__, error.message, error.param)

    def error(self) -> GatewayError:
        return _ERRORS[self.kind](self.message, param=self.param)


class Report(Message):
    """One step's output."""

    chunks: dict[int, list[bytes]] = {}
    ended: dict[int, Failure | None] = {}
    running: int = 0
    cache_usage: float | None = None


class Trial(Message):
    grammar: str  # as JSON


class Verdict(Message):
    fault: str | None


_decoder = msgspec.msgpack.Decoder(
    Open | Plan | Load | Progress | LoadFailed | Ready | Job | Cancel | Report | Trial | Verdict
)


def encode(message: Message) -> bytes:
    payload = msgspec.msgpack.encode(message)
    return HEADER.pack(len(payload)) + payload


def decode(payload: bytes) -> Message:
    message: Message = _decoder.decode(payload)
    return message
