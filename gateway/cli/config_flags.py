"""The flags that say what to serve, shared by `serve` and `check`."""

import argparse
import os
from pathlib import Path

from gateway.config.load import load_config
from gateway.config.schema import Config
from gateway.config.without_file import embedded_config, engines_config
from gateway.errors import ConfigError
from gateway.wire.urls import InvalidUrl, normalize_url

USUAL_FILE = Path("paceline.yaml")


def add_config_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", type=Path, metavar="FILE", help="YAML config (default: $PACELINE_CONFIG)")
    source.add_argument("--model", metavar="CHECKPOINT", help="one OpenVINO IR repository, folder or GGUF file")
    source.add_argument(
        "--backend",
        type=engine_url,
        action="append",
        metavar="URL",
        help="a running engine, whose models are served with no config; repeatable",
    )
    parser.add_argument("--device", help="OpenVINO device when there is no config (default: CPU)")


def engine_url(text: str) -> str:
    try:
        return normalize_url(text)
    except InvalidUrl as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def config_path(args: argparse.Namespace) -> Path | None:
    """Any of the flags wins over the environment."""
    if args.config:
        return Path(args.config)
    if args.model or args.backend:
        return None
    from_environment = os.environ.get("PACELINE_CONFIG")
    return Path(from_environment) if from_environment else None


def chosen_config(args: argparse.Namespace) -> Config:
    if args.backend:
        if args.device:
            raise ConfigError("--device does not go with --backend: it is for the embedded engine")
        return engines_config(args.backend)
    path = config_path(args)
    if path is None:
        return embedded_config(args.model, args.device or "CPU")
    if args.device:
        raise ConfigError("--device does not go with a config: set `device` on the backend there")
    return load_config(path)
