"""Finds the gateway that a command is to use, and starts it if need be."""

import contextlib
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gateway.wire.caller import DEFAULT_GATEWAY_URL
from gateway.wire.ports import free_port
from loadtests.client.gateway import GatewayClient
from loadtests.client.processes import child_process
from loadtests.errors import Failure, UsageError

START_POLL_S = 0.2
CAUSE_LINES = 3

log = logging.getLogger(__name__)


class GatewaySource(NamedTuple):
    """It has at most one of these."""

    url: str | None
    config: Path | None


def gateway_source(url: str | None, config: str | None) -> GatewaySource:
    """Flags win over the environment, and a URL wins over a config."""
    if not url and not config:
        url = os.environ.get("PACELINE_URL")
        config = os.environ.get("PACELINE_CONFIG")
    return GatewaySource(url, Path(config) if config and not url else None)


def find_gateway(
    url: str | None, config: str | None, *, or_default: bool
) -> contextlib.AbstractContextManager[GatewayClient]:
    """The gateway at `url`, one started on `config`, or the one on the default port.

    With `or_default`, finding none starts the zero-config one. A gateway that is started here stops on leaving.
    """
    source = gateway_source(url, config)
    if source.url:
        return _running_gateway(source.url)
    if source.config:
        return _own_gateway("--config", str(source.config))
    if or_default and not GatewayClient(DEFAULT_GATEWAY_URL).readiness():
        log.warning("No gateway answers at %s, so the default one is started for this run.", DEFAULT_GATEWAY_URL)
        return _own_gateway()
    return _running_gateway(DEFAULT_GATEWAY_URL)


@contextlib.contextmanager
def gateway_with(config: Path, variables: dict[str, str]) -> Iterator[GatewayClient]:
    """Starts a gateway with these variables set. It prints nothing, but its last words explain a failure to start."""
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        starting = _own_gateway("--config", str(config), env=os.environ | variables, stderr=output)
        try:
            gateway = stack.enter_context(starting)
        except Failure as failure:
            output.seek(0)
            raise Failure(" ".join(output.read().splitlines()[-CAUSE_LINES:]) or str(failure)) from None
        yield gateway


@contextlib.contextmanager
def _running_gateway(url: str) -> Iterator[GatewayClient]:
    gateway = GatewayClient(url)
    gateway.await_start()
    yield gateway


@contextlib.contextmanager
def _own_gateway(*flags: str, **process_options: Any) -> Iterator[GatewayClient]:
    """It has no state, so that a run neither depends on earlier ones nor adds to the user's speeds and usage."""
    port = free_port()
    with child_process(
        ["gateway", "serve", "--port", str(port), "--state", "off", *flags], **process_options
    ) as process:
        gateway = GatewayClient(f"http://127.0.0.1:{port}")
        while gateway.readiness() in (None, "starting"):
            exit_code = process.poll()
            if exit_code == UsageError.exit_code:
                raise UsageError("The gateway did not start.")
            if exit_code is not None:
                raise Failure("The gateway did not start.")
            time.sleep(START_POLL_S)
        yield gateway
