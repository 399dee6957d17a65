"""Asks a running gateway what it serves."""

import logging
import time
from typing import NamedTuple
from urllib.parse import quote

import httpx
import msgspec
from msgspec import Struct

from gateway.stored.status import BackendStatus, FleetStatus, TargetStatus, decode_status
from gateway.wire.chunks import read_error
from loadtests.client.http import KEY_REFUSED, authorization, http, server_urls
from loadtests.errors import Failure, TargetSkipped, UsageError

START_POLL_S = 5

log = logging.getLogger(__name__)


class ServedTarget(NamedTuple):
    """A variant on a backend."""

    target: TargetStatus
    backend: BackendStatus


class ModelCard(Struct):
    """What `GET /v1/models/NAME` says about all the targets behind a name."""

    up: bool
    variants: list[str]  # These are in the config's order.
    targets: list[str] = []
    inputs: list[str] | None = None
    max_model_len: int | None = None
    quality: float | None = None
    quality_source: str | None = None
    reference: str | None = None


class GatewayClient:
    def __init__(self, url: str) -> None:
        self.url = server_urls(url).root

    def readiness(self) -> str | None:
        """`ready`, `starting` or why else it cannot serve. None means that no gateway is there.

        No key is sent, because the host may turn out to be something else.
        """
        try:
            return str(self._get("/health/ready", headers={}).json()["status"])
        except (Failure, ValueError, LookupError, TypeError):
            return None

    def await_start(self) -> None:
        while self.readiness() == "starting":
            log.warning("Waiting for the gateway at %s to start.", self.url)
            time.sleep(START_POLL_S)

    def status(self) -> FleetStatus:
        reply = self._get("/admin/backends", authorization())
        if reply.status_code in KEY_REFUSED:
            raise UsageError(f"The gateway at {self.url} wants one of its keys in PACELINE_API_KEY.")
        try:
            return decode_status(reply.content)
        except ValueError:
            advice = f"For a bare server, use --target NAME={self.url}"
            raise UsageError(f"{self.url} is not a Paceline gateway. {advice}") from None

    def targets(self) -> list[ServedTarget]:
        return [ServedTarget(target, backend) for backend in self.status().backends for target in backend.targets]

    def card(self, name: str) -> ModelCard | None:
        """`name` is anything valid as `model` in a request. Other names have no card."""
        reply = self._get(f"/v1/models/{quote(name, safe='')}", authorization())
        if not reply.is_success:
            return None
        return msgspec.json.decode(reply.content, type=ModelCard)

    def start(self, backend: str) -> float:
        """Waits until its engine serves, and returns how long the load took. Raises TargetSkipped with the cause."""
        url = f"{self.url}/admin/backends/{quote(backend, safe='')}/start"
        try:
            reply = http.post(url, headers=authorization(), timeout=httpx.Timeout(None, connect=http.timeout.connect))
        except httpx.TransportError as error:
            raise TargetSkipped(f"the gateway did not answer ({error})") from None
        if reply.is_success:
            return float(reply.json()["load_s"])
        if reply.status_code in KEY_REFUSED:
            raise TargetSkipped(f"starting `{backend}` takes an admin's key in PACELINE_API_KEY")
        lifecycle = next((one.lifecycle for one in self.status().backends if one.name == backend), None)
        cause = read_error(reply.content).message.rstrip(".")
        if lifecycle and lifecycle.last_output:
            cause += f". It last printed: {lifecycle.last_output[-1].rstrip('.')}"
        raise TargetSkipped(cause)

    def _get(self, path: str, headers: dict[str, str]) -> httpx.Response:
        try:
            return http.get(self.url + path, headers=headers)
        except httpx.TransportError as error:
            raise Failure(f"No gateway answers at {self.url} ({error}). Start one with `paceline serve`.") from None
