"""Turns `--target` values into targets that are up and can take the workload."""

import contextlib
import re
from collections import Counter

import httpx

from loadtests.client.gateway import GatewayClient, ModelCard, ServedTarget
from loadtests.client.http import authorization, http, root_url
from loadtests.errors import Failure, UsageError
from loadtests.records.run import BenchTarget
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Profile, bounds

# The running and waiting gauges of vLLM, SGLang and llama-server.
OPEN_REQUESTS = re.compile(
    r"^\w+[:_](?:num_requests_(?:running|waiting)|num_(?:running|queue)_reqs|requests_(?:processing|deferred))"
    r"(?:\{.*\})? (\d+)",
    re.MULTILINE,
)


class Skip(Exception):
    """Why a target is left out."""


def needs_gateway(specs: list[str]) -> bool:
    return not specs or any("=" not in spec for spec in specs)


def resolve(
    specs: list[str], gateway: GatewayClient | None, workload: BenchWorkload
) -> tuple[list[BenchTarget], list[str]]:
    """The targets to measure, and a notice for each one skipped. No specs means all of the gateway's."""
    served = gateway.targets() if gateway else []
    targets, notices = [], []
    for spec in dict.fromkeys(specs or [each.target.name for each in served]):
        name, bare, url = spec.partition("=")
        try:
            targets.append(_behind(gateway, name, served, workload) if gateway and not bare else _bare(name, url))
        except Skip as reason:
            notices.append(f"Skipped {name or url}: {reason}.")
    if not targets:
        raise Failure("\n".join([*notices, "No target is left to measure."]))
    uses = Counter(target.name for target in targets)
    for target in targets:
        if uses[target.name] > 1 and not target.gateway:
            target.name += "@" + root_url(target.url).partition("://")[2]
    return list({target.name: target for target in targets}.values()), notices


def _behind(gateway: GatewayClient, name: str, served: list[ServedTarget], workload: BenchWorkload) -> BenchTarget:
    card = gateway.card(name)
    if not card:
        known = ", ".join(each.target.name for each in served)
        raise UsageError(f"The gateway has no `{name}`. Its targets are {known}. A bare server is NAME=URL.")
    matches = [
        each for each in served if name in (each.target.name, each.target.name.rpartition("@")[0], each.target.model)
    ]
    if not card.up:
        raise Skip(
            "it is down" + "".join(f" ({match.target.problem})" for match in matches[:1] if match.target.problem)
        )
    if not workload.prompts and not workload.trace:
        _check_fit(card, workload.profile)

    target = BenchTarget(name, f"{gateway.url}/v1", name, gateway.url, needs_key=True, engine="routed")
    if len(matches) == 1:
        target.engine, target.checkpoint = matches[0].backend.kind, matches[0].target.checkpoint
    if len(card.variants) == 1:
        target.quality, target.quality_source = card.quality, card.quality_source
        target.reference = card.reference
    for backend in {match.backend.name: match.backend for match in matches}.values():
        engine = backend.engine
        target.busy += max(backend.inflight, engine.running + (engine.waiting or 0) if engine else 0)
    return target


def _check_fit(card: ModelCard, profile: Profile) -> None:
    if profile.media and card.inputs and profile.media not in card.inputs:
        raise Skip(f"it takes no {profile.media} input")
    tokens = profile.prefix_tokens + bounds(profile.input_tokens)[0] + bounds(profile.output_tokens)[0]
    if card.max_model_len and tokens > card.max_model_len:
        raise Skip(f"its context is {card.max_model_len} tokens, and the shortest request needs {tokens}")


def _bare(name: str, url: str) -> BenchTarget:
    """`name` is the model to ask for or, where the server has only one, any label."""
    root = root_url(url)
    target = BenchTarget(name, f"{root}/v1", name, engine="bare server")
    try:
        reply = http.get(f"{target.url}/models")
        if reply.status_code in (401, 403):  # the key goes only to a server that asks for one
            target.needs_key = True
            reply = http.get(f"{target.url}/models", headers=authorization())
    except httpx.TransportError as error:
        raise Skip(f"it is down ({target.url}/models: {error})") from None
    if reply.status_code in (401, 403):
        raise UsageError(f"{root} wants its key in PACELINE_API_KEY.")
    if reply.is_server_error:
        raise Skip(f"it is down ({target.url}/models answers {reply.status_code})")
    cards = {}
    with contextlib.suppress(ValueError, LookupError, TypeError):  # not every server lists its models
        cards = {str(card["id"]): card for card in reply.json()["data"]}
    if cards and not {name, f"{name}:latest"} & cards.keys():
        if len(cards) > 1:
            raise UsageError(f"{root} serves {', '.join(cards)}: name one, as in --target {next(iter(cards))}={root}")
        (target.model,) = cards
    if not target.model:
        raise UsageError(f"{root} does not list its models: name one, as in --target MODEL={root}")
    target.name, target.checkpoint = name or target.model, target.model
    if owner := cards.get(target.model, {}).get("owned_by"):
        target.engine = f"{owner}, bare"
    with contextlib.suppress(httpx.TransportError):
        target.busy = sum(map(int, OPEN_REQUESTS.findall(http.get(f"{root}/metrics").text)))
    return target
