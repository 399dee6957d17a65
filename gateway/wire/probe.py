"""What an engine says of itself when it is probed. Backends write it, and routing reads it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from gateway.errors import BackendError
from gateway.wire.endpoints import Endpoint
from gateway.wire.gauges import Load
from gateway.wire.request import Input


@dataclass(frozen=True, slots=True)
class ServedModel:
    """What an engine tells about one model. None means that it does not say."""

    context: int | None = None
    inputs: frozenset[Input] | None = None
    cold: bool = False  # It can serve, but the next request must wait for a load.
    problem: str | None = None  # This says in one line why it cannot serve now, and gives the remedy.
    fatal: bool = False  # The problem lies in the checkpoint, so waiting will not help.
    pooling_endpoint: Endpoint | None = None  # A model that does not generate serves this endpoint.


@dataclass(frozen=True, slots=True)
class Probe:
    models: Mapping[str, ServedModel]  # Each served name that the backend was built with has one, as has each listed.
    slots: int | None = None  # The engine runs this many requests at once.
    load: Load | None = None
    warnings: Sequence[str] = ()
    kind: str | None = None  # An HTTP engine shows itself to be of this kind, or else is treated as such.
    listed: Sequence[str] | None = None  # The engine offers these models. It is None if no list could be read.
    mistakes: Sequence[str] = ()  # Each tells of a setting that cannot be right for this engine, and gives the fix.
    is_starting: bool = False  # The engine answers, but says that it is not ready yet.

    def with_inputs(self, inputs: Iterable[Input]) -> Self:
        """A copy in which every model takes these."""
        accepted = frozenset(inputs)
        return replace(self, models={name: replace(model, inputs=accepted) for name, model in self.models.items()})

    def with_cold(self, cold_names: Collection[str]) -> Self:
        """A copy in which these models are cold, and the others are not."""
        models = {name: replace(model, cold=name in cold_names) for name, model in self.models.items()}
        return replace(self, models=models)


ProbeResult = Probe | BackendError
