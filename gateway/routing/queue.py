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
    """Weighted fair queueing. A request's turn comes one spacing after the last of its own or a higher priority.

    Each requested name has a clock of its own, because their queues may move at very different speeds.
    """

    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._now_serving: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def give_turn(self, job: Job) -> Counter[BackendState | None]:
        """Returns how many requests before it wait for each backend. One that is failing over goes first."""
        name, spacing = job.selection.name, _SPACING[job.priority]
        peers = [other for other in self._jobs if other.selection.name == name]
        if not peers:
            self._now_serving[name] = max(self._now_serving.values(), default=0.0)
        job.turn = self._now_serving[name]
        if not job.failures:
            last = next((other.turn for other in reversed(peers) if _SPACING[other.priority] <= spacing), 0.0)
            job.turn = max(last, job.turn) + spacing
        return Counter(other.awaits for other in self._jobs[: self._place(job)])

    def add(self, job: Job) -> None:
        self._jobs.insert(self._place(job), job)

    def remove(self, job: Job) -> None:
        self._jobs.remove(job)
        if job.ticket:
            name = job.selection.name
            self._now_serving[name] = max(self._now_serving[name], job.turn)

    def last(self) -> Job:
        return self._jobs[-1]

    def _place(self, job: Job) -> int:
        return bisect_right(self._jobs, job.turn, key=_turn)
