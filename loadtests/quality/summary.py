"""Everything that an evaluation found, as `summary.json` holds it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import asdict

from loadtests.quality.folder import Evaluation
from loadtests.quality.scores import PairedComparison, VariantScore
from loadtests.quality.variants import Variant

FEW_QUESTIONS = 30
MAX_TRUNCATED_SHARE = 0.1

LISTED_ERRORS = 3


@dataclass
class EngineLoads:
    """The starts of a variant's engine in this run."""

    times_s: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def median_s(self) -> float | None:
        return median(self.times_s) if self.times_s else None


@dataclass(frozen=True, kw_only=True)
class VariantSummary:
    variant: Variant
    score: VariantScore
    reference: Variant
    comparison: PairedComparison
    loads: EngineLoads
    record: Path | None  # A variant that lacks too many answers gets no record.

    @property
    def is_own_reference(self) -> bool:
        return self.variant.pin == self.reference.pin

    def notices(self) -> Iterator[str]:
        pin = self.variant.pin
        score = self.score
        if self.variant.problem:
            yield f"{pin} is down, and was not asked: {self.variant.problem}"
        if self.loads.failure:
            yield f"{pin} could not be loaded: {self.loads.failure}"
        for error, count in list(score.errors.items())[:LISTED_ERRORS]:
            yield f"{pin}: {count} calls failed, and are left out of its score: {error}"
        if score.truncated:
            notice = f"{pin}: {score.truncated} of {score.answered} replies were cut short, and count as they stand"
            if score.truncated > MAX_TRUNCATED_SHARE * score.answered:
                notice += "; its score may only measure their length, so raise --max-tokens"
            yield f"{notice}."
        if not score.reliable:
            yield f"{pin} lacks {score.missing} answers, too many for a record to be written."

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.variant.pin,
            "checkpoint": self.variant.checkpoint,
            **asdict(self.score),
            "reference": self.reference.pin,
            **asdict(self.comparison),
            "load_s": self.loads.median_s,
            "record": str(self.record) if self.record else None,
        }


@dataclass(frozen=True, kw_only=True)
class EvalSummary:
    evaluation: Evaluation
    seeds: int
    variants: list[VariantSummary]

    @property
    def complete(self) -> bool:
        """Whether every variant answered every question with every seed."""
        return not any(variant.score.missing for variant in self.variants)

    def notices(self) -> Iterator[str]:
        for variant in self.variants:
            yield from variant.notices()
        if self.evaluation.questions < FEW_QUESTIONS:
            yield f"With fewer than {FEW_QUESTIONS} questions, errors and intervals are rough."

    def to_json(self) -> dict[str, Any]:
        return {
            **asdict(self.evaluation),
            "seeds": self.seeds,
            "complete": self.complete,
            "notices": list(self.notices()),
            "variants": [variant.to_json() for variant in self.variants],
        }
