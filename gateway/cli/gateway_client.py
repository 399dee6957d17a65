"""How a command calls the admin routes of a running gateway."""

import argparse
import functools
import logging
import os
from collections.abc import Callable
from typing import TypeVar

import httpx
import msgspec

from gateway.cli.output import printable
from gateway.errors import ConfigError
from gateway.wire.caller import DEFAULT_GATEWAY_URL, authorization, direct_connection
from gateway.wire.urls import InvalidUrl, base_urls

log = logging.getLogger(__name__)

_TIMEOUT_S = 10
_Shape = TypeVar("_Shape")


class CallFailed(Exception):
    """Its message is for the user. `code` is that of the gateway's error, if the gateway sent one."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class _Error(msgspec.Struct):
    message: str
    code: str | None = None


class _ErrorReply(msgspec.Struct):
    error: _Error


class GatewayClient:
    """Each method raises CallFailed."""

    def __init__(self, url: str) -> None:
        try:
            self.url = base_urls(url).root
            self._headers = authorization()
        except InvalidUrl as error:
            raise CallFailed(f"The gateway's URL, from --url or PACELINE_URL, is not usable: {error}.") from None
        except ConfigError as error:
            raise CallFailed(str(error)) from None

    def call(self, method: str, path: str, shape: type[_Shape], *, may_take_long: bool = False) -> _Shape:
        timeout = httpx.Timeout(_TIMEOUT_S, read=None if may_take_long else _TIMEOUT_S)
        try:
            reply = httpx.request(
                method, self.url + path, headers=self._headers, timeout=timeout, **direct_connection()
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._no_gateway(str(error)) from None
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            raise CallFailed(f"{self.url} wants a valid key: set PACELINE_API_KEY.")

        try:
            if reply.is_success:
                return msgspec.json.decode(reply.content, type=shape)
            refusal = msgspec.json.decode(reply.content, type=_ErrorReply).error
        except ValueError:
            raise self._no_gateway("it is not Paceline") from None
        raise CallFailed(f"{self.url} answers {reply.status_code}: {printable(refusal.message)}", refusal.code)

    def _no_gateway(self, cause: str) -> CallFailed:
        return CallFailed(
            f"No gateway answers at {self.url} ({cause}). Start one with `paceline serve`, or pass --url."
        )


def add_gateway_flags(parser: argparse.ArgumentParser, json_help: str) -> None:
    url = os.environ.get("PACELINE_URL") or DEFAULT_GATEWAY_URL
    parser.add_argument("--url", default=url, help=f"the gateway (default: $PACELINE_URL, or {DEFAULT_GATEWAY_URL})")
    parser.add_argument("--json", action="store_true", help=json_help)


def calls_gateway(command: Callable[[argparse.Namespace, GatewayClient], int]) -> Callable[[argparse.Namespace], int]:
    """Gives a command's `run` its client. A call that fails is reported, and the exit code is 1."""

    @functools.wraps(command)
    def run(args: argparse.Namespace) -> int:
        try:
            return command(args, GatewayClient(args.url))
        except CallFailed as failure:
            log.error("%s", failure)
            return 1

    return run
