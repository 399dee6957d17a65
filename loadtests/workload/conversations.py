"""What a run sends: a profile, and the prompts, trace or sessions that take the place of its sizes."""

import hashlib
import statistics
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.stored.traces.rows import TraceRow
from loadtests.workload.arrivals import arrival_times
from loadtests.workload.profile import Profile, bounds
from loadtests.workload.profile_files import DEFAULT_PROFILE
from loadtests.workload.prompts import Prompt
from loadtests.workload.trace import TracedRequest, trace_duration_s

DIGEST_CHARACTERS = 12


class BenchWorkload(Struct):
    """It has at most one of `prompts`, `trace` and `sessions`."""

    profile: Profile
    prompts: list[Prompt] = []
    trace: list[TracedRequest] = []
    sessions: list[list[TraceRow]] = []  # They were recorded, or made up if the profile says `agent`.
    profile_name: str = DEFAULT_PROFILE
    models: list[str] = []  # The trace holds these models' part of a mixed log.
    notices: list[str] = []

    @property
    def fewest_tokens(self) -> int:
        """The context that the shortest request needs. It is 0 where that is not known."""
        profile = self.profile
        if self.sessions:
            return round(min(session[0].prompt + session[0].output for session in self.sessions) / profile.shrink)
        if self.prompts or self.trace:
            return 0
        output_tokens = min(bounds(profile.output_tokens)) if profile.endpoint == "chat" else 0
        return profile.prefix_tokens + min(bounds(profile.input_tokens)) + output_tokens

    def set_duration(self, duration_s: float) -> None:
        """A trace lasts no longer than it is, and its rate is that of the part which is played."""
        if self.trace:
            duration_s = min(duration_s, trace_duration_s(self.trace))
            if not self.profile.has_several_loads:
                self.profile.rate = len(self._traced_arrivals(duration_s)) / duration_s
        self.profile.duration_s = duration_s

    def duration_at(self, rate: float | None) -> float:
        """At each rate a trace plays the same requests, faster or slower."""
        if self.trace and rate and rate != self.profile.rate:
            return len(self._traced_arrivals(self.profile.duration_s)) / rate
        return self.profile.duration_s

    def arrivals(self, rate: float, duration_s: float, draw: str) -> list[float]:
        if self.trace:
            stretch = self.duration_at(rate) / self.profile.duration_s
            return [offset_s * stretch for offset_s in self._traced_arrivals(duration_s / stretch)]
        if self.prompts and self.profile.endpoint == "chat":  # The rate counts every turn.
            rate /= statistics.fmean(1 + len(prompt.follow_ups) for prompt in self.prompts)
        return arrival_times(self.profile, rate, duration_s, draw)

    def _traced_arrivals(self, duration_s: float) -> list[float]:
        return [request.offset_s for request in self.trace if request.offset_s < duration_s]

    # Runs are compared only if these are equal, so a file's fingerprint must stay the same in later releases.

    def prompts_fingerprint(self) -> str | None:
        contents = [prompt if prompt.follow_ups or prompt.tools else prompt.messages for prompt in self.prompts]
        return _fingerprint(contents, "prompts")

    def trace_fingerprint(self) -> str | None:
        if self.sessions and not self.profile.agent:
            sizes = [[(row.think_s, row.prompt, row.shared, row.output) for row in rows] for rows in self.sessions]
            return _fingerprint(sizes, "sessions")
        requests = [(each.offset_s, each.prompt_tokens, each.shared_tokens, each.output_tokens) for each in self.trace]
        return _fingerprint(requests, "requests")


def _fingerprint(items: Sequence[object], noun: str) -> str | None:
    """Tells whether two runs used the same file, without storing its contents."""
    if not items:
        return None
    digest = hashlib.sha256(msgspec.json.encode(items, order="sorted")).hexdigest()
    return f"{len(items)} {noun}, digest {digest[:DIGEST_CHARACTERS]}"
