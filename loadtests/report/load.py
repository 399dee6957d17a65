"""A run's load in words."""

from loadtests.records.run import Run
from loadtests.workload.profile import Span, bounds


def describe_load(run: Run) -> str:
    profile = run.profile
    if run.trace:
        load = f"a trace at {profile.rate:.3g} requests a second"
    elif profile.rate:
        load = f"{profile.arrivals} arrivals {'swept from' if profile.sweep else 'at'} {profile.rate:g} a second"
    else:
        load = _count(profile.users or 0, "user")
    parts = [load]
    if run.prompts:
        parts.append(f"your prompts, {_count(profile.output_tokens, 'token')} out")
    elif not run.trace:
        parts.append(f"{_count(profile.input_tokens, 'token')} in and {_span(profile.output_tokens)} out")
    if profile.prefix_tokens:
        parts.append(f"after a shared prefix of {profile.prefix_tokens}")
    if profile.media:
        parts.append(f"with one {profile.media}")
    if profile.turns != 1:
        parts.append(_count(profile.turns, "turn"))
    each = "at each rate" if profile.sweep else "for each target"
    return ", ".join([*parts, f"{_count(profile.repeats, 'repeat')} of {round(profile.duration_s, 1):g} s {each}"])


def _span(span: Span) -> str:
    return " to ".join(map(str, dict.fromkeys(bounds(span))))


def _count(span: Span, noun: str) -> str:
    return f"{_span(span)} {noun}{'s' * (span != 1)}"
