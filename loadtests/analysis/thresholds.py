"""Rules such as `ttft_p95_s<2`, which fail a CI job."""

import difflib
import operator
import re
from typing import NamedTuple, Self

from loadtests.analysis.figures import Row, figures
from loadtests.analysis.pacing import Pacing
from loadtests.analysis.results import TargetResult
from loadtests.errors import UsageError
from loadtests.workload.profile import Objective, Profile

RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
LIMIT_COLUMNS = ("max_rate", "max_users")  # These describe a target, and not one of its loads.
# Even the figures of no requests have every column.
COLUMNS = [*figures([], [], Pacing(), Objective()).row(), *LIMIT_COLUMNS]

_RULE = re.compile(r"(?P<column>\w+)\s*(?P<relation>[<>]=?)\s*(?P<limit>\d+\.?\d*|\.\d+)")


class Threshold(NamedTuple):
    column: str
    relation: str
    limit: float

    @classmethod
    def parse(cls, rule: str) -> Self:
        parts = _RULE.fullmatch(rule.strip())
        if not parts:
            raise UsageError(f"`{rule}` is not a threshold: write a column of summary.csv and a limit, as ttft_p95_s<2")
        column = parts["column"]
        if column not in COLUMNS:
            (closest,) = difflib.get_close_matches(column, COLUMNS, n=1, cutoff=0)
            raise UsageError(f"`{rule}`: summary.csv has no column `{column}`. Did you mean `{closest}`?")
        return cls(column, parts["relation"], float(parts["limit"]))

    def miss(self, row: Row) -> str | None:
        """How the row misses this threshold, if it does. A figure that could not be measured is a miss."""
        value = row[self.column]
        if value is not None and RELATIONS[self.relation](value, self.limit):
            return None
        found = "has too few samples" if value is None else f"is {value:.4g}"
        return f"{self.column} {found}, and must be {self.relation} {self.limit:g}"


def missed_thresholds(profile: Profile, results: list[TargetResult]) -> list[str]:
    missed = []
    for rule in profile.thresholds:
        threshold = Threshold.parse(rule)
        for result in results:
            points = [result.overall] if threshold.column in LIMIT_COLUMNS else result.judged
            for point in points:
                if miss := threshold.miss(result.row(point)):
                    where = f" at {point.describe_load()}" if len(points) > 1 else ""
                    missed.append(f"{result.name}{where}: {miss}.")
    return missed
