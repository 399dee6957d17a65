"""What the gateway and its child processes say to each other, as length-prefixed MessagePack.

The gateway sends        The child answers
OpenCheckpoint           LoadPlan, or LoadFailed
StartLoad                any number of LoadProgress, then Loaded or LoadFailed
A WorkerJob, CancelJob   a StepReport after each step of the engine
GrammarTrial             GrammarVerdict; this child is the grammar compiler, not a worker
"""

import struct
from typing import Self

import msgspec

from gateway.backends.openvino.request.conversation import TemplateMessage
from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.request.grammar import Grammar, ToolForm
from gateway.backends.openvino.request.pooling import EmbeddingFields, RerankFields
from gateway.errors import ClientError, ContextExceeded, EngineError, GatewayError, MediaUnsupported, Unfit
from gateway.wire.endpoints import Endpoint
from gateway.wire.request import Input

HEADER = struct.Struct("!Q")  # The header holds the length of the message that follows.

_ERRORS_BY_NAME = {
    error.__name__: error for error in (ClientError, Unfit, ContextExceeded, MediaUnsupported, EngineError)
}


class ChildMessage(msgspec.Struct, tag=True):
    pass


class OpenCheckpoint(ChildMessage):
    checkpoint: str
    label: str  # Replies call the checkpoint by this name, which shows no local path.
    config_json: str  # The JSON encodes an `OpenVinoBackendConfig`.


class LoadPlan(ChildMessage):
    """What a load would take, known before any weights are downloaded."""

    device: str
    context: int
    inputs: frozenset[Input]
    weights_bytes: int
    cache_bytes: int  # The size covers the KV cache and the linear-attention state.
    device_bytes: int | None  # A GPU or an NPU reports its total memory here.
    discrete: bool  # A discrete device has its own memory, apart from the machine's.
    warnings: list[str]


class StartLoad(ChildMessage):
    pass


class LoadProgress(ChildMessage):
    text: str


class LoadFailed(ChildMessage):
    problem: str
    fatal: bool  # Waiting will not cure a fatal problem.


class PixelBudget(msgspec.Struct):
    """The sizes that a vision model takes. For a video, the pixels of all frames count together."""

    step: int  # Each side is a multiple of the step, and a square with this side costs one token.
    min_pixels: int
    max_pixels: int


class Loaded(ChildMessage):
    plan: LoadPlan  # The plan is made again from the downloaded files.
    path: str
    pooling_endpoint: Endpoint | None = None  # A model that does not generate serves this endpoint.
    tool_form: ToolForm = "json"
    image_budget: PixelBudget | None = None
    video_budget: PixelBudget | None = None


class Pixels(msgspec.Struct):
    """An image (height, width, 3) or a video (frames, height, width, 3), in RGB."""

    shape: tuple[int, ...]
    data: bytes
    min_tokens: int = 0  # The pixels cost at least this many tokens.
    fps: float = 0

    @property
    def frames(self) -> int:
        """The length of a video."""
        return self.shape[0]


class WorkerJob(ChildMessage):
    """One checked request. Unless it generates, its whole reply comes as a single chunk."""

    id: int

    @property
    def choices(self) -> int:
        """How many of the engine's slots it takes."""
        return 1


class EmbeddingJob(WorkerJob):
    fields: EmbeddingFields


class RerankJob(WorkerJob):
    fields: RerankFields


class TokenizeJob(WorkerJob):
    prompt: str | list[TemplateMessage]
    add_special_tokens: bool
    fields: RequestFields = msgspec.field(default_factory=RequestFields)  # The chat template reads some of them.


class GenerationJob(WorkerJob):
    """A chat or a text completion, with its media decoded."""

    fields: RequestFields
    messages: list[TemplateMessage] | None = None  # A text completion has None.
    grammar: Grammar | None = None
    images: list[Pixels] = []
    videos: list[Pixels] = []

    @property
    def choices(self) -> int:
        return self.fields.choices

    @property
    def is_chat(self) -> bool:
        return self.messages is not None

    @property
    def prompt_param(self) -> str:
        """The request field that an error about the prompt names."""
        return "messages" if self.is_chat else "prompt"


class CancelJob(ChildMessage):
    id: int


class JobFailure(msgspec.Struct):
    """A GatewayError on its way from the worker to the gateway."""

    kind: str
    message: str
    param: str | None

    @classmethod
    def of(cls, error: GatewayError) -> Self:
        return cls(type(error).__name__, error.message, error.param)

    def to_error(self) -> GatewayError:
        error_type = _ERRORS_BY_NAME.get(self.kind, EngineError)
        return error_type(self.message, param=self.param)


class StepReport(ChildMessage):
    """One step's output, by job id."""

    chunks: dict[int, list[bytes]] = {}
    ended: dict[int, JobFailure | None] = {}  # A job that finished maps to None.
    running: int = 0  # The batch holds this many sequences.
    cache_usage: float | None = None  # The worker reports this from 0 to 1.


class GrammarTrial(ChildMessage):
    grammar_json: str


class GrammarVerdict(ChildMessage):
    fault: str | None


_decoder = msgspec.msgpack.Decoder(
    OpenCheckpoint
    | LoadPlan
    | StartLoad
    | LoadProgress
    | LoadFailed
    | Loaded
    | GenerationJob
    | EmbeddingJob
    | RerankJob
    | TokenizeJob
    | CancelJob
    | StepReport
    | GrammarTrial
    | GrammarVerdict
)


def encode(message: ChildMessage) -> bytes:
    payload = msgspec.msgpack.encode(message)
    return HEADER.pack(len(payload)) + payload


def payload_size(header: bytes) -> int:
    size_bytes: int = HEADER.unpack(header)[0]
    return size_bytes


def decode(payload: bytes) -> ChildMessage:
    message: ChildMessage = _decoder.decode(payload)
    return message
