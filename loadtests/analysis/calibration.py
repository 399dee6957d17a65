"""Samples of each target's speed, from which a gateway routes well before it has seen any traffic."""

from collections import defaultdict
from typing import Any

import numpy as np

from loadtests.client.http import root_url
from loadtests.records.measurement import Measurement
from loadtests.records.run import Run

MAX_SAMPLES = 200


def calibration(run: Run, records: list[Measurement]) -> dict[str, Any]:
    targets = {target.name: target for target in run.targets}
    by_server: dict[tuple[str | None, ...], list[Measurement]] = defaultdict(list)
    sharing: dict[tuple[int, str | None], list[Measurement]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.stage, record.offset_s)):
        sharing[record.stage, record.backend].append(record)
        if record.ok and not record.warmup and record.prompt_tokens and record.output_tokens:
            target = targets[record.target]
            if target.gateway:
                by_server[record.model, record.variant, record.backend, None, None].append(record)
            else:
                by_server[None, None, None, root_url(target.url), target.model].append(record)

    timelines = {key: np.array([_timeline(record) for record in group]).T for key, group in sharing.items()}
    entries = []
    for server, group in by_server.items():
        chosen = [group[index] for index in np.linspace(0, len(group) - 1, min(len(group), MAX_SAMPLES), dtype=int)]
        entry = dict(zip(("model", "variant", "backend", "url", "served_name"), server, strict=True))
        entries.append(entry | {"samples": [_sample(each, timelines[each.stage, each.backend]) for each in chosen]})
    return {"version": 1, "targets": entries}


def _timeline(record: Measurement) -> tuple[float, float, float]:
    """When it reached the backend, got its first token and ended, in seconds into its stage."""
    first_s = record.e2e_s if record.ttft_s is None else record.ttft_s
    sent_s = min(record.lag_s + (record.queue_s or 0), first_s)
    return record.offset_s + sent_s, record.offset_s + first_s, record.offset_s + record.e2e_s


def _sample(record: Measurement, timelines: np.ndarray) -> dict[str, Any]:
    sent, first, end = _timeline(record)
    all_sent, all_first, all_end = timelines
    overlap_s = np.clip(np.minimum(all_end, end) - np.maximum(all_sent, first), 0, None).sum()
    concurrency = overlap_s / (end - first) if end > first else ((all_sent <= end) & (all_end >= end)).sum()
    return {
        "prompt_tokens": record.prompt_tokens,
        "cached_tokens": record.cached_tokens or 0,
        "output_tokens": record.output_tokens,
        "concurrency": round(float(concurrency), 2),
        "ahead": int(((all_sent < sent) & (all_first > sent)).sum()),
        "ttft_s": round(first - sent, 6),
        "tpot_s": record.tpot_s,
    }
