"""What every model of an engine's timing offers to the clock that drives it."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from testbed.engine import EngineOptions, Generation

AnyGeneration = TypeVar("AnyGeneration", bound=Generation)


@dataclass(slots=True)
class Step(Generic[AnyGeneration]):
    seconds: float
    generations: list[AnyGeneration]  # Each of these gets a token when the step ends.


class EngineGauges(NamedTuple):
    running: int
    waiting: int
    cache_usage: float  # The engine reports this from 0 to 1.


class Batcher(ABC, Generic[AnyGeneration]):
    """Decides which generations run and how long a step takes. Its owner lets that time pass and makes the tokens."""

    def __init__(self, opts: EngineOptions) -> None:
        self.opts = opts
        self.waiting: deque[AnyGeneration] = deque()
        self.running: list[AnyGeneration] = []
        self.prompt_tokens = 0  # The sum covers all the generations that have started.
        self.cached_tokens = 0  # This many of those prompt tokens were in the cache.

    @abstractmethod
    def next_step(self) -> Step[AnyGeneration] | None:
        """Admits what fits, and returns what the engine does next, or None if it is idle."""

    @abstractmethod
    def gauges(self) -> EngineGauges: ...

    def release(self, generation: AnyGeneration) -> None:
        """A running generation is over."""
        self.running.remove(generation)

    def _start_next(self, cached_tokens: int) -> AnyGeneration:
        generation = self.waiting.popleft()
        generation.cached = cached_tokens
        generation.prefilled = cached_tokens
        self.running.append(generation)
        self.prompt_tokens += len(generation.words)
        self.cached_tokens += cached_tokens
        return generation

    def _drop_those_gone(self) -> None:
        for generation in [generation for generation in self.running if generation.gone]:
            self.release(generation)
        if self.waiting:
            self.waiting = deque(generation for generation in self.waiting if not generation.gone)
