"""A target's learned speed."""

from math import inf

from gateway.routing.prediction.fit import Fit
from gateway.routing.prediction.work import Rates, Work, decode_work
from gateway.stored.calibration import Sample
from gateway.stored.speeds import LearnedSpeed

# The priors are those of a mid-range GPU. They are optimistic, so a new target gets traffic. Its first replies
# replace them.
_PRIORS = Rates(
    call_s=0.005,
    prefill_token_s=1 / 20_000,
    attention_pair_s=5e-9,
    step_s=0.01,
    sequence_s=0.0005,
    context_token_s=1e-7,
    request_ahead_s=0.0005,
)
# What context costs depends on the model's kind of attention, so those two priors are vaguer than the rest.
_VAGUENESS = Rates._make([1.0] * len(_PRIORS))._replace(attention_pair_s=4.0, context_token_s=4.0)
JITTER_S = 0.01  # Any measured time may be off by this much.
PRIOR_COLD_START_S = 15.0
_MIN_COLD_START_S = 0.1
_CHUNK_WEIGHT = 0.3  # The newest stream has this weight in the tokens per chunk.
_MAX_CHUNK_GROWTH = 4  # A stream counts as at most this many times the usual, for a tool call may come in one chunk.


class Speed:
    def __init__(self) -> None:
        self.rates = _PRIORS
        self.cold_start_s = PRIOR_COLD_START_S
        self.tokens_per_chunk = 1.0
        self.measured_at = -inf  # This is when a reply last confirmed or corrected the rates.
        self.largest_batch = 0.0  # The rates rest on batches and prompts up to these sizes.
        self.longest_prompt_tokens = 0.0
        self._fit = Fit(_PRIORS, JITTER_S, _VAGUENESS)

    @property
    def observations(self) -> int:
        return self._fit.observations

    def observe(self, work: Work, seconds: float, now: float) -> None:
        self._fit.observe(work, seconds)
        self.rates = Rates._make(self._fit.rates)
        self.measured_at = now

    def observe_sizes(self, batch: float, prompt_tokens: float) -> None:
        self.largest_batch = max(self.largest_batch, batch)
        self.longest_prompt_tokens = max(self.longest_prompt_tokens, prompt_tokens)

    def observe_cold_start(self, work: Work, seconds: float, now: float) -> None:
        """Whatever the work does not explain is taken to be the model's load."""
        self.cold_start_s = max(_MIN_COLD_START_S, seconds - self.rates.seconds_for(work))
        self.measured_at = now

    def observe_chunks(self, tokens: float, chunks: int) -> None:
        per_chunk = min(tokens / chunks, _MAX_CHUNK_GROWTH * self.tokens_per_chunk)
        self.tokens_per_chunk += _CHUNK_WEIGHT * (per_chunk - self.tokens_per_chunk)

    def observe_sample(self, sample: Sample, now: float) -> None:
        """Learns from a benchmark's request. The requests beside it are taken to be of the same size."""
        uncached_tokens = max(0, sample.prompt_tokens - (sample.cached_tokens or 0))
        batch = max(1.0, sample.concurrency)
        context_tokens = batch * (sample.prompt_tokens + sample.output_tokens / 2)
        self.observe_sizes(batch, sample.prompt_tokens)
        prefill = self.rates.prefill(sample.prompt_tokens, uncached_tokens)

        # The prompts that were ahead of it were half prefilled, on average.
        prefills = prefill.times(1 + sample.ahead / 2)
        first_step = decode_work(1, batch, context_tokens)
        self.observe(Work(calls=1).plus(prefills.work).plus(first_step), sample.ttft_s, now)

        steps = sample.output_tokens - 1
        if sample.tpot_s and steps > 0:
            others_prefills = prefill.times(batch - 1)
            decode = decode_work(steps, batch, context_tokens)
            self.observe(decode.plus(others_prefills.work), sample.tpot_s * steps, now)

    def as_learned(self) -> LearnedSpeed:
        return LearnedSpeed(
            observations=self.observations,
            rates=self.rates._asdict(),
            cold_start_s=self.cold_start_s,
            tokens_per_chunk=self.tokens_per_chunk,
            largest_batch=self.largest_batch,
            longest_prompt_tokens=self.longest_prompt_tokens,
        )

    def recall(self, learned: LearnedSpeed, measured_at: float) -> None:
        """The engine may have changed since, so the rates stay as open to correction as a prior is."""
        self.rates = Rates._make(learned.rates.get(name, prior) for name, prior in _PRIORS._asdict().items())
        self._fit.start_from(self.rates, learned.observations)
        self.cold_start_s = learned.cold_start_s
        self.tokens_per_chunk = learned.tokens_per_chunk
        self.observe_sizes(learned.largest_batch, learned.longest_prompt_tokens)
        self.measured_at = measured_at

    def assume_like(self, other: "Speed") -> None:
        """Until it is measured, a target is taken to be like another of its model.

        Otherwise it would keep the optimistic priors, and draw all traffic from those that are measured first.
        """
        if not self.observations:
            self._fit.start_from(other.rates)
            self.rates = other.rates

    def confirm_rates(self) -> None:
        """Makes them as certain as if a second of each kind of work had been measured."""
        self._fit.confirm(total=1.0)

    def reset_covariance(self) -> None:
        """Lets the next observation overrule what was learned before."""
        self._fit.reset_covariance()

    def mark_unmeasured(self) -> None:
        self.measured_at = -inf
