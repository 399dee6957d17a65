"""`paceline serve`."""

import argparse
import ipaddress
import logging
import os
from pathlib import Path

from gateway.api.app import App
from gateway.api.server import GatewayServer, listen
from gateway.cli.config_flags import USUAL_FILE, add_config_flags, chosen_config, config_path
from gateway.cli.greeting import greet
from gateway.config.schema import Config
from gateway.errors import ConfigError
from gateway.fleet.fleet import Fleet

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_flags(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=_port, default=4000, help="default: %(default)s")
    parser.add_argument(
        "--calibration",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a bench folder to learn speeds from",
    )
    parser.add_argument("--state", metavar="FOLDER", help="where speeds and usage last, or off (default: server.state)")


def run(args: argparse.Namespace) -> int:
    path = config_path(args)
    config = _read_config(args)
    is_embedded = not path and not args.backend
    is_builtin = is_embedded and not args.model
    if is_builtin and USUAL_FILE.is_file():
        log.warning("This serves the built-in model. To serve %s, add `--config %s`.", USUAL_FILE, USUAL_FILE)

    def read_again() -> Config:
        if not path:
            raise ConfigError("there is no file to read: the gateway was started without --config")
        config = _read_config(args)
        _warn_if_open(config, address)
        return config

    app = App(config, read_again)
    try:
        listener = listen(args.host, args.port)
    except OSError as error:
        cause = _why_not_listening(error)
        log.error("Cannot listen on %s:%d: %s. Choose another --host or --port.", args.host, args.port, cause)
        return 1
    address, port = listener.getsockname()[:2]
    _warn_if_open(config, address)

    def on_started() -> bool:
        if is_embedded and _is_hopeless(app.fleet):
            return False
        greet(app.fleet, _url(address, port))
        return True

    GatewayServer(app, listener, on_started).run()
    return 0 if app.is_shutting_down else 1


def _read_config(args: argparse.Namespace) -> Config:
    config = chosen_config(args)
    routing = config.routing.model_copy(update={"calibration": config.routing.calibration + args.calibration})
    server = config.server
    if args.state:
        server = server.model_copy(update={"state": False if args.state.lower() == "off" else Path(args.state)})
    return config.model_copy(update={"routing": routing, "server": server})


def _why_not_listening(error: OSError) -> str:
    if error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return "the host name is unknown"  # The resolver's error numbers are negative.


def _port(text: str) -> int:
    if not text.isdigit() or int(text) > 65535:
        raise argparse.ArgumentTypeError("expected a number up to 65535")
    return int(text)


def _url(address: str, port: int) -> str:
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _warn_if_open(config: Config, address: str) -> None:
    if not config.server.api_keys and not ipaddress.ip_address(address).is_loopback:
        log.warning("Warning: listening on %s without `server.api_keys`: anyone who can reach it can use it.", address)


def _is_hopeless(fleet: Fleet) -> bool:
    """Whether every model has a problem that waiting will not solve."""
    for backend in fleet.catalog.backends.values():
        probe = backend.state.last_probe
        if probe is None or not all(model.fatal for model in probe.models.values()):
            return False
    return True
