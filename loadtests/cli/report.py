"""`paceline report`"""

import argparse
import logging
from pathlib import Path

from gateway.stored.json_file import write_json
from loadtests.analysis.merge import merge
from loadtests.analysis.thresholds import Threshold
from loadtests.errors import Failure, UsageError
from loadtests.records import folder as records
from loadtests.report.publish import publish
from loadtests.run.setup import JUDGING_OPTIONS

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="bench folders, to compare if several")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the one folder, or results/DATE-TIME-compared"
    )
    for flag, settings in JUDGING_OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("--json", action="store_true", help="print summary.json in place of the table")


def run(args: argparse.Namespace) -> int:
    try:
        for rule in args.threshold or []:
            Threshold.parse(rule)
        folder = _gather(list(dict.fromkeys(folder.resolve() for folder in args.folders)), args.out)
        return publish(folder, as_json=args.json, metric=args.metric, thresholds=args.threshold or [])
    except Failure as failure:
        log.error("%s", failure)
        return failure.exit_code


def _gather(folders: list[Path], out: Path | None) -> Path:
    """One bench folder that holds all of these runs."""
    if len(folders) == 1 and (not out or out.resolve() in folders):
        return folders[0]
    out = out or records.new_folder("compared")
    if out.resolve() in folders:
        raise UsageError(f"{out} is one of the runs to compare; give --out another folder.")
    run, measured = merge({folder: records.read_folder(folder) for folder in folders})
    records.clear(out)
    write_json(out / records.RUN_FILE, run)
    records.append_records(out, measured)
    return out
