"""What `paceline serve` says once it is listening: its models, a request to try, and its console."""

import json
import logging
import shlex
from typing import Any

from gateway.config.without_file import BUILTIN_CHECKPOINTS
from gateway.fleet.fleet import Fleet
from gateway.fleet.health_log import first_few
from gateway.routing.catalog.selection import Selection
from gateway.routing.catalog.target import Target
from gateway.wire.endpoints import ENDPOINTS, Endpoint

log = logging.getLogger(__name__)

_QUESTION = "What is the capital of France?"
_EXAMPLES: dict[Endpoint, dict[str, Any]] = {
    "chat/completions": {"messages": [{"role": "user", "content": _QUESTION}], "max_tokens": 32},
    "embeddings": {"input": _QUESTION},
    "rerank": {"query": _QUESTION, "documents": ["Rome is in Italy.", "Paris is the capital of France."]},
}


def greet(fleet: Fleet, url: str) -> None:
    endpoints: dict[str, Endpoint] = {}  # Each name that can serve now has the endpoint that it is for.
    for selection in fleet.catalog.names.listed:
        if target := next((target for target in selection.targets if target.is_up), None):
            endpoints[selection.name] = _endpoint_of(target)
    if not endpoints:
        log.warning("Paceline is listening on %s, but no target is up yet. Each is served as soon as it is.", url)
        log.info("The console at %s/ shows why.", url)
        return

    names = list(endpoints)
    model = next((name for name in names if ENDPOINTS[endpoints[name]].is_chat), names[0])
    endpoint = endpoints[model]
    better_variant = _better_builtin_variant(fleet.catalog.names.resolve(model))
    body = shlex.quote(json.dumps({"model": better_variant or model, **_EXAMPLES[endpoint]}))
    key = ' -H "Authorization: Bearer $PACELINE_API_KEY"' if fleet.config.server.api_keys else ""
    curl = f"curl {url}{ENDPOINTS[endpoint].path}{key} -H 'Content-Type: application/json' -d {body}"
    log.info("\nPaceline is ready at %s/v1, serving %s. Try:\n\n  %s\n", url, first_few(names), curl)
    log.info("The console is at %s/\n", url)
    if better_variant:
        log.info("INT4 visibly hurts so small a model, and the bare name `%s` uses every variant.\n", model)


def _better_builtin_variant(selection: Selection) -> str | None:
    """The name of the built-in model's INT8 variant, if the selection could answer from its INT4 one instead."""
    variants = {target.spec.checkpoint: target.id.variant_name for target in selection.targets if target.is_up}
    return variants.get(BUILTIN_CHECKPOINTS["int8"]) if BUILTIN_CHECKPOINTS["int4"] in variants else None


def _endpoint_of(target: Target) -> Endpoint:
    probe = target.backend.last_probe
    model = probe.models.get(target.spec.served_name) if probe else None
    return model.pooling_endpoint if model and model.pooling_endpoint else "chat/completions"
