"""Works out each variant's quality from the EEE records that a config names."""

import dataclasses
import os

from gateway.config.problem import ConfigProblem, Keys
from gateway.config.quality import Quality, QualitySource
from gateway.config.schema import Config, VariantName
from gateway.stored.eee.reader import RecordedScore, RecordError, read_scores
from gateway.stored.eee.recovery import recovery, scores_of

_SHOWN_DIGITS = 4  # A recovery is rounded to these, so that a floor is held against the figure that the user sees.


class QualityError(Exception):
    def __init__(self, keys: Keys, message: str) -> None:
        super().__init__(message)
        self.problem = ConfigProblem(keys, message)


def read_qualities(config: Config) -> dict[VariantName, Quality]:
    """Raises QualityError."""
    reference_records = {model: _reference_record(config, model) for model in config.models}
    return {name: _quality(config, name, reference_records[name.model]) for name in config.variant_names()}


def _reference_record(config: Config, model: str) -> list[RecordedScore]:
    """The scores of a model's `reference` if that is a record. There are none if it is a variant, or is not set."""
    reference = config.models[model].reference
    if reference is None or config.reference_variant(model):
        return []
    keys = ("models", model, "reference")
    if not os.path.exists(config.locate(reference)):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        variants = ", ".join(config.models[model].variants)
        raise QualityError(keys, f"`{reference}` is not one of {variants}, nor a MODEL:VARIANT, nor a record's path")
    scores = _read(config, [reference], keys)
    checkpoints = _checkpoints_in(scores)
    if len(checkpoints) > 1:
        raise QualityError(keys, f"it scores {' and '.join(checkpoints)}; name a variant, or one record")
    return scores


def _quality(config: Config, name: VariantName, reference_record: list[RecordedScore]) -> Quality:
    stated = config.stated_quality(name)
    if reference_record:
        stated = dataclasses.replace(stated, reference=reference_record[0].checkpoint)
    scores = _own_scores(config, name)
    if stated.recovery is not None or not scores:
        return stated

    reference = config.reference_variant(name.model)
    if reference_record:
        reference_scores = reference_record
    elif reference:
        reference_scores = _reference_scores(config, reference, name)
    elif _is_a_reference(config, name):
        return stated  # It names its records only so that another model can be compared with it.
    else:
        raise QualityError(_keys_of(name), "a score needs something to compare with: give the model a `reference`")

    try:
        share = recovery(scores, reference_scores)
    except RecordError as error:
        raise QualityError(_keys_of(name), str(error)) from None
    return Quality(round(share, _SHOWN_DIGITS), _source(scores, reference_scores), stated.reference)


def _is_a_reference(config: Config, name: VariantName) -> bool:
    return any(config.reference_variant(model) == name for model in config.models)


def _source(scores: list[RecordedScore], reference_scores: list[RecordedScore]) -> QualitySource:
    source = scores[0].source
    return source if source == reference_scores[0].source else "mixed"


def _own_scores(config: Config, name: VariantName) -> list[RecordedScore]:
    """The variant's scores in the records that its `quality` names."""
    named = _scores_named_by(config, name)
    checkpoint = config.variant(name).checkpoint
    scores = scores_of(named, str(name), checkpoint)
    if named and not scores:
        raise QualityError(
            _keys_of(name),
            f"it scores {' and '.join(_checkpoints_in(named))}, not this variant's checkpoint, {checkpoint}: "
            "run `paceline eval` on this variant; a record of the original weights can be the `reference`",
        )
    return scores


def _reference_scores(config: Config, reference: VariantName, name: VariantName) -> list[RecordedScore]:
    """An eval folder holds the reference's record too, so the variant's own records are searched first."""
    scores = scores_of(_scores_named_by(config, name), str(reference), config.variant(reference).checkpoint)
    if not scores:
        scores = _own_scores(config, reference)
    if not scores:
        raise QualityError(_keys_of(name), f"no record scores the reference, {reference}: name one in its `quality`")
    return scores


def _scores_named_by(config: Config, name: VariantName) -> list[RecordedScore]:
    paths = config.variant(name).quality
    if not isinstance(paths, list):
        return []
    return _read(config, paths, _keys_of(name))


def _read(config: Config, paths: list[str], keys: Keys) -> list[RecordedScore]:
    try:
        return [score for path in paths for score in read_scores(config.locate(path))]
    except RecordError as error:
        raise QualityError(keys, str(error)) from None


def _checkpoints_in(scores: list[RecordedScore]) -> list[str]:
    return sorted({score.checkpoint for score in scores})


def _keys_of(name: VariantName) -> Keys:
    return (*name.config_keys, "quality")
