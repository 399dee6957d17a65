"""Writes an eval folder's summary and quality records from its answers."""

from collections.abc import Mapping
from pathlib import Path

from gateway.stored.eee.writer import MeasuredScore, write_record
from gateway.stored.json_file import write_json
from loadtests.quality.folder import SUMMARY_FILE, Answer, EvalFolder
from loadtests.quality.scores import VariantScore, compare, score
from loadtests.quality.summary import EngineLoads, EvalSummary, VariantSummary
from loadtests.quality.variants import Lineup, Variant


def publish(folder: EvalFolder, lineup: Lineup, seeds: range, loads: Mapping[str, EngineLoads]) -> EvalSummary:
    variants = [
        _publish_variant(folder, variant, lineup.reference_of(variant), seeds, loads.get(variant.pin, EngineLoads()))
        for variant in lineup.variants
    ]
    summary = EvalSummary(evaluation=folder.evaluation, seeds=len(seeds), variants=variants)
    write_json(folder.path / SUMMARY_FILE, summary.to_json())
    return summary


def _publish_variant(
    folder: EvalFolder, variant: Variant, reference: Variant, seeds: range, loads: EngineLoads
) -> VariantSummary:
    answers = _answers(folder, variant, seeds)
    variant_score = score(answers, wanted=len(seeds) * folder.evaluation.questions)
    return VariantSummary(
        variant=variant,
        score=variant_score,
        reference=reference,
        comparison=compare(answers, _answers(folder, reference, seeds), with_itself=variant.pin == reference.pin),
        loads=loads,
        record=_record_score(folder, variant, variant_score),
    )


def _answers(folder: EvalFolder, variant: Variant, seeds: range) -> list[Answer]:
    return [answer for seed in seeds for answer in folder.answers(variant, seed)]


def _record_score(folder: EvalFolder, variant: Variant, result: VariantScore) -> Path | None:
    """Writes nothing for a score that is not reliable."""
    if result.score is None or not result.reliable:
        return None
    evaluation = folder.evaluation
    measured = MeasuredScore(
        pin=variant.pin,
        variant=variant.name,
        checkpoint=variant.checkpoint,
        backend_kinds=variant.backend_kinds,
        task=evaluation.task,
        task_digest=evaluation.digest,
        questions=evaluation.questions,
        settings=evaluation.settings,
        value=result.score,
        standard_error=result.standard_error,
        seed_scores=result.seed_scores,
        call_counts={
            "answered": result.answered,
            "failed": result.failed,
            "unasked": result.unasked,
            "truncated": result.truncated,
        },
    )
    return write_record(folder.path, measured)
