"""Writes a bench folder's results from its measurements, and prints them."""

import sys
from collections.abc import Sequence
from pathlib import Path

from gateway.stored.calibration import write_calibration
from gateway.stored.json_file import write_json
from loadtests.analysis.calibration import measured_targets
from loadtests.analysis.summary import summarise
from loadtests.analysis.tradeoff import rate_by_agreement
from loadtests.records.fidelity import Agreement
from loadtests.records.folder import PAGE_FILE, SUMMARY_CSV_FILE, SUMMARY_JSON_FILE, read_folder, writing_to
from loadtests.report.summary_files import summary_document, write_summary_csv
from loadtests.report.terminal import print_conclusions, print_table
from loadtests.terminal import plain_console
from loadtests.workload.profile import Metric


def publish(
    folder: Path,
    *,
    as_json: bool = False,
    metric: Metric | None = None,
    thresholds: Sequence[str] = (),
    agreements: list[Agreement] | None = None,
) -> int:
    """Returns the exit code that the results call for.

    `metric` replaces the run's, `thresholds` add to its own, and `agreements` replace its targets' qualities.
    """
    # Matplotlib is slow to load, and neither a worker nor a usage error needs it.
    from loadtests.report.page import render

    run, measurements = read_folder(folder)
    if metric:
        run.profile.metric = metric
    run.profile.thresholds += thresholds
    if agreements is not None:
        rate_by_agreement(run.targets, agreements)
    summary = summarise(run, measurements)

    with writing_to(folder):
        write_json(folder / SUMMARY_JSON_FILE, summary_document(summary))
        write_calibration(folder, measured_targets(run, summary.measurements))
        write_summary_csv(folder / SUMMARY_CSV_FILE, summary)
        (folder / PAGE_FILE).write_text(render(summary), encoding="utf-8")

    console = plain_console(stderr=as_json)
    if as_json:
        sys.stdout.buffer.write((folder / SUMMARY_JSON_FILE).read_bytes())
    else:
        print_table(console, summary)
    print_conclusions(console, summary, folder / PAGE_FILE)
    return summary.exit_code
