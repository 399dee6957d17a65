"""`paceline init`."""

import argparse
import asyncio
import logging
import os
import shlex
from pathlib import Path

from gateway.backends.registry import create_backend
from gateway.cli.config_flags import USUAL_FILE, engine_url
from gateway.cli.first_config import FoundEngine, first_config
from gateway.config.schema import Config
from gateway.config.without_file import engines_config
from gateway.errors import BackendError, ConfigError, CredentialsRefused
from gateway.fleet.health_log import first_few

log = logging.getLogger(__name__)

# These are vLLM's, SGLang's, llama-server's two, Ollama's, LM Studio's, Docker Model Runner's and FastFlowLM's.
USUAL_PORTS = (8000, 30000, 8080, 9931, 11434, 1234, 12434, 52625)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "urls",
        type=engine_url,
        nargs="*",
        metavar="URL",
        help="a running engine (default: those at their usual ports on this machine)",
    )
    parser.add_argument("--out", type=Path, default=USUAL_FILE, metavar="FILE", help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    if os.path.lexists(args.out):
        raise ConfigError(f"{args.out} exists, and is left as it is. Choose another file with --out.")
    config = engines_config(args.urls or [f"http://127.0.0.1:{port}" for port in USUAL_PORTS])
    engines = asyncio.run(_look_at_all(config))
    if not args.urls:
        for engine in engines:
            if engine.wants_key:  # It may be any program, and a key must go only where the user has sent it.
                print(f"{engine.url}: It wants a key, and is left out. If it is an engine, give `init` its URL.")
        engines = [engine for engine in engines if not engine.problem and not engine.wants_key]
    for engine in engines:
        print(f"{engine.url}: {engine.problem or _summary(engine)}")

    if all(engine.problem for engine in engines):
        where = "" if args.urls else f" at this machine's ports {', '.join(map(str, USUAL_PORTS))}"
        log.error("No engine lists its models%s, so nothing was written. Start one, and give its URL.", where)
        return 1
    try:
        with args.out.open("x", encoding="utf-8") as file:
            file.write(first_config(engines))
    except OSError as error:
        raise ConfigError(f"{args.out}: cannot write the config: {error.strerror}") from None
    print(f"\nWrote {args.out}. Serve it with:\n\n  paceline serve --config {shlex.quote(str(args.out))}")
    return 0


async def _look_at_all(config: Config) -> list[FoundEngine]:
    return await asyncio.gather(*(_look_at(config, name) for name in config.backends))


async def _look_at(config: Config, name: str) -> FoundEngine:
    """A probe only reads, so it does no harm to some other program that has one of the usual ports."""
    settings = config.backends[name]
    assert settings.kind == "auto" and settings.url
    backend = create_backend(config, name)
    try:
        async with asyncio.timeout(settings.health.timeout_s):
            probe = await backend.probe()
    except TimeoutError:
        return FoundEngine(settings.url, problem=f"It did not answer within {settings.health.timeout_s:g} s.")
    except CredentialsRefused:
        return FoundEngine(settings.url, wants_key=True)
    except BackendError as error:
        return FoundEngine(settings.url, problem=error.message)
    finally:
        await backend.close()
    if probe.listed is None:
        return FoundEngine(settings.url, problem="It gives no model list. Is the URL right?")
    return FoundEngine(settings.url, None if probe.kind == "openai" else probe.kind, probe.listed)


def _summary(engine: FoundEngine) -> str:
    if engine.wants_key:
        return "It wants a key: set the variable that its `api_key` names in the config."
    return f"{engine.kind or 'an OpenAI-style server'}, with {first_few(engine.models) or 'no models yet'}"
