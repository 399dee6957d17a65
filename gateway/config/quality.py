"""Each variant's quality: its recovery against the model's reference, from a number or from EEE records.

The reader of records is imported where it is used, so that a config that names none loads nothing of `loadtests`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PlainValidator

from gateway.config.document import Keys

if TYPE_CHECKING:
    from gateway.config.schema import ModelConfig, VariantConfig
    from gateway.stored.eee import Score


@dataclass(frozen=True)
class Quality:
    recovery: float | None = None  # None if it was never measured
    source: Literal["config", "reference", "measured", "published", "mixed"] | None = None
    reference: str | None = None  # MODEL:VARIANT, or the checkpoint that a published record scores

    def to_json(self) -> dict[str, Any]:
        return {"quality": self.recovery, "quality_source": self.source, "reference": self.reference}


class QualityError(Exception):
    def __init__(self, keys: Keys, problem: str) -> None:
        self.keys, self.problem = keys, problem


def parse_recovery(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= float(value) < 10:  # more is a percentage
            return float(value)
    raise ValueError("expected a share of the reference's score, such as 0.97 for 97%")


def _recovery_or_paths(value: Any) -> float | list[str]:
    paths = value if isinstance(value, list) else [value]
    if not paths or not all(isinstance(path, str) for path in paths):
        return parse_recovery(value)
    try:
        float(paths[0].replace(",", ".").removesuffix("%"))
    except ValueError:
        return paths
    return parse_recovery(value)


Recovery = Annotated[float, PlainValidator(parse_recovery)]
RecoveryOrPaths = Annotated[float | list[str], PlainValidator(_recovery_or_paths)]


class Qualities:
    """Reads the records that a config names. Raises QualityError."""

    def __init__(self, models: Mapping[str, ModelConfig], folder: Path) -> None:
        self._models, self._folder = models, folder
        self._variants = {f"{model}:{name}": (model, name) for model in models for name in models[model].variants}
        self._references = {model: self._reference_variant(model) for model in models}

    def read(self) -> dict[tuple[str, str], Quality]:
        """By model and variant."""
        published = {model: self._published(model) for model in self._models}
        return {key: self._quality(name, published[key[0]]) for name, key in self._variants.items()}

    def _reference_variant(self, model: str) -> str | None:
        reference = self._models[model].reference
        return next((name for name in (f"{model}:{reference}", reference) if name in self._variants), None)

    def _published(self, model: str) -> list[Score]:
        """The scores of a reference that is a record."""
        reference, keys = self._models[model].reference, ("models", model, "reference")
        if reference is None or self._references[model]:
            return []
        if not os.path.exists(self._locate(reference)):  # noqa: PTH110 - pathlib's raises on a name that is too long
            variants = ", ".join(self._models[model].variants)
            raise QualityError(
                keys, f"`{reference}` is not one of {variants}, nor a MODEL:VARIANT, nor a record's path"
            )
        scores = self._read([reference], keys)
        if len(checkpoints := {score.checkpoint for score in scores}) > 1:
            raise QualityError(keys, f"it scores {' and '.join(sorted(checkpoints))}; name a variant, or one record")
        return scores

    def _quality(self, name: str, published: list[Score]) -> Quality:
        model = self._variants[name][0]
        given, reference = self._settings(name).quality, self._references[model]
        against = published[0].checkpoint if published else reference
        if isinstance(given, float):
            return Quality(given, "config", against)
        scores = self._own_scores(name)
        if name == reference:
            return Quality(1.0, "reference", against)
        if not scores or (against is None and name in self._references.values()):
            return Quality(None, None, against)
        if against is None:
            raise QualityError(
                self._keys(name), "a score needs something to compare with: give the model a `reference`"
            )
        from gateway.stored.eee import recovery

        theirs, source = published or self._reference_scores(against, name), scores[0].source
        with _blamed_on(self._keys(name)):
            share = round(recovery(scores, theirs), 4)  # so that a floor is held against the figure that is shown
        return Quality(share, source if source == theirs[0].source else "mixed", against)

    def _own_scores(self, name: str) -> list[Score]:
        named = self._named_by(name)
        scores = self._of(name, named)
        if named and not scores:
            others = " and ".join(sorted({score.checkpoint for score in named}))
            problem = f"it scores {others}, not this variant's checkpoint, {self._settings(name).checkpoint}"
            advice = "run `paceline eval` on this variant; a record of the original weights can be the `reference`"
            raise QualityError(self._keys(name), f"{problem}: {advice}")
        return scores

    def _reference_scores(self, reference: str, name: str) -> list[Score]:
        """An eval folder holds the reference's record too, so the reference need not name any."""
        if scores := self._of(reference, self._named_by(name)) or self._own_scores(reference):
            return scores
        raise QualityError(self._keys(name), f"no record scores the reference, {reference}: name one in its `quality`")

    def _of(self, name: str, scores: list[Score]) -> list[Score]:
        if not scores:
            return []
        from gateway.stored.eee import scores_of

        return scores_of(scores, name, self._settings(name).checkpoint)

    def _named_by(self, name: str) -> list[Score]:
        given = self._settings(name).quality
        return self._read(given, self._keys(name)) if isinstance(given, list) else []

    def _read(self, paths: list[str], keys: Keys) -> list[Score]:
        from gateway.stored.eee import read_scores

        with _blamed_on(keys):
            return [score for path in paths for score in read_scores(self._locate(path))]

    def _locate(self, path: str) -> Path:
        return self._folder / os.path.expanduser(path)  # noqa: PTH111 - pathlib's raises on an unknown user

    def _settings(self, name: str) -> VariantConfig:
        model, variant = self._variants[name]
        return self._models[model].variants[variant]

    def _keys(self, name: str) -> Keys:
        model, variant = self._variants[name]
        return "models", model, "variants", variant, "quality"


@contextlib.contextmanager
def _blamed_on(keys: Keys) -> Iterator[None]:
    from gateway.stored.eee import RecordError

    try:
        yield
    except RecordError as error:
        raise QualityError(keys, str(error)) from None
