"""`paceline drain`."""

import argparse
import logging
import time
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from gateway.cli.gateway_client import CallFailed, GatewayClient, add_gateway_flags, calls_gateway
from gateway.cli.output import print_json
from gateway.stored.status import FleetStatus, Health

log = logging.getLogger(__name__)

_POLL_S = 0.25


class _Drain(Struct):
    name: str
    drained: bool
    inflight: int


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the backend")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--wait", action="store_true", help="return only when its open requests have ended")
    action.add_argument("--undo", action="store_true", help="put it back in service")
    add_gateway_flags(parser, json_help="print the result as JSON")


@calls_gateway
def run(args: argparse.Namespace, gateway: GatewayClient) -> int:
    path = f"/admin/backends/{quote(args.name, safe='')}/drain"
    result = gateway.call("DELETE" if args.undo else "POST", path, _Drain)
    if args.wait and result.inflight:
        log.info("Waiting for %s to finish %s.", args.name, _requests(result.inflight))
        while _open_requests(gateway, args.name):
            time.sleep(_POLL_S)
        result = replace(result, inflight=0)

    if args.json:
        print_json(result)
    elif result.drained:
        print(f"{args.name} takes no new requests, and has {_requests(result.inflight)}.")
    else:
        print(f"{args.name} is back in service.")
    return 0


def _open_requests(gateway: GatewayClient, name: str) -> int:
    """A script that waits goes on to stop the engine, so it must not get a zero from a backend that is in service."""
    for backend in gateway.call("GET", "/admin/backends", FleetStatus).backends:
        if backend.name == name and backend.state is Health.DRAINED:
            return backend.inflight
    raise CallFailed(f"{name} is no longer drained: the drain was undone, or the backend was replaced or removed.")


def _requests(count: int) -> str:
    return "1 open request" if count == 1 else f"{count or 'no'} open requests"
