"""`paceline report`"""

import argparse
import logging
from pathlib import Path

from loadtests.analysis.merge import merge
from loadtests.analysis.thresholds import Threshold
from loadtests.errors import Failure, UsageError
from loadtests.records.fidelity import read_agreements
from loadtests.records.folder import (
    append_measurements,
    default_folder,
    prepare_folder,
    read_folder,
    write_run,
    writing_to,
)
from loadtests.report.publish import publish
from loadtests.run.options import JUDGING_OPTIONS

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="bench folders, to compare if several")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the one folder, or results/DATE-TIME-compared"
    )
    for flag, settings in JUDGING_OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument(
        "--fidelity", type=Path, metavar="DIR", help="plot the agreements that `eval --fidelity` stored, as the quality"
    )
    parser.add_argument("--json", action="store_true", help="print summary.json in place of the table")


def run(args: argparse.Namespace) -> int:
    rules = args.threshold or []
    folders = list(dict.fromkeys(folder.resolve() for folder in args.folders))
    try:
        for rule in rules:
            Threshold.parse(rule)  # A bad rule should stop the command before it writes anything.
        agreements = read_agreements(args.fidelity) if args.fidelity else None
        folder = _gather(folders, args.out)
        return publish(folder, as_json=args.json, metric=args.metric, thresholds=rules, agreements=agreements)
    except Failure as failure:
        log.error("%s", failure)
        return failure.exit_code


def _gather(folders: list[Path], out: Path | None) -> Path:
    """One bench folder that holds all of these runs."""
    if out is None:
        out = folders[0] if len(folders) == 1 else default_folder("compared")
    if folders == [out.resolve()]:
        return folders[0]
    if out.resolve() in folders:
        raise UsageError(f"{out} is one of the runs to compare; give --out another folder.")
    merged = merge({folder: read_folder(folder) for folder in folders})
    prepare_folder(out)
    with writing_to(out):
        append_measurements(out, merged.measurements)
        write_run(out, merged.run)  # If a run turns out to be damaged, no folder is left that looks whole.
    return out
