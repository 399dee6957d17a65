"""`paceline export`: converts a checkpoint to OpenVINO IR, and prints the config that serves it."""

import argparse
import json
import re
import sys
from pathlib import Path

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
    out = (args.out or Path(f"{name}-{args.weight_format}-ov")).absolute()
    try:
        export(args.checkpoint, args.weight_format, out, args.python, lambda text: print(text, file=sys.stderr))
    except (Unloadable, OSError) as error:
        print(f"Cannot export {args.checkpoint}: {error}", file=sys.stderr)
        return 1
    variants = {f"{args.weight_format}-ov": {"checkpoint": str(out), "backends": ["openvino"]}}
    config = {
        "backends": {"openvino": {"kind": "openvino", "device": "CPU"}},
        "models": {re.sub(r"[^\w.-]+", "-", name.lower()): {"variants": variants}},
    }
    print(f"Wrote {out}. Serve it with `paceline serve --model DIR`, or with this config:", file=sys.stderr)
    print(
        json.dumps(config) if args.json else yaml.safe_dump(config, sort_keys=False, default_flow_style=None).rstrip()
    )
    return 0
