"""Three classes of GPU server, before scaling. The figures are round ones, not measurements."""

import dataclasses
import statistics
from collections.abc import Sequence

from gateway.stored.traces.rows import TraceRow
from testbed.batching.paged import prefill_seconds
from testbed.engine import EngineOptions

BIG = EngineOptions(
    step=0.012, per_seq=0.0002, per_context=2e-8, prefill_rate=15000, per_pair=1.2e-9, kv_tokens=1_200_000, slots=128
)
MID = EngineOptions(
    step=0.024, per_seq=0.0005, per_context=4e-8, prefill_rate=6000, per_pair=3e-9, kv_tokens=600_000, slots=64
)
SMALL = EngineOptions(
    step=0.04, per_seq=0.001, per_context=8e-8, prefill_rate=3000, per_pair=6e-9, kv_tokens=300_000, slots=32
)


def scaled(engine: EngineOptions, scale: int) -> EngineOptions:
    """A token stands for `scale` tokens, and so a decode step for `scale` steps. Tokens a second stay as they were."""
    return dataclasses.replace(
        engine,
        per_pair=engine.per_pair * scale,
        per_context=engine.per_context * scale,
        kv_tokens=engine.kv_tokens // scale,
        prefill_chunk=engine.prefill_chunk // scale,
        chunks_per_step=scale,
    )


def total_kv_tokens(engines: Sequence[EngineOptions]) -> int:
    return sum(engine.kv_tokens for engine in engines)


def peak_rate(engines: Sequence[EngineOptions], rows: Sequence[TraceRow]) -> float:
    """Requests like these that the fleet could serve each second, in full batches and with shared tokens cached."""
    return sum(1 / statistics.fmean(_busy_seconds(engine, row) for row in rows) for engine in engines)


def _busy_seconds(engine: EngineOptions, row: TraceRow) -> float:
    prefill_s = prefill_seconds(engine, row.prompt - row.shared, row.shared)
    context = row.prompt + row.output / 2
    share_of_batch = max(1 / engine.slots, context / engine.kv_tokens)
    return prefill_s + row.output * (engine.step * share_of_batch + engine.per_seq + engine.per_context * context)
