"""Keeps an engine that loads models on demand from trying, at each request, one that has just failed to load."""

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gateway.errors import EngineError, ModelUnavailable
from gateway.wire.probe import Probe

_FIRST_WAIT_S = 10.0
_MAX_WAIT_S = 300.0
_MAX_REASON_CHARS = 300


@dataclass(frozen=True, slots=True)
class _Failure:
    problem: str
    wait_s: float
    until: float


class FailedLoads:
    """A failed load is its model's problem for a while. The while doubles as long as loads fail."""

    def __init__(self, words: str) -> None:
        """`words` is a regular expression that finds a failed load in the engine's error."""
        self._words = re.compile(words)
        self._failures: dict[str, _Failure] = {}

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Surrounds a call that may load the model."""
        self.check(name)
        try:
            yield
        except EngineError as error:
            if not self._words.search(error.message):
                raise
            raise ModelUnavailable(self.failed(name, error.message)) from None
        self._failures.pop(name, None)

    def check(self, name: str) -> None:
        """Raises ModelUnavailable while the model is not to be tried."""
        if problem := self._problem(name):
            raise ModelUnavailable(problem)

    def failed(self, name: str, reason: str) -> str:
        """Returns the problem. Calls that waited for one load count as one failure."""
        if problem := self._problem(name):
            return problem
        earlier = self._failures.get(name)
        wait_s = min(_MAX_WAIT_S, 2 * earlier.wait_s) if earlier else _FIRST_WAIT_S
        reason = reason.partition("\n")[0][:_MAX_REASON_CHARS].rstrip(".")
        problem = f"The engine failed to load the model: {reason}. See the engine's log."
        self._failures[name] = _Failure(problem, wait_s, time.monotonic() + wait_s)
        return problem

    def has_failed(self, name: str) -> bool:
        return name in self._failures

    def shown_in(self, probe: Probe) -> Probe:
        models = {
            name: replace(model, problem=problem) if (problem := self._problem(name)) else model
            for name, model in probe.models.items()
        }
        return replace(probe, models=models)

    def _problem(self, name: str) -> str | None:
        failure = self._failures.get(name)
        return failure.problem if failure and time.monotonic() < failure.until else None
