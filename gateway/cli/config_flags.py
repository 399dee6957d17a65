"""The flags that say what to serve, shared by `serve` and `check`."""

import argparse
import os
from pathlib import Path

from gateway.config.load import embedded_config, load_config
from gateway.config.schema import Config
from gateway.errors import ConfigError


def add_config_flags(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--config", type=Path, metavar="FILE", help="YAML config (default: $PACELINE_CONFIG)")
    what.add_argument("--model", metavar="CHECKPOINT", help="one OpenVINO IR repository, folder or GGUF file")
    parser.add_argument("--device", help="OpenVINO device when there is no config (default: CPU)")


def config_path(args: argparse.Namespace) -> Path | None:
    path = args.config or (None if args.model else os.environ.get("PACELINE_CONFIG"))
    return Path(path) if path else None


def chosen_config(args: argparse.Namespace) -> Config:
    path = config_path(args)
    if path and args.device:
        raise ConfigError("--device does not go with a config: set `device` on the backend there")
    return load_config(path) if path else embedded_config(args.model, args.device or "CPU")
