"""Finds a running gateway or starts one, and asks it what it serves."""

import contextlib
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import httpx

from loadtests.errors import Failure, UsageError

DEFAULT_URL = "http://127.0.0.1:4000"

log = logging.getLogger(__name__)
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

    def answers(self) -> bool:
        """Whether a Paceline gateway is there, ready or not."""
        try:
            return http.get(f"{self.url}/health/live").is_success and self._ask("/admin/backends").status_code != 404
        except httpx.TransportError:
            return False

    def status(self) -> dict[str, Any]:
        return self._json("/admin/backends")

    def targets(self) -> list[dict[str, Any]]:
        """Every variant on every backend, each with that backend's status under `backend`."""
        backends = self.status()["backends"]
        return [target | {"backend": backend} for backend in backends for target in backend["targets"]]

    def model_names(self) -> list[str]:
        return [model["id"] for model in self._json("/v1/models")["data"]]

    def _ask(self, path: str) -> httpx.Response:
        return http.get(self.url + path, headers=authorization())

    def _json(self, path: str) -> dict[str, Any]:
        try:
            reply = self._ask(path)
            if reply.status_code in (401, 403):
                raise UsageError(f"The gateway at {self.url} wants one of its keys in PACELINE_API_KEY.")
            return dict(reply.raise_for_status().json())
        except httpx.TransportError as error:
            raise Failure(f"No gateway answers at {self.url} ({error}). Start one with `paceline serve`.") from None
        except (httpx.HTTPStatusError, ValueError):
            raise UsageError(f"{self.url} is not a Paceline gateway: {path} did not answer as one.") from None


@contextlib.contextmanager
def find_gateway(url: str | None, config: str | None, *, or_default: bool) -> Iterator[Gateway]:
    """The gateway at `url`, one started on `config`, or the one on the default port. Flags win over the environment.

    With `or_default`, finding none starts the zero-config one. A gateway that is started here stops on leaving.
    """
    if not url and not config:
        url, config = os.environ.get("PACELINE_URL"), os.environ.get("PACELINE_CONFIG")
    gateway = Gateway(url or DEFAULT_URL)
    if url or (not config and (not or_default or gateway.answers())):
        yield gateway
        return
    if not config:
        log.warning("No gateway answers at %s, so the default one is started for this run.", DEFAULT_URL)
    port = free_port()
    with child_process(["gateway", "serve", "--port", str(port), *(["--config", config] if config else [])]) as process:
        gateway = Gateway(f"http://127.0.0.1:{port}")
        while not _started(gateway):
            if (code := process.poll()) is not None:
                raise (UsageError if code == 2 else Failure)("The gateway did not start.")
            time.sleep(0.2)
        yield gateway


def _started(gateway: Gateway) -> bool:
    try:
        return http.get(f"{gateway.url}/health/ready").is_success
    except httpx.TransportError:
        return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def child_process(module_and_arguments: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a Python module out of Ctrl-C's reach, so that children stop in the order that we choose."""
    command = [sys.executable, "-m", *module_and_arguments]
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True, **options
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
