"""Finds a running gateway or starts one, and asks it what it serves."""

import contextlib
import ctypes
import functools
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import httpx

from loadtests.errors import Failure, UsageError

DEFAULT_URL = "http://127.0.0.1:4000"
_PR_SET_PDEATHSIG = 1

log = logging.getLogger(__name__)
logging.getLogger("httpx").setLevel(logging.WARNING)  # Locust would print every probe
http = httpx.Client(timeout=10, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def authorization() -> dict[str, str]:
    key = os.environ.get("PACELINE_API_KEY", "").strip()
    return {"authorization": f"Bearer {key}"} if key else {}


def root_url(url: str) -> str:
    """With a scheme, and without a closing /v1."""
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise UsageError(f"`{url}` is not a URL: {error}.") from None
    if parsed.userinfo or parsed.query:
        raise UsageError(f"The URL of {parsed.host} may hold no password or query; put a key in PACELINE_API_KEY.")
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise UsageError(f"`{url}` is not an http or https URL.")
    return str(parsed).rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")


class Gateway:
    def __init__(self, url: str) -> None:
        self.url = root_url(url)

    def readiness(self) -> str | None:
        """`ready`, `starting` or why else it cannot serve; None where there is no gateway, so no key is sent."""
        try:
            return str(self._ask("/health/ready", with_key=False).json()["status"])
        except (Failure, ValueError, LookupError, TypeError):
            return None

    def await_start(self) -> None:
        while self.readiness() == "starting":
            log.warning("Waiting for the gateway at %s to start.", self.url)
            time.sleep(5)

    def status(self) -> dict[str, Any]:
        reply = self._ask("/admin/backends")
        if reply.status_code in (401, 403):
            raise UsageError(f"The gateway at {self.url} wants one of its keys in PACELINE_API_KEY.")
        if not reply.is_success or "json" not in reply.headers.get("content-type", ""):
            raise UsageError(f"{self.url} is not a Paceline gateway. For a bare server, use --target NAME={self.url}")
        return dict(reply.json())

    def targets(self) -> list[dict[str, Any]]:
        """Every variant on every backend, each with that backend's status under `backend`."""
        backends = self.status()["backends"]
        return [target | {"backend": backend} for backend in backends for target in backend["targets"]]

    def card(self, name: str) -> dict[str, Any] | None:
        """Whether anything valid as `model` is `up`, its `inputs` and its `max_model_len`. None for other names."""
        reply = self._ask(f"/v1/models/{quote(name, safe='')}")
        return dict(reply.json()) if reply.is_success else None

    def _ask(self, path: str, *, with_key: bool = True) -> httpx.Response:
        try:
            return http.get(self.url + path, headers=authorization() if with_key else {})
        except httpx.TransportError as error:
            raise Failure(f"No gateway answers at {self.url} ({error}). Start one with `paceline serve`.") from None


@contextlib.contextmanager
def find_gateway(url: str | None, config: str | None, *, or_default: bool) -> Iterator[Gateway]:
    """The gateway at `url`, one started on `config`, or the one on the default port. Flags win over the environment.

    With `or_default`, finding none starts the zero-config one. A gateway that is started here stops on leaving.
    """
    if not url and not config:
        url, config = os.environ.get("PACELINE_URL"), os.environ.get("PACELINE_CONFIG")
    gateway = Gateway(url or DEFAULT_URL)
    if url or (not config and (not or_default or gateway.readiness())):
        gateway.await_start()
        yield gateway
        return
    if not config:
        log.warning("No gateway answers at %s, so the default one is started for this run.", DEFAULT_URL)
    port = free_port()
    with child_process(["gateway", "serve", "--port", str(port), *(["--config", config] if config else [])]) as process:
        gateway = Gateway(f"http://127.0.0.1:{port}")
        while gateway.readiness() in (None, "starting"):
            if (code := process.poll()) is not None:
                raise (UsageError if code == 2 else Failure)("The gateway did not start.")
            time.sleep(0.2)
        yield gateway


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def child_process(module_and_arguments: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a Python module out of Ctrl-C's reach, so that children stop in the order that we choose."""
    command = [sys.executable, "-m", *module_and_arguments]
    if sys.platform == "linux":  # they end with us even if we are killed
        options["preexec_fn"] = functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True, **options
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
        finally:  # at once, on a second Ctrl-C
            process.kill()
