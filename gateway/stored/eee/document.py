"""The fields of an EEE record that Paceline reads or writes."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

LIBRARY = "paceline"  # This is the name of the `eval_library` in the records that `paceline eval` writes.

Finite = Annotated[float, Meta(ge=-1e100, le=1e100)]

# Publishers differ in the fields that no figure depends on, so the reader accepts any value in them.
Unchecked = Any


class EeePart(Struct, kw_only=True, omit_defaults=True):
    """A field that is None is left out of a written record."""


class StandardError(EeePart, kw_only=True):
    value: Finite
    method: Unchecked = None


class Uncertainty(EeePart, kw_only=True):
    num_samples: Unchecked = None
    standard_error: StandardError | None = None


class ScoreDetails(EeePart, kw_only=True):
    score: Finite
    details: dict[str, Any] | None = None
    uncertainty: Uncertainty | None = None


class MetricConfig(EeePart, kw_only=True):
    evaluation_description: str | None = None
    metric_name: str | None = None
    metric_unit: Unchecked = None
    lower_is_better: bool
    score_type: Unchecked = None
    min_score: Unchecked = None
    max_score: float | str | None = None  # A score with no upper bound has the text "Infinity".


class EvaluationResult(EeePart, kw_only=True):
    evaluation_name: str
    source_data: Unchecked = None
    metric_config: MetricConfig
    score_details: ScoreDetails
    generation_config: Unchecked = None


class ModelInfo(EeePart, kw_only=True):
    name: Unchecked = None
    id: str
    developer: Unchecked = None
    inference_engine: Unchecked = None
    additional_details: dict[str, Any] | None = None


class OwnDetails(EeePart, kw_only=True):
    """The `additional_details` of the model, in a record that `paceline eval` wrote."""

    deployment_type: Unchecked = None
    model_availability: Unchecked = None
    checkpoint: str | None = None  # The model's `id` cannot hold every checkpoint's name as it is.
    variant: str | None = None  # The form is MODEL:VARIANT.
    task_digest: str | None = None  # Records with the same digest come from the same questions and settings.


class SourceMetadata(EeePart, kw_only=True):
    source_name: Unchecked = None
    source_type: Unchecked = None
    source_organization_name: str | None = None
    evaluator_relationship: Unchecked = None


class EvalLibrary(EeePart, kw_only=True):
    name: Unchecked = None
    version: Unchecked = None


class EeeRecord(EeePart, kw_only=True):
    schema_version: Unchecked
    evaluation_id: Unchecked = None
    retrieved_timestamp: str | float = 0.0
    source_metadata: SourceMetadata = field(default_factory=SourceMetadata)
    eval_library: EvalLibrary = field(default_factory=EvalLibrary)
    model_info: ModelInfo
    evaluation_results: Annotated[list[EvaluationResult], Meta(min_length=1)]
