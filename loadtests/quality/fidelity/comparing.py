"""Runs the comparisons: the reference writes its replies, and then each build, itself included, is led along them.

One build is finished before the next begins, so engines that take turns on a device are loaded once each.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loadtests.client.bad_replies import BadReply
from loadtests.client.loading import load_engines
from loadtests.errors import Failure, TargetSkipped
from loadtests.quality.calls import Callers, Complete
from loadtests.quality.display import AskingProgress
from loadtests.quality.fidelity.agreement import follow
from loadtests.quality.fidelity.engine import GreedyClient
from loadtests.quality.fidelity.folder import Compared, FidelityFolder, Probed, Written
from loadtests.quality.fidelity.pairs import Entrant, Pair
from loadtests.quality.fidelity.tool_calls import judge_calls
from loadtests.quality.fidelity.traits import find_traits
from loadtests.quality.interrupt import in_daemon_thread
from loadtests.workload.prompts import Prompt

log = logging.getLogger(__name__)


@dataclass
class Setbacks:
    """What went wrong with one target in this run. None of it is stored, so the next run tries again."""

    skipped: str | None = None  # This says why it was not compared at all.
    other_tokenizer: bool = False
    errors: Counter[str] = field(default_factory=Counter)


class Comparer:
    def __init__(
        self, url: str, prompts: list[Prompt], folder: FidelityFolder, *, concurrency: int, private: bool
    ) -> None:
        self.setbacks: defaultdict[Pair, Setbacks] = defaultdict(Setbacks)
        self._url = url
        self._prompts = prompts
        self._folder = folder
        self._private = private
        self._callers = Callers(url, concurrency)

    async def compare_all(self, entrants: list[Entrant]) -> None:
        """Does what the folder lacks. The references must come first."""
        for entrant in entrants:
            if self._folder.is_complete(entrant.pair):
                log.warning("%s is not asked again: %s has its figures.", entrant.pair.target.pin, self._folder.path)
        entrants = [one for one in entrants if not self._folder.is_complete(one.pair)]
        # A wrong tokenizer should be refused before the long work, unless an engine must be loaded to tell.
        for entrant in entrants:
            has_reference = entrant.pair.is_floor or entrant.pair.floor in self._folder.traits
            if has_reference and not entrant.variant.needs_loading:
                await self._admit(entrant)
        targets = [entrant.pair for entrant in entrants if not entrant.pair.is_floor]
        if targets and all(self.setbacks[pair].other_tokenizer for pair in targets):
            return

        rounds = sum(2 if entrant.pair.is_floor else 1 for entrant in entrants)
        total = rounds * len(self._prompts)
        done = sum(self._steps_done(entrant.pair) for entrant in entrants)
        with AskingProgress(self._folder.path, total=total, answered=done) as progress:
            for entrant in entrants:
                await self._compare_build(entrant, progress)

    def _steps_done(self, pair: Pair) -> int:
        written = len(self._folder.replies[pair.reference]) if pair.is_floor else 0
        return written + len(self._folder.compared[pair])

    async def _compare_build(self, entrant: Entrant, progress: AskingProgress) -> None:
        pair = entrant.pair
        replies = self._folder.replies[pair.reference]
        compared = self._folder.compared[pair]
        if not await self._admit(entrant):
            return
        if pair.is_floor:
            unwritten = [number for number in self._folder.evaluation.question_numbers if number not in replies]
            await self._run_round(f"{pair.target.pin}, writing", pair, unwritten, self._write, progress)
        name = f"{pair.target.pin} against {'itself' if pair.is_floor else pair.reference.pin}"
        await self._run_round(name, pair, sorted(replies.keys() - compared.keys()), self._compare, progress)

    async def _admit(self, entrant: Entrant) -> bool:
        """Returns whether the build can be compared. Its engine then serves, and its traits are known."""
        pair = entrant.pair
        setbacks = self.setbacks[pair]
        if setbacks.skipped:
            return False
        try:
            if entrant.variant.problem:
                raise TargetSkipped(f"it is down: {entrant.variant.problem}")
            if not pair.is_floor and pair.floor not in self._folder.traits:
                raise TargetSkipped(f"its reference, {pair.reference.pin}, has not answered")
            if entrant.variant.needs_loading:
                await in_daemon_thread(partial(load_engines, self._url, pair.target.pin))
            if pair not in self._folder.traits:
                await self._callers.share([pair], self._probe)
        except (TargetSkipped, Failure) as cause:
            setbacks.skipped = str(cause)
        except BadReply as error:
            setbacks.skipped = f"a trial call failed: {error.describe(private=False)}"
        return not setbacks.skipped

    async def _probe(self, complete: Complete, pair: Pair) -> None:
        traits = await find_traits(complete, self._settings(pair))
        if not pair.is_floor and traits.cuts_text_unlike(self._folder.traits[pair.floor]):
            self.setbacks[pair].other_tokenizer = True
            raise TargetSkipped(
                f"its tokenizer is not that of {pair.reference.pin}, so their tokens cannot be matched. "
                "To compare different models, score them on questions with --task"
            )
        self._folder.add(Probed(pair=pair, traits=traits))

    async def _run_round(
        self,
        name: str,
        pair: Pair,
        numbers: list[int],
        step: Callable[[GreedyClient, Pair, int], Awaitable[None]],
        progress: AskingProgress,
    ) -> None:
        if not numbers:
            return
        errors: Counter[str] = Counter()

        async def take_step(complete: Complete, number: int) -> None:
            try:
                await step(GreedyClient(complete, self._settings(pair), self._folder.traits[pair]), pair, number)
            except BadReply as error:
                errors[error.describe(private=self._private)] += 1
            progress.advance()

        progress.start_round(name)
        await self._callers.share(numbers, take_step)
        progress.end_round(answered=len(numbers) - errors.total(), failed=errors.total())
        self.setbacks[pair].errors += errors

    async def _write(self, engine: GreedyClient, pair: Pair, number: int) -> None:
        prompt = self._prompts[number - 1]
        reply = await (engine.call_tools(prompt) if prompt.tools else engine.write_tokens(prompt))
        self._folder.add(Written(pair=pair, prompt=number, reply=reply))

    async def _compare(self, engine: GreedyClient, pair: Pair, number: int) -> None:
        prompt = self._prompts[number - 1]
        reference = self._folder.replies[pair.reference][number]
        compared = Compared(pair=pair, prompt=number, prompt_tokens=None)
        if prompt.tools:
            reply = await engine.call_tools(prompt)
            compared.prompt_tokens = reply.prompt_tokens
            compared.calls = judge_calls(reply.calls, reference.calls, prompt.tools)
        else:
            forced = self._folder.method(pair) == "teacher_forced"
            compared.verdicts, compared.prompt_tokens = await follow(engine, prompt, reference, forced=forced)
        self._folder.add(compared)

    def _settings(self, pair: Pair) -> dict[str, Any]:
        return self._folder.evaluation.settings | {"model": pair.target.pin}
