"""The order in which waiting requests are served."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from gateway.routing.job import Job, Priority
from gateway.routing.targets import BackendState

# While all three wait, 25 high and 5 normal requests are served for each low one. No priority can starve another.
_SPACING: dict[Priority, float] = {"high": 1, "normal": 5, "low": 25}
_turn = attrgetter("turn")


class Queue:
    """Weighted fair queueing: each request's turn comes one spacing after the last of its priority."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._now_serving = 0.0

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def give_turn(self, job: Job) -> Counter[BackendState | None]:
        """Returns how many requests before it wait for each backend. One that is failing over goes first."""
        if job.failures:
            job.turn = self._now_serving
        else:
            last = next((other.turn for other in reversed(self._jobs) if other.priority == job.priority), 0.0)
            job.turn = max(last, self._now_serving) + _SPACING[job.priority]
        return Counter(other.awaits for other in self._jobs[: self._place(job)])

    def add(self, job: Job) -> None:
        self._jobs.insert(self._place(job), job)

    def remove(self, job: Job) -> None:
        self._jobs.remove(job)
        if job.ticket:
            self._now_serving = max(self._now_serving, job.turn)

    def last(self) -> Job:
        return self._jobs[-1]

    def _place(self, job: Job) -> int:
        return bisect_right(self._jobs, job.turn, key=_turn)
