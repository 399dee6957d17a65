"""The ways in which engines divide their time between new prompts and running replies."""

from enum import Enum, auto
from typing import NamedTuple


class Decoding(Enum):
    """When the running batch takes its steps, while there are prompts to prefill."""

    WITH_EACH_CHUNK = auto()  # One pass does both, as in vLLM, llama-server and OpenVINO.
    BETWEEN_CHUNKS = auto()  # Chunks and steps take turns.
    AFTER_ALL_CHUNKS = auto()  # The batch stands still until no prompt can be prefilled, as in SGLang.


class Schedule(NamedTuple):
    """An engine prefills prompts in their order, a chunk in each pass. Those that end in one chunk start together.

    The fixed time of a call is mostly spent beside the passes, on the network and in the tokenizer. But some engines
    spend it between two passes, where it holds up the batch as a prefill does.
    """

    decoding: Decoding
    chunk_tokens: int
    calls_hold_up_batch: bool = False

    @property
    def is_mixed(self) -> bool:
        return self.decoding is Decoding.WITH_EACH_CHUNK


MIXED = Schedule(Decoding.WITH_EACH_CHUNK, 2048)  # It is the default of llama-server, and of vLLM on smaller GPUs.
PREFILL_FIRST = Schedule(Decoding.AFTER_ALL_CHUNKS, 8192)  # It is SGLang's default on large GPUs.

# The chunk is a setting that engines do not report. Its defaults run from OpenVINO's 256 to 8,192 on large GPUs.
SCHEDULES = [Schedule(decoding, tokens) for decoding in Decoding for tokens in (256, 512, 2048, 8192)]


def usual_schedule(kind: str | None) -> Schedule:
    return PREFILL_FIRST if kind == "sglang" else MIXED
