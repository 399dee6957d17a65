"""`paceline eval`."""

import argparse
import logging
from pathlib import Path

from gateway.stored.eee.writer import path_name
from loadtests.cli.common import INTERRUPTED_EXIT_CODE, add_gateway_flags, between
from loadtests.cli.fidelity import compare_builds
from loadtests.client.connect import find_gateway
from loadtests.errors import Failure, UsageError
from loadtests.quality.asking import Asker
from loadtests.quality.display import show_summary
from loadtests.quality.folder import EvalFolder, Evaluation
from loadtests.quality.generated import generated_task
from loadtests.quality.imported import import_scores, show_imported, unscored
from loadtests.quality.interrupt import run_until_interrupted
from loadtests.quality.matching import MATCH_RULES
from loadtests.quality.publish import publish
from loadtests.quality.settings import request_settings
from loadtests.quality.task_file import read_task
from loadtests.quality.variants import choose_lineup, find_variants
from loadtests.wording import counted

log = logging.getLogger(__name__)

_DEFAULT_SEEDS = 3
_FOLDER_ID_LENGTH = 8


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser)
    add = parser.add_argument
    add("--target", action="append", default=[], metavar="NAME", help="a model or a pin; repeatable (default: all)")
    add("--reference", metavar="VARIANT", help="what to compare with (default: the config's, or the model's first)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--task", type=Path, metavar="FILE", help="questions and answers, JSONL or CSV (default: a generated task)"
    )
    source.add_argument(
        "--import", dest="records", type=Path, nargs="+", metavar="RECORD", help="show EEE records, and ask nothing"
    )
    source.add_argument("--fidelity", action="store_true", help="compare builds token by token, with no answers")
    add("--prompts", type=Path, metavar="FILE", help="for --fidelity (default: a small varied set)")
    add("--match", choices=MATCH_RULES, help="for questions that name none (default: by the answer's form)")
    add("--seeds", type=between(1, 1000), metavar="N", help="how often each question is asked (default: 3)")
    add("--thinking", action="store_true", help="let the model think first")
    add(
        "--max-tokens",
        type=between(1, 10**7),
        metavar="N",
        help="of a reply (default: 1024; 16384 with --thinking; 32 with --fidelity)",
    )
    add("--set", action="append", default=[], metavar="FIELD=JSON", help="a request field, as in temperature=0")
    add("--concurrency", type=between(1, 1000), default=8, metavar="N", help="open calls (default: 8)")
    add("--keep-replies", action="store_true", help="store each reply's text in answers.jsonl")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the eval folder, resumed if it exists (default: results/eval-TASK-ID; none with --fidelity)",
    )
    add("--json", action="store_true", help="print JSON in place of the table")


def run(args: argparse.Namespace) -> int:
    try:
        if args.fidelity:
            return compare_builds(args)
        if args.prompts:
            raise UsageError("--prompts goes with --fidelity. Questions with answers go in --task.")
        return _import(args) if args.records else _evaluate(args)
    except Failure as failure:
        log.error("%s", failure)
        return failure.exit_code


def _import(args: argparse.Namespace) -> int:
    """A gateway is asked only if a flag points to one. A variant named by --target must be what a record scores."""
    variants = []
    if args.url or args.config or args.target:
        with find_gateway(args.url, args.config, or_default=False) as gateway:
            variants = find_variants(gateway, args.target)
    rows = import_scores(args.records, variants)
    show_imported(rows, variants, as_json=args.json)
    if args.target and unscored(variants, rows):
        return 1
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    task = read_task(args.task, args.match) if args.task else generated_task()
    for notice in task.notices:
        log.warning("%s", notice)
    settings = request_settings(task, max_tokens=args.max_tokens, thinking=args.thinking, overrides=args.set)
    evaluation = Evaluation.of(task, settings)
    folder = EvalFolder(args.out or _default_folder(evaluation), evaluation)
    seeds = range(1, (args.seeds or _DEFAULT_SEEDS) + 1)

    with find_gateway(args.url, args.config, or_default=True) as gateway:
        lineup = choose_lineup(gateway, args.target, args.reference)
        asker = Asker(gateway.url, task, folder, concurrency=args.concurrency, keep_replies=args.keep_replies)
        with folder.opened():
            size = f"{counted(len(task.questions), 'question')}, {counted(len(seeds), 'seed')}"
            log.warning("Task %s: %s, into %s.", task.name, size, folder.path)
            interrupted = run_until_interrupted(asker.ask_all(lineup.reachable, seeds))
            summary = publish(folder, lineup, seeds, asker.loads)
            show_summary(summary, folder.path, as_json=args.json)

    if interrupted:
        return INTERRUPTED_EXIT_CODE
    return 0 if summary.complete else 1


def _default_folder(evaluation: Evaluation) -> Path:
    """The same questions and settings lead to the same folder, so that a repeated command resumes."""
    return Path("results", f"eval-{path_name(evaluation.task)}-{evaluation.digest[:_FOLDER_ID_LENGTH]}")
