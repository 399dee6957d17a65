"""The scenarios: a trace, a fleet, and how hard the one presses on the other.

Token counts, KV memory and time are all divided by a scenario's scale, so at a scale of 16 a run of 44 s replays about
12 minutes. The ratios between prompts, replies, shared prefixes and cache stay. A router's own timers are not scaled.
"""

import dataclasses
import random
from collections.abc import Sequence
from typing import Any

from gateway.stored.traces.rows import TraceRow
from loadtests.workload.agents import clipped
from testbed.engine import EngineOptions
from testbed.traffic.arrivals import ArrivalLoad
from testbed.traffic.hardware import BIG, MID, SMALL, scaled
from testbed.traffic.rows import TraceName
from testbed.traffic.sessions import SessionLoad
from testbed.traffic.users import ScriptedUser


@dataclasses.dataclass(frozen=True)
class TraceScenario:
    trace: TraceName
    engines: Sequence[EngineOptions]  # The options are given before scaling.
    load: SessionLoad | ArrivalLoad
    scale: int = 16

    def engine_options(self) -> list[dict[str, Any]]:
        """After scaling, in the form that `FleetModel` and `Rig.engine` take."""
        return [dataclasses.asdict(scaled(engine, self.scale)) for engine in self.engines]

    def users(self, rows: Sequence[TraceRow], seed: int) -> list[ScriptedUser]:
        """The seed picks the sessions, or where in the trace to start."""
        clipped_rows = [clipped(row) for row in rows]
        return self.load.users(clipped_rows, self.engines, self.scale, random.Random(seed))


TRACE_SCENARIOS = {
    "agents": TraceScenario("agents", [BIG] * 4, SessionLoad(fill=0.75, think_s=10)),
    "agents-unequal": TraceScenario("agents", [SMALL, MID, BIG, BIG], SessionLoad(fill=0.75, think_s=10)),
    "agents-busy": TraceScenario("agents", [BIG] * 4, SessionLoad(fill=0.8, think_s=1)),
    "mooncake": TraceScenario("mooncake", [BIG] * 4, ArrivalLoad(0.75)),
    "azure-code": TraceScenario("azure-code", [SMALL, MID, BIG], ArrivalLoad(0.75), scale=8),
    "azure-conv": TraceScenario("azure-conv", [SMALL, MID, BIG], ArrivalLoad(0.75)),
    "overload": TraceScenario("mooncake", [SMALL, MID, BIG, BIG], ArrivalLoad(1.1)),
}
