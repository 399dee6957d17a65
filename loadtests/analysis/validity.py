"""Whether the load generator kept up. If it did not, a run measured the generator and is invalid."""

from collections import Counter

import numpy as np

from loadtests.analysis.results import TargetResult
from loadtests.records.run import Run

MAX_LAG_S = 0.05
MAX_CPU_SHARE = 0.9


def faults(run: Run, results: list[TargetResult]) -> list[str]:
    found = list(run.faults)
    for result in results:
        lag_s = lag_p99_s(result)
        if lag_s > MAX_LAG_S:
            found.append(
                f"The load generator lagged on {result.name}: p99 {lag_s * 1000:.0f} ms, "
                f"where {MAX_LAG_S * 1000:.0f} ms is the limit. Give it a quieter machine, or more --workers."
            )
        share = cpu_share(result)
        if share > MAX_CPU_SHARE:
            found.append(f"The load generator was CPU-bound on {result.name}: {share:.0%} of a core. Add --workers.")
    return found


def lag_p99_s(result: TargetResult) -> float:
    """The worse of how late requests were sent and how late the generator's timers fired."""
    ticks_by_lag_ms: Counter[int] = Counter()
    for stage in result.stages:
        ticks_by_lag_ms.update(stage.loop_lag_ms)
    timer_lags_s = np.repeat(list(ticks_by_lag_ms), list(ticks_by_lag_ms.values())) / 1000
    send_lags_s = np.array([measurement.lag_s for point in result.by_load for measurement in point.measurements])
    return max(_p99(timer_lags_s), _p99(send_lags_s))


def _p99(lags_s: np.ndarray) -> float:
    return float(np.percentile(lags_s, 99)) if lags_s.size else 0.0


def cpu_share(result: TargetResult) -> float:
    return max((stage.cpu_share for stage in result.stages), default=0.0)
