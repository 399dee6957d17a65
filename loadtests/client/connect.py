"""Finds a running gateway or starts one, and asks it what it serves."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator

from loadtests.client.gateway import GatewayClient
from loadtests.client.processes import child_process, free_port
from loadtests.errors import Failure, UsageError

DEFAULT_URL = "http://127.0.0.1:4000"

log = logging.getLogger(__name__)


@contextlib.contextmanager
def find_gateway(url: str | None, config: str | None, *, or_default: bool) -> Iterator[GatewayClient]:
    """The gateway at `url`, one started on `config`, or the one on the default port. Flags win over the environment.

    With `or_default`, finding none starts the zero-config one. A gateway that is started here stops on leaving.
    """
    if not url and not config:
        url, config = os.environ.get("PACELINE_URL"), os.environ.get("PACELINE_CONFIG")
    gateway = GatewayClient(url or DEFAULT_URL)
    if url or (not config and (not or_default or gateway.readiness())):
        gateway.await_start()
        yield gateway
        return
    if not config:
        log.warning("No gateway answers at %s, so the default one is started for this run.", DEFAULT_URL)
    port = free_port()
    with child_process(["gateway", "serve", "--port", str(port), *(["--config", config] if config else [])]) as process:
        gateway = GatewayClient(f"http://127.0.0.1:{port}")
        while gateway.readiness() in (None, "starting"):
            if (code := process.poll()) is not None:
                raise (UsageError if code == 2 else Failure)("The gateway did not start.")
            time.sleep(0.2)
        yield gateway
