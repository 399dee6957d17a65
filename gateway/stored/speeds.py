"""A target's learned speed, as the state file keeps it."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=0, le=2**31)]
_Figure = Annotated[float, Meta(ge=0, le=1e9)]


class LearnedSpeed(Struct, kw_only=True):
    observations: _Count
    rates: dict[str, Annotated[float, Meta(gt=0, le=1e6)]]  # These are the seconds for each kind of work.
    cold_start_s: _Figure
    tokens_per_chunk: _Figure
    largest_batch: _Figure  # The rates rest on batches and prompts up to these sizes.
    longest_prompt_tokens: _Figure


class SavedSpeed(NamedTuple):
    learned: LearnedSpeed
    saved_at: float  # This is in seconds since the epoch. A speed is saved only when it has changed.
