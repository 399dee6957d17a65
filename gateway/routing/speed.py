"""A target's speed: what each kind of work costs it, in seconds.

A batching engine advances all its requests one token a step. A step takes `step_s` plus `sequence_s` for each request
in the batch, and prefilling a prompt holds all of them up. So any stretch of a request's life is a sum of a few kinds
of work.
"""

from math import inf
from typing import NamedTuple

from gateway.routing.fit import Fit
from gateway.stored.calibration import Sample


class Work(NamedTuple):
    calls: float
    prefill_tokens: float  # its own, and those of others that held it up
    steps: float
    sequence_steps: float  # steps times the batch size
    rivals: float = 0  # requests already there, on an engine that may be queueing them without our knowing


# A mid-range GPU. Hope gets an unknown target tried, and its first replies overrule the guess.
_PRIORS = Work(calls=0.005, prefill_tokens=1 / 20_000, steps=0.01, sequence_steps=0.0005, rivals=0.0005)
_JITTER_S = 0.01
_COLD_START_S = 15.0  # until one has been seen


class Speed(Fit):
    def __init__(self) -> None:
        super().__init__(_PRIORS, _JITTER_S)
        self.cold_start_s = _COLD_START_S
        self.tokens_per_chunk = 1.0
        self.heard_at = -inf  # when a reply last confirmed or corrected the rates

    def calibrate(self, sample: Sample) -> None:
        """Learns from a benchmark's request. Its neighbours are taken to be of the same size."""
        uncached, batch = max(0, sample.prompt_tokens - (sample.cached_tokens or 0)), max(1.0, sample.concurrency)
        self.observe(Work(1, uncached * (1 + sample.ahead / 2), 1, batch), sample.ttft_s)
        if sample.tpot_s and (steps := sample.output_tokens - 1) > 0:
            self.observe(Work(0, uncached * (batch - 1), steps, steps * batch), sample.tpot_s * steps)
