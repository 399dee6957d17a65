"""`paceline reload`."""

import argparse

from msgspec import Struct

from gateway.cli.gateway_client import CallFailed, GatewayClient, add_gateway_flags, calls_gateway
from gateway.cli.output import print_json
from gateway.errors import ConfigError


class _Reloaded(Struct):
    status: str


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser, json_help="print the result as JSON")


@calls_gateway
def run(args: argparse.Namespace, gateway: GatewayClient) -> int:
    try:
        # The gateway answers once its new backends have started, which includes loading their models.
        result = gateway.call("POST", "/admin/reload", _Reloaded, may_take_long=True)
    except CallFailed as failure:
        if failure.code == "invalid_config":
            raise ConfigError(f"{failure}\nThe old config goes on serving.") from None
        raise
    if args.json:
        print_json(result)
    else:
        print("The config was reloaded.")
    return 0
