"""Prometheus's text format, from plain numbers.

prometheus_client takes a lock for each addition, and makes several objects for each line of the page. With one event
loop the locks buy nothing, and a page may have 100,000 lines.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple, NewType

Labels = NewType("Labels", str)  # These are `name="value"` pairs with commas between them, as the page has them.
NO_LABELS = Labels("")


def labels(**values: str) -> Labels:
    return Labels(",".join([f'{name}="{_escaped(values[name])}"' for name in sorted(values)]))


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def with_label(others: Labels, name: str, word: str) -> Labels:
    """Adds a label whose value is one of the gateway's own words, which need no escaping."""
    return Labels(f'{others},{name}="{word}"')


class Buckets:
    def __init__(self, edges: Sequence[float]) -> None:
        self.edges = [float(edge) for edge in edges]  # Comparing an int with a float takes longer.
        self.names = [*map(str, self.edges), "+Inf"]


class Histogram:
    __slots__ = ("_buckets", "_counts", "_sum")

    def __init__(self, buckets: Buckets) -> None:
        self._buckets = buckets
        self._counts = [0] * len(buckets.names)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._buckets.edges, value)] += 1
        self._sum += value

    def text(self, name: str, series: Labels) -> str:
        totals = list(accumulate(self._counts))
        start = f'{name}_bucket{{{series},le="'
        lines = [f'{start}{edge}"}} {total}.0\n' for edge, total in zip(self._buckets.names, totals, strict=True)]
        return f"{''.join(lines)}{name}_count{{{series}}} {totals[-1]}.0\n{name}_sum{{{series}}} {self._sum}\n"


class Family(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    description: str
    series: Iterable[tuple[Labels, float | Histogram]]

    def text(self) -> Iterator[str]:
        """Yields a series at a time, and reads its value only then."""
        yield f"# HELP {self.name} {self.description}\n# TYPE {self.name} {self.kind}\n"
        for series, value in self.series:
            if isinstance(value, Histogram):
                yield value.text(self.name, series)
            elif series:
                yield f"{self.name}{{{series}}} {float(value)}\n"
            else:
                yield f"{self.name} {float(value)}\n"
