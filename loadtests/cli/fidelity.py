"""`paceline eval --fidelity`."""

import argparse
import logging

from gateway.stored.json_file import write_json
from loadtests.cli.common import INTERRUPTED_EXIT_CODE
from loadtests.client.connect import find_gateway
from loadtests.errors import UsageError
from loadtests.quality.fidelity.comparing import Comparer
from loadtests.quality.fidelity.display import show_summary
from loadtests.quality.fidelity.folder import FidelityFolder
from loadtests.quality.fidelity.pairs import choose_entrants
from loadtests.quality.fidelity.prompts import BUILT_IN, REPLY_TOKENS, load_prompts
from loadtests.quality.fidelity.summary import summarise
from loadtests.quality.folder import SUMMARY_FILE, Evaluation
from loadtests.quality.interrupt import run_until_interrupted
from loadtests.quality.settings import greedy_settings

log = logging.getLogger(__name__)


def compare_builds(args: argparse.Namespace) -> int:
    for flag in ("match", "seeds", "thinking", "keep_replies"):
        if getattr(args, flag):
            raise UsageError(f"--{flag.replace('_', '-')} is for questions with answers, and not for --fidelity.")
    prompts, notices = load_prompts(args.prompts or BUILT_IN)
    for notice in notices:
        log.warning("%s", notice)
    settings = greedy_settings(args.max_tokens or REPLY_TOKENS, args.set)
    folder = FidelityFolder(args.out, Evaluation.of_questions("fidelity", prompts, settings))

    with folder.opened(), find_gateway(args.url, args.config, or_default=True) as gateway:
        entrants = choose_entrants(gateway, args.target, args.reference, folder.references)
        comparer = Comparer(gateway.url, prompts, folder, concurrency=args.concurrency, private=bool(args.prompts))
        log.warning(
            "Comparing on %d prompts, with up to %d tokens of each reply.", len(prompts), settings["max_tokens"]
        )
        interrupted = run_until_interrupted(comparer.compare_all(entrants))
        summary = summarise(folder, [entrant.pair for entrant in entrants], comparer.setbacks)
        if folder.path:
            write_json(folder.path / SUMMARY_FILE, summary)
        show_summary(summary, folder.path, as_json=args.json)

    if interrupted:
        return INTERRUPTED_EXIT_CODE
    if any(setbacks.other_tokenizer for setbacks in comparer.setbacks.values()):
        return UsageError.exit_code
    return 0 if summary.complete else 1
