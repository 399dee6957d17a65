"""`paceline eval`"""

import argparse
import asyncio
import contextlib
import logging
from pathlib import Path
from typing import Any, get_args

import msgspec

from loadtests.cli.common import add_gateway_flags, between
from loadtests.client.connect import find_gateway
from loadtests.errors import Failure, UsageError
from loadtests.quality import variants
from loadtests.quality.asking import Asker
from loadtests.quality.export import path_name
from loadtests.quality.folder import Evaluation, Folder
from loadtests.quality.imported import show_records
from loadtests.quality.matching import Match
from loadtests.quality.publish import publish
from loadtests.quality.task import Task, generated_task, read_task

log = logging.getLogger(__name__)

# Each is always sent, because engines and variants have different defaults. The values are Qwen's for no thinking.
SAMPLING = {
    "temperature": 0.7,
    "top_p": 0.8,
    "top_k": 20,
    "min_p": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
}
THINKING_TOKENS = 16_384
_NOT_SETTINGS = ("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "enable_thinking")


def configure(parser: argparse.ArgumentParser) -> None:
    add_gateway_flags(parser)
    add = parser.add_argument
    add("--target", action="append", default=[], metavar="NAME", help="a model or a pin; repeatable (default: all)")
    add("--reference", metavar="VARIANT", help="what to compare with (default: the config's, or the model's first)")
    what = parser.add_mutually_exclusive_group().add_argument
    what("--task", type=Path, metavar="FILE", help="questions and answers, JSONL or CSV (default: a generated task)")
    what("--import", dest="records", type=Path, nargs="+", metavar="RECORD", help="show EEE records, and ask nothing")
    add("--match", choices=get_args(Match), help="for questions that name none (default: by the answer's form)")
    add("--seeds", type=between(1, 1000), default=3, metavar="N", help="how often each question is asked (default: 3)")
    add("--thinking", action="store_true", help="let the model think first")
    add(
        "--max-tokens", type=between(1, 10**7), metavar="N", help="of a reply (default: 1024, or 16384 with --thinking)"
    )
    add("--set", action="append", default=[], metavar="FIELD=JSON", help="a request field, as in temperature=0")
    add("--concurrency", type=between(1, 1000), default=8, metavar="N", help="open calls (default: 8)")
    add("--keep-replies", action="store_true", help="store each reply's text in answers.jsonl")
    add("--out", type=Path, metavar="DIR", help="the eval folder, resumed if it exists (default: results/eval-TASK-ID)")
    add("--json", action="store_true", help="print JSON in place of the table")


def run(args: argparse.Namespace) -> int:
    try:
        return _import(args) if args.records else _evaluate(args)
    except Failure as failure:
        log.error("%s", failure)
        return failure.exit_code


def _import(args: argparse.Namespace) -> int:
    """A gateway is asked only if a flag points to one. A variant named by --target must be what a record scores."""
    served = []
    if args.url or args.config or args.target:
        with find_gateway(args.url, args.config, or_default=False) as gateway:
            served = variants.named(gateway, args.target)
    return int(not show_records(args.records, served, as_json=args.json) and bool(args.target))


def _evaluate(args: argparse.Namespace) -> int:
    task = read_task(args.task, args.match) if args.task else generated_task()
    evaluation = Evaluation.of(task, _settings(args, task))
    folder = Folder(args.out or Path("results", f"eval-{path_name(task.name)}-{evaluation.digest[:8]}"), evaluation)
    seeds, interrupted = range(1, args.seeds + 1), True
    with find_gateway(args.url, args.config, or_default=True) as gateway:
        chosen = variants.choose(gateway, args.target, args.reference)
        asker = Asker(gateway.url, task, folder, args.concurrency, args.keep_replies)
        with folder.opened():
            log.warning(
                "Task %s: %d questions, %d seeds, into %s.", task.name, len(task.questions), len(seeds), folder.path
            )
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(asker.ask_all([one for one in chosen if not one.problem], seeds))
                interrupted = False
            complete = publish(folder, chosen, seeds, as_json=args.json)
    return 130 if interrupted else int(not complete)


def _settings(args: argparse.Namespace, task: Task) -> dict[str, Any]:
    max_tokens = args.max_tokens or (THINKING_TOKENS if args.thinking else task.max_tokens)
    settings: dict[str, Any] = SAMPLING | {"max_tokens": max_tokens, "enable_thinking": args.thinking}
    for setting in args.set:
        name, _, text = setting.partition("=")
        if name in _NOT_SETTINGS:
            raise UsageError(f"--set cannot change `{name}`; see --target, --seeds, --max-tokens and --thinking.")
        try:
            settings[name] = msgspec.json.decode(text, type=float | None if name in SAMPLING else Any)
        except ValueError:
            raise UsageError(
                f"--set {setting}: expected FIELD=JSON, as in top_k=40, or seed=null to leave one out."
            ) from None
        if isinstance(settings[name], float) and settings[name].is_integer():  # engines refuse a top_k of 40.0
            settings[name] = int(settings[name])
    return settings
