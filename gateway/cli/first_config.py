"""The commented config that `paceline init` writes."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from gateway.config.variables import literal
from gateway.config.without_file import unused_name

_MODELS_SHOWN = 12


@dataclass(frozen=True)
class FoundEngine:
    url: str
    kind: str | None = None  # It is None for an engine of no kind in particular, which may yet turn out to be one.
    models: Sequence[str] = ()
    problem: str | None = None  # This says why nothing is known of it.
    wants_key: bool = False


def first_config(engines: Sequence[FoundEngine]) -> str:
    named: dict[str, FoundEngine] = {}
    for engine in engines:
        named[unused_name(engine.kind or "engine", named)] = engine

    lines = ["# Paceline's config. `paceline check` tests it, and `paceline reload` applies a change.", "backends:"]
    for name, engine in named.items():
        lines += _backend(name, engine)
    lines += _model_example(named)
    lines += [
        "",
        "# Add a key before you serve on an address that others can reach.",
        "# server:",
        '#   api_keys: ["${PACELINE_API_KEY}"]',
    ]
    return "\n".join(lines) + "\n"


def _backend(name: str, engine: FoundEngine) -> Iterator[str]:
    yield f"  {name}:"
    yield f"    url: {_quoted(literal(engine.url))}"
    api_key = f'api_key: "${{{name.upper().replace("-", "_")}_KEY}}"'
    if engine.wants_key:
        yield f"    {api_key}"
    if engine.problem:
        yield "    # It gave no model list when this was written. If it wants a key:"
        yield f"    # {api_key}"
    if engine.kind:
        yield f"    kind: {engine.kind}"
    yield "    discover: true  # Each model is served under the name that the engine lists."
    if engine.models:
        yield "    # When this was written, it listed:"
    for model in engine.models[:_MODELS_SHOWN]:
        yield f"    #   {_quoted(model)}"
    if len(engine.models) > _MODELS_SHOWN:
        yield f"    #   and {len(engine.models) - _MODELS_SHOWN} more"


def _model_example(engines: dict[str, FoundEngine]) -> Iterator[str]:
    checkpoints = {name: engine.models[0] for name, engine in engines.items() if engine.models}
    if not checkpoints:
        return
    yield ""
    yield "# To route one name among several builds of a model, make them its variants."
    yield "# models:"
    yield "#   my-model:"
    yield '#     aliases: ["claude-*"]  # Clients may use these names for it too.'
    yield "#     variants:"
    for name, checkpoint in checkpoints.items():
        yield f"#       {name}: {{checkpoint: {_quoted(literal(checkpoint))}, backends: [{name}]}}"


def _quoted(text: str) -> str:
    """One line of ASCII, so that an engine's text can end neither a string nor a comment."""
    return yaml.safe_dump(text, default_style='"', width=sys.maxsize).rstrip("\n")
