"""Rules such as `ttft_p95_s<2`, which fail a CI job."""

import difflib
import operator
import re
from typing import NamedTuple, Self

from loadtests.analysis.figures import figures
from loadtests.errors import UsageError
from loadtests.workload.profile import Objective

RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COLUMNS = [*figures([], [], Objective()).row(), "max_rate"]


class Threshold(NamedTuple):
    column: str
    relation: str
    limit: float

    @classmethod
    def parse(cls, rule: str) -> Self:
        match = re.fullmatch(r"\s*(\w+)\s*([<>]=?)\s*(\d+\.?\d*|\.\d+)\s*", rule)
        if not match:
            raise UsageError(f"`{rule}` is not a threshold: write a column of summary.csv and a limit, as ttft_p95_s<2")
        if match[1] not in COLUMNS:
            (close,) = difflib.get_close_matches(match[1], COLUMNS, n=1, cutoff=0)
            raise UsageError(f"`{rule}`: summary.csv has no column `{match[1]}`. Did you mean `{close}`?")
        return cls(match[1], match[2], float(match[3]))

    def miss(self, row: dict[str, float | None]) -> str | None:
        """How the row misses it. A figure that could not be measured is a miss."""
        value = row[self.column]
        if value is not None and RELATIONS[self.relation](value, self.limit):
            return None
        found = "has too few samples" if value is None else f"is {value:.4g}"
        return f"{self.column} {found}, and must be {self.relation} {self.limit:g}"
