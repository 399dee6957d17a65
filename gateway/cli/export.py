"""`paceline export`: converts a checkpoint to OpenVINO IR, and prints the config that serves it."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

import yaml

from gateway.backends.openvino.checkpoints.checkpoint import Unloadable
from gateway.backends.openvino.export.exporter import export


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a hub id, or a folder of safetensors")
    parser.add_argument(
        "--weight-format", choices=("int4", "int8", "fp16"), type=str.lower, default="int8", help="default: int8"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: NAME-FORMAT-ov")
    parser.add_argument("--python", type=Path, help="a Python that has optimum-intel, in place of installing one")
    parser.add_argument("--json", action="store_true", help="print the config as JSON")


def run(args: argparse.Namespace) -> int:
    name = Path(args.checkpoint).resolve().name
    variant = f"{args.weight_format}-ov"
    out = Path(args.out or f"{name}-{variant}").absolute()
    try:
        export(args.checkpoint, args.weight_format, out, args.python, on_progress=_tell)
    except (Unloadable, OSError) as error:
        _tell(f"Cannot export {args.checkpoint}: {error}")
        return 1

    _tell(f"Wrote {out}. Serve it with `paceline serve --model DIR`, or with this config:")
    config = _serving_config(name, variant, out)
    if args.json:
        print(json.dumps(config))
    else:
        print(yaml.safe_dump(config, sort_keys=False, default_flow_style=None).rstrip())
    return 0


def _serving_config(name: str, variant: str, folder: Path) -> dict[str, Any]:
    model = re.sub(r"[^\w.-]+", "-", name.lower())
    variants = {variant: {"checkpoint": str(folder), "backends": ["openvino"]}}
    return {
        "backends": {"openvino": {"kind": "openvino", "device": "CPU"}},
        "models": {model: {"variants": variants}},
    }


def _tell(line: str) -> None:
    """Standard output holds only the config, so that it can be redirected to a file."""
    print(line, file=sys.stderr)
