"""How replies came in chunks. A run has hundreds of gaps between chunks for each request, so they are only counted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from loadtests.records.measurement import Measurement


@dataclass
class Pacing:
    """It describes the successful replies of one or more stages."""

    gaps_s: Counter[float] = field(default_factory=Counter)  # Gaps are stored to 0.1 ms, so few of them differ.
    chunk_biases: list[float] = field(default_factory=list)  # There is one for each reply of several tokens.

    def add(self, measurement: Measurement) -> None:
        self.gaps_s.update(measurement.gaps_s)
        tokens = measurement.output_tokens or 0
        if tokens > 1:
            self.chunk_biases.append(_chunk_bias(tokens, chunks=len(measurement.gaps_s) + 1))

    @staticmethod
    def joined(parts: Iterable["Pacing"]) -> "Pacing":
        whole = Pacing()
        for part in parts:
            whole.gaps_s.update(part.gaps_s)
            whole.chunk_biases += part.chunk_biases
        return whole


def _chunk_bias(tokens: int, chunks: int) -> float:
    """How low a reply's time per token reads, as a share of the true one.

    The time after the first chunk is divided among all tokens but one, though the first chunk may hold several.
    """
    tokens_per_chunk = tokens / chunks
    return (tokens_per_chunk - 1) / (tokens - 1)
