"""The requests that a plan replays, read from logs or traces."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from msgspec import Struct

from gateway.errors import ConfigError, NotFound
from gateway.routing.catalog.names import Names
from gateway.routing.job import KEYLESS, Job, Tenant
from gateway.stored.request_log import LoggedArrival
from gateway.stored.text import UnreadableFile
from gateway.stored.traces.files import open_trace
from gateway.stored.traces.outlines import PREAMBLE, Outline, Passage, outlines
from gateway.stored.traces.rows import TraceRow
from gateway.wire.request import Request
from loadtests.workload.profile import MAX_TOKENS
from loadtests.workload.trace import with_usual_sizes

ARRIVAL = "arrival"  # A simulated request's body has its `Arrival` under this key, for the engine alone.
MAX_ROWS = 1_000_000

_PREAMBLE = (Passage(PREAMBLE, "user", MAX_TOKENS),)
_CHARS_PER_TOKEN = 4
_RATE_ERRORS = ("requests_per_minute", "tokens_per_minute")
_UNLOGGED = LoggedArrival(time=0)


class Arrival(Struct, gc=False):
    at_s: float
    name: str | None  # This is the request's `model`.
    prompt_tokens: int
    shared_tokens: int
    output_tokens: int
    outline: Outline
    session: int
    think_s: float
    logged: LoggedArrival  # A published trace has only the defaults here.

    def job(self, now: float, tenants: dict[str, Tenant]) -> Job:
        """Its made-up text repeats an earlier one's as far as the recorded prompt did."""
        logged = self.logged
        texts = [_text_of(passage) for passage in self.outline]
        ends = itertools.accumulate(map(len, texts))
        request = Request(
            endpoint="chat/completions",
            body={ARRIVAL: self},
            size_bytes=0,
            model=self.name or "",
            stream=logged.stream,
            wants_usage=True,
            max_tokens=logged.max_tokens,
            choices=1,
            text="".join(texts),
            media=[],
            batched=False,
            turn_ends=[end for end, after in zip(ends, self.outline[1:], strict=False) if after.role == "assistant"],
        )
        return Job(
            request,
            priority=logged.priority or "normal",
            deadline=now + (logged.ttft_limit_s or inf),
            tenant=tenants.get(logged.key) or Tenant(logged.key) if logged.key else KEYLESS,
        )


def _text_of(passage: Passage) -> str:
    digits = f"{passage.number:06x}"
    two_words = f"{digits[:3]} {digits[3:]} "
    return (two_words * (passage.tokens // 2 + 1))[: passage.tokens * _CHARS_PER_TOKEN]


@dataclass(frozen=True)
class Traffic:
    arrivals: Sequence[Arrival]  # They are in order of arrival. Sessions have no times, and keep their file's order.
    is_log: bool
    users: int | None  # If it is made of sessions, this many are open at once.
    notices: Sequence[str] = ()
    lead_in: int = 0  # So many of the first arrivals only fill the caches, and are not scored.

    def busiest(self, requests: int) -> "Traffic":
        """The stretch in which so many requests came in the shortest time, after a lead-in a third as long."""
        arrivals = self.arrivals
        if len(arrivals) <= requests:
            return self
        starts = range(len(arrivals) - requests + 1)
        start = min(starts, key=lambda place: arrivals[place + requests - 1].at_s - arrivals[place].at_s)
        lead_in = min(start, requests // 3)
        return replace(self, arrivals=arrivals[start - lead_in : start + requests], lead_in=lead_in)


def read_traffic(paths: Sequence[Path], users: int) -> Traffic:
    """Several files must be request logs, whose clocks agree. Raises ConfigError."""
    notices = []
    rows: list[TraceRow] = []
    layout = None
    for path in paths:
        try:
            with open_trace(path) as trace:
                rows += itertools.islice(trace.rows, MAX_ROWS - len(rows))
                layout = trace.layout
                if next(trace.rows, None):
                    notices.append(f"Only the first {MAX_ROWS:,} requests are read, so some of {path.name} is not.")
        except UnreadableFile as error:
            raise ConfigError(str(error)) from None
        if len(paths) > 1 and layout != "request log":
            raise ConfigError(f"{path} is not a request log, so it cannot be replayed together with other files.")
    if not any(row.prompt and row.output for row in rows):
        raise ConfigError(
            f"{', '.join(map(str, paths))}: no requests with token counts; a trace is the standard output of "
            "`paceline serve`, or a file in Mooncake's, Azure's or BurstGPT's layout."
        )

    if unsized := sum(not (row.prompt and row.output) for row in rows):
        notices.append(f"{unsized:,} of the requests failed or have no token counts. They get the median sizes.")
    if old := sum(row.logged is not None and row.logged.priority is None for row in rows):
        notices.append(
            f"{old:,} of the log's lines lack the name asked for, the priority, the deadline and the shared prefix. "
            "They ask for their model at normal priority, and their cached tokens count as a prefix that all share."
        )
    rows = with_usual_sizes(rows, played_models=[])
    arrivals = list(map(_arrival_of, rows, outlines(rows, _PREAMBLE)))
    if layout == "request log":  # Rotated files may overlap.
        arrivals = list({(one.logged.id or place, one.at_s): one for place, one in enumerate(arrivals)}.values())
    admitted = [arrival for arrival in arrivals if arrival.logged.error not in _RATE_ERRORS]
    if limited := len(arrivals) - len(admitted):
        notices.append(f"{limited:,} of the requests were past their key's rate, and are left out.")
    arrivals = admitted
    arrivals.sort(key=lambda arrival: arrival.at_s)
    return Traffic(arrivals, layout == "request log", users if layout == "sessions" else None, notices)


def _arrival_of(row: TraceRow, outline: Outline) -> Arrival:
    logged = row.logged or _UNLOGGED
    return Arrival(
        at_s=row.logged.time if row.logged else row.at_ms / 1000,
        name=logged.asked_for or row.model,
        prompt_tokens=row.prompt,
        shared_tokens=row.shared,
        output_tokens=row.output,
        outline=outline,
        session=row.session,
        think_s=row.think_s,
        logged=logged,
    )


def addressed(traffic: Traffic, names: Names, models: Sequence[str], model: str | None) -> Traffic:
    """Gives each request a name that the fleet knows. With `model`, all ask for that. Raises ConfigError."""
    names_models = traffic.is_log and any(arrival.name for arrival in traffic.arrivals)
    if model is None and not names_models:
        if len(models) != 1:
            raise ConfigError(f"Say with --model which model the trace is for: {', '.join(models) or 'there is none'}.")
        model = models[0]
    if model:
        try:
            names.resolve(model)
        except NotFound:
            raise ConfigError(f"The fleet has no `{model}`. Its models: {', '.join(models) or 'none'}.") from None

    kept = []
    unknown: Counter[str] = Counter()
    for arrival in traffic.arrivals:
        # A gateway's status does not tell its aliases, so the model that served one stands in for it.
        choices = (arrival.name, arrival.logged.model)
        arrival.name = model or next((name for name in choices if name in names), None)
        if arrival.name:
            kept.append(arrival)
        else:
            unknown[arrival.logged.model or "no model"] += 1
    listed = ", ".join(f"{name} ({count:,})" for name, count in unknown.most_common(5))
    if not kept:
        raise ConfigError(f"The fleet serves none of the log's models: {listed}. Name one of its own with --model.")
    notices = [f"Requests for models that the fleet lacks are left out: {listed}."] if unknown else []
    return replace(traffic, arrivals=kept, notices=[*traffic.notices, *notices])
