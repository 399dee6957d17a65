"""The requests that a plan replays."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from msgspec import Struct

from gateway.errors import ConfigError, NotFound
from gateway.routing.catalog.names import Names
from gateway.routing.job import KEYLESS, Job, Tenant
from gateway.stored.request_log import LoggedArrival
from gateway.stored.traces.outlines import Outline, Passage
from gateway.wire.request import Request

ARRIVAL = "arrival"  # A simulated request's body has its `Arrival` under this key, for the engine alone.

_CHARS_PER_TOKEN = 4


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


def with_known_names(traffic: Traffic, names: Names, models: Sequence[str], model: str | None) -> Traffic:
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
        # If an alias is gone, or hidden from this key, the model that served it stands in.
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
