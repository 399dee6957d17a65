"""A run's load in words."""

from loadtests.records.run import Run
from loadtests.wording import listed, loads
from loadtests.workload.profile import Span, bounds


def describe_load(run: Run) -> str:
    profile = run.profile
    parts = [_arrivals(run), *_sizes(run)]
    if profile.shrink != 1:
        parts.append(f"shrunk {profile.shrink:g} times")
    if profile.prefix_tokens:
        parts.append(f"after a shared prefix of {profile.prefix_tokens}")
    if profile.media:
        parts.append(f"with one {profile.media}")
    if profile.turns != 1:
        parts.append(_count(profile.turns, "turn"))
    for_each = "for each target"
    if profile.has_several_loads:
        for_each = "at the lowest rate" if _plays_arrivals(run) else "at each load"
    parts.append(f"{_count(profile.repeats, 'repeat')} of {round(profile.duration_s, 1):g} s {for_each}")
    return ", ".join(parts)


def _sizes(run: Run) -> list[str]:
    profile = run.profile
    if profile.endpoint != "chat":
        size = "your prompts" if run.prompts else _count(profile.input_tokens, "token")
        return [f"{profile.endpoint} of {_count(profile.texts, 'text')} a request ({size})"]
    if run.prompts:
        return [f"your prompts, {_count(profile.output_tokens, 'token')} out"]
    if profile.agent:
        return ["coding agents' sessions"]
    if run.trace:
        return [] if _plays_arrivals(run) else ["recorded sessions"]
    return [f"{_count(profile.input_tokens, 'token')} in and {_span(profile.output_tokens)} out"]


def _plays_arrivals(run: Run) -> bool:
    """A trace of sessions has no times of arrival. Its fingerprint counts sessions and not requests."""
    return "requests" in (run.trace or "")


def _arrivals(run: Run) -> str:
    profile = run.profile
    rates = listed([f"{load:g}" for load in profile.loads])
    if _plays_arrivals(run):
        return f"a trace at {listed([f'{load:.3g}' for load in profile.loads])} requests a second"
    if profile.users:
        return loads(profile.loads, open_loop=False)
    if profile.sweep:
        return f"{profile.arrivals} arrivals swept from {rates} a second"
    return f"{profile.arrivals} arrivals at {rates} a second"


def _span(span: Span) -> str:
    low, high = bounds(span)
    return str(low) if low == high else f"{low} to {high}"


def _count(span: Span, noun: str) -> str:
    return f"1 {noun}" if span == 1 else f"{_span(span)} {noun}s"
