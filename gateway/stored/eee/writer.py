"""Writes the EEE record of a score that `paceline eval` measured."""

import hashlib
import json
import re
import time
import uuid
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from gateway.stored.eee.document import (
    LIBRARY,
    EeeRecord,
    EvalLibrary,
    EvaluationResult,
    MetricConfig,
    ModelInfo,
    OwnDetails,
    ScoreDetails,
    SourceMetadata,
    StandardError,
    Uncertainty,
)
from gateway.stored.json_file import write_json

SCHEMA_VERSION = "0.3.0"

_GENERATION_ARGS = ("temperature", "top_p", "top_k", "max_tokens")  # The format has a place for no other setting.
_MAYBE_HOSTED = {"litellm", "openai"}  # These kinds of backend may lead to somebody else's service.
_HUB_NAME = re.compile(r"(?:hf\.co/|huggingface\.co/)?(?P<developer>\w[\w.-]*)/(?P<model>[^/]+)")
# EEE or Windows gives these names a meaning of its own.
_RESERVED_NAME = re.compile(r"(data|unknown|con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_NAME_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class MeasuredScore:
    """One variant's share of right answers on one task."""

    pin: str  # The form is MODEL:VARIANT, with @BACKEND if the run asked for one.
    variant: str  # The form is MODEL:VARIANT.
    checkpoint: str
    backend_kinds: list[str]
    task: str
    task_digest: str
    questions: int
    settings: dict[str, Any]  # These are the request fields that every call had.
    value: float
    standard_error: float | None
    seed_scores: dict[int, float]
    call_counts: dict[str, int]


def write_record(folder: Path, score: MeasuredScore) -> Path:
    """Writes the record where the format files it under a folder, and returns that path."""
    path = folder / _record_path(score)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, _record(score))
    return path


def _record_path(score: MeasuredScore) -> Path:
    """A later run of the same variant has the same path, and so replaces the record."""
    digest = hashlib.sha256(f"{score.task_digest} {score.pin}".encode()).digest()
    name = uuid.UUID(bytes=digest[:16], version=4)
    return Path("data", path_name(score.task), _model_id(score.checkpoint), f"{name}.json")


def _record(score: MeasuredScore) -> EeeRecord:
    now = str(time.time())
    return EeeRecord(
        schema_version=SCHEMA_VERSION,
        evaluation_id=f"{path_name(score.task)}/{_model_id(score.checkpoint)}/{now}",
        retrieved_timestamp=now,
        source_metadata=SourceMetadata(
            source_name="paceline eval",
            source_type="evaluation_run",
            source_organization_name="unknown",
            evaluator_relationship="other",
        ),
        eval_library=EvalLibrary(name=LIBRARY, version=version("paceline")),
        model_info=_model_info(score),
        evaluation_results=[_evaluation_result(score)],
    )


def path_name(text: str) -> str:
    """Makes a text into one part of a path that is valid on every system."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "_", text)[:_MAX_NAME_LENGTH].strip(".")
    if not name or _RESERVED_NAME.fullmatch(name):
        return f"x-{name}"
    return name


def _model_id(checkpoint: str) -> str:
    """The format wants DEVELOPER/MODEL, so a folder or a bare name gets the developer `local`."""
    if on_hub := _HUB_NAME.fullmatch(checkpoint):
        return f"{path_name(on_hub['developer'])}/{path_name(on_hub['model'])}"
    return f"local/{path_name(Path(checkpoint).name)}"


def _model_info(score: MeasuredScore) -> ModelInfo:
    model_id = _model_id(score.checkpoint)
    details = OwnDetails(
        deployment_type="self_deployed" if _MAYBE_HOSTED.isdisjoint(score.backend_kinds) else "unknown",
        model_availability="unknown",
        checkpoint=score.checkpoint,
        variant=score.variant,
        task_digest=score.task_digest,
    )
    return ModelInfo(
        name=score.checkpoint,
        id=model_id,
        developer=model_id.partition("/")[0],
        inference_engine={"name": ", ".join(score.backend_kinds)},
        additional_details=msgspec.to_builtins(details),
    )


def _evaluation_result(score: MeasuredScore) -> EvaluationResult:
    return EvaluationResult(
        evaluation_name=score.task,
        source_data={"dataset_name": score.task, "source_type": "other"},
        metric_config=MetricConfig(
            metric_name="accuracy",
            metric_unit="proportion",
            lower_is_better=False,
            score_type="continuous",
            min_score=0.0,
            max_score=1.0,
        ),
        score_details=_score_details(score),
        generation_config=_generation_config(score.settings),
    )


def _score_details(score: MeasuredScore) -> ScoreDetails:
    uncertainty = Uncertainty(num_samples=score.questions)
    if score.standard_error is not None:
        uncertainty.standard_error = StandardError(value=score.standard_error, method="across_questions")
    details = {
        "seed_scores": list(score.seed_scores.values()),
        "seed_values": list(score.seed_scores),
        **score.call_counts,
    }
    return ScoreDetails(score=score.value, details=_as_texts(details), uncertainty=uncertainty)


def _generation_config(settings: dict[str, Any]) -> dict[str, Any]:
    sent = {name: value for name, value in settings.items() if value is not None}
    arguments = {name: sent[name] for name in _GENERATION_ARGS if name in sent}
    others = {name: value for name, value in sent.items() if name not in arguments}
    arguments["reasoning"] = bool(others.pop("enable_thinking", False))
    return {"generation_args": arguments, "additional_details": _as_texts(others)}


def _as_texts(values: dict[str, Any]) -> dict[str, str]:
    """The format allows only text in its free-form details."""
    return {name: json.dumps(value) for name, value in values.items()}
