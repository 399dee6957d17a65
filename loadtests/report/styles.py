"""The colour and the marker by which the page and its plots tell the targets apart."""

import itertools
from typing import NamedTuple

from loadtests.analysis.summary import Summary

# These are Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
# Each of Matplotlib's markers maps to the character that looks like it. With the colours, they make 35 pairs.
SYMBOLS = {"o": "●", "s": "■", "D": "◆", "^": "▲", "v": "▼"}


class TargetStyle(NamedTuple):
    colour: str
    marker: str

    @property
    def symbol(self) -> str:
        return SYMBOLS[self.marker]


def styles(summary: Summary) -> dict[str, TargetStyle]:
    endless = map(TargetStyle, itertools.cycle(COLOURS), itertools.cycle(SYMBOLS))
    return {result.name: next(endless) for result in summary.results}
