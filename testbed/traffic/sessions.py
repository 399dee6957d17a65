"""A closed loop: users who each work through recorded sessions, turn by turn."""

import itertools
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.stored.traces.rows import TraceRow
from loadtests.workload.agents import to_sessions
from testbed.engine import EngineOptions
from testbed.traffic.hardware import BIG, total_kv_tokens
from testbed.traffic.prompts import MadeUpMessage, made_up_message, prompts_for
from testbed.traffic.rows import UnfitTrace
from testbed.traffic.scoring import DURATION_S, WARM_UP_S
from testbed.traffic.users import ScriptedUser, UserTurn

_MAX_USERS = 1000
_FASTEST_TOKEN_S = BIG.step
_TYPICAL_TOKEN_S = 0.04

_Session = list[TraceRow]


@dataclass(frozen=True)
class SessionLoad:
    """Users are added until their contexts fill a share of the fleet's KV memory, so each seed presses as hard."""

    fill: float
    think_s: float  # Pauses between turns have this mean, before scaling.

    def users(
        self, rows: Sequence[TraceRow], engines: Sequence[EngineOptions], scale: int, rng: random.Random
    ) -> list[ScriptedUser]:
        sessions = self._sessions(rows)
        preamble_sizes = [session[0].shared for session in sessions]
        preamble = made_up_message("system", max(preamble_sizes) // scale + 1, rng)
        common_tokens = statistics.median(preamble_sizes)

        users: list[ScriptedUser] = []
        room = self.fill * total_kv_tokens(engines)
        while room > 0:
            if len(users) == _MAX_USERS:
                raise UnfitTrace(f"The sessions are too small: {_MAX_USERS:,} of them do not fill the KV memory.")
            script = _script(sessions, preamble, scale, rng)
            room -= _mean_own_tokens(script, common_tokens, scale)
            users.append(ScriptedUser(rng.uniform(0, WARM_UP_S / 2), script))
        return users

    def _sessions(self, rows: Sequence[TraceRow]) -> list[_Session]:
        mean_pause_s = statistics.fmean(row.think_s for row in rows)
        if not mean_pause_s:
            raise UnfitTrace("The sessions have no pauses that could be stretched to this load.")
        stretch = self.think_s / mean_pause_s
        stretched = [row._replace(think_s=row.think_s * stretch) for row in rows]
        return to_sessions(stretched)


def _script(sessions: list[_Session], preamble: MadeUpMessage, scale: int, rng: random.Random) -> list[UserTurn]:
    """More turns than a user can finish. It joins its first session part-way, and begins each later one."""
    [session] = rng.choices(sessions, weights=[len(session) for session in sessions])
    skipped = rng.randrange(len(session))
    script: list[UserTurn] = []
    while sum(_durations(script, _FASTEST_TOKEN_S)) < DURATION_S * scale:
        prompts = prompts_for(session, scale, rng, preamble)
        script += [UserTurn.of(session[place], prompts[place], scale) for place in range(skipped, len(session))]
        session = rng.choice(sessions)
        skipped = 0
    return script


def _durations(script: list[UserTurn], token_s: float) -> list[float]:
    """Of each turn with its pause, before scaling."""
    return [turn.row.think_s + turn.row.output * token_s for turn in script]


def _mean_own_tokens(script: list[UserTurn], common_tokens: float, scale: int) -> float:
    """The user's context beyond the preamble, averaged over the time of the turns that it is likely to reach."""
    durations = _durations(script, _TYPICAL_TOKEN_S)
    reached = sum(end < DURATION_S * scale for end in itertools.accumulate(durations)) + 1
    return statistics.fmean([turn.row.prompt - common_tokens for turn in script[:reached]], durations[:reached])
