"""Puts a task's questions to each variant, through the gateway."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import Any

from loadtests.client.bad_replies import BadReply
from loadtests.client.loading import load_engines
from loadtests.errors import Failure, TargetSkipped
from loadtests.quality.calls import Callers, Complete, Completion, Sleep
from loadtests.quality.display import AskingProgress
from loadtests.quality.folder import Answer, EvalFolder
from loadtests.quality.interrupt import in_daemon_thread
from loadtests.quality.matching import is_correct, without_reasoning
from loadtests.quality.summary import EngineLoads
from loadtests.quality.task import MAX_QUESTIONS, Task
from loadtests.quality.variants import Variant


class Asker:
    def __init__(
        self,
        url: str,
        task: Task,
        folder: EvalFolder,
        *,
        concurrency: int,
        keep_replies: bool,
        sleep: Sleep = asyncio.sleep,
    ) -> None:
        self.loads: defaultdict[str, EngineLoads] = defaultdict(EngineLoads)  # The key is a pin.
        self._gateway_url = url
        self._callers = Callers(url, concurrency, sleep)
        self._task = task
        self._folder = folder
        self._keep_replies = keep_replies

    async def ask_all(self, variants: list[Variant], seeds: range) -> None:
        """Asks what has no answer yet. The variants take turns by seed, so that an interrupted run has pairs."""
        rounds = [(variant, seed) for seed in seeds for variant in variants]
        total = len(rounds) * len(self._task.questions)
        left = sum(len(self._folder.open_questions(variant, seed)) for variant, seed in rounds)
        with AskingProgress(self._folder.path, total=total, answered=total - left) as progress:
            for variant, seed in rounds:
                numbers = self._folder.open_questions(variant, seed)
                if not numbers or not await self._load(variant):
                    continue
                progress.start_round(f"{variant.pin}, seed {seed} of {len(seeds)}")
                await self._ask_round(numbers, variant, seed, progress)
                failed = len(self._folder.open_questions(variant, seed))
                progress.end_round(answered=len(numbers) - failed, failed=failed)

    async def _load(self, variant: Variant) -> bool:
        """Returns whether its engine serves. One that has failed to start is not tried again."""
        loads = self.loads[variant.pin]
        if variant.needs_loading and not loads.failure:
            try:
                if load_s := await in_daemon_thread(partial(load_engines, self._gateway_url, variant.pin)):
                    loads.times_s.append(load_s)
            except (TargetSkipped, Failure) as cause:
                loads.failure = str(cause)
        return not loads.failure

    async def _ask_round(self, numbers: list[int], variant: Variant, seed: int, progress: AskingProgress) -> None:
        async def ask(complete: Complete, number: int) -> None:
            self._folder.add(await self._ask(complete, variant, seed, number))
            progress.advance()

        await self._callers.share(numbers, ask)

    async def _ask(self, complete: Complete, variant: Variant, seed: int, number: int) -> Answer:
        answer = Answer(pin=variant.pin, checkpoint=variant.checkpoint, seed=seed, question=number, correct=None)
        try:
            completion = await complete(self._request(variant, seed, number))
        except BadReply as error:
            answer.error = error.describe(private=self._task.private)
            return answer

        question = self._task.questions[number - 1]
        text = _answer_text(completion, thinking=self._folder.evaluation.settings["enable_thinking"])
        answer.correct = is_correct(text, question.match, question.expected, question.choices)
        answer.truncated = completion.truncated
        if self._keep_replies:
            answer.reply = text
        return answer

    def _request(self, variant: Variant, seed: int, number: int) -> dict[str, Any]:
        return {
            # With one seed for all questions, every reply would draw the same random numbers.
            "seed": seed * MAX_QUESTIONS + number,
            **self._folder.evaluation.settings,
            "model": variant.pin,
            "messages": self._task.questions[number - 1].messages,
        }


def _answer_text(completion: Completion, *, thinking: bool) -> str:
    """A reply that was cut short, with thinking on and no sign of the thinking's end, is all reasoning."""
    text = completion.message.content or ""
    thinking_ended = bool(completion.message.reasoning_text) or "</think>" in text
    if thinking and completion.truncated and not thinking_ended:
        return ""
    return without_reasoning(text)
