"""The ways in which engines divide their time between new prompts and running replies."""

from typing import NamedTuple


class Schedule(NamedTuple):
    """An engine prefills prompts in their order, a chunk in each pass. Those that end in one chunk start together.

    vLLM, llama-server and OpenVINO mix: each pass is also a decode step of the running batch, so it delays first
    tokens. SGLang prefills first: the batch stands still until no prompt can be prefilled.
    """

    is_mixed: bool
    chunk_tokens: int


MIXED = Schedule(is_mixed=True, chunk_tokens=2048)  # It is the default of llama-server, and of vLLM on smaller GPUs.
PREFILL_FIRST = Schedule(is_mixed=False, chunk_tokens=8192)  # It is SGLang's default on large GPUs.

# The chunk is a setting that engines do not report. Its defaults run from OpenVINO's 256 to 8,192 on large GPUs.
SCHEDULES = [Schedule(is_mixed, tokens) for is_mixed in (True, False) for tokens in (256, 512, 2048, 8192)]


def usual_schedule(kind: str | None) -> Schedule:
    return PREFILL_FIRST if kind == "sglang" else MIXED
