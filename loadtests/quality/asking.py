"""Puts a task's questions to each variant, through the gateway."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta, Struct
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.client.http import authorization
from loadtests.quality.folder import Answer, Folder
from loadtests.quality.matching import is_correct, without_reasoning
from loadtests.quality.task import MAX_QUESTIONS, Task
from loadtests.quality.variants import Variant

_HEADERS = {"content-type": "application/json", "x-paceline-source": "eval", "x-paceline-priority": "low"}
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30)  # for the reply, the gateway's own limits apply
PAUSES_S = (1, 2, 4, 8, 16, 32)  # the least before each retry: in all, time for an engine to restart
MAX_PAUSE_S = 60


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Reply(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


@dataclass
class Asker:
    url: str
    task: Task
    folder: Folder
    concurrency: int
    keep_replies: bool
    _given_up: set[str] = field(default_factory=set, init=False)  # pins that are not waited for until they answer

    async def ask_all(self, variants: list[Variant], seeds: range) -> None:
        """Asks what has no answer yet. The variants take turns by seed, so that an interrupted run has pairs."""
        rounds = [(variant, seed, self._open(variant, seed)) for seed in seeds for variant in variants]
        total, left = len(rounds) * len(self.task.questions), sum(len(numbers) for *_, numbers in rounds)
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        if left < total:
            console.print(f"Resuming: {total - left} of {total} answers are already in {self.folder.path}.")
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )

        async def work(variant: Variant, seed: int, numbers: Iterator[int]) -> None:
            for number in numbers:
                self.folder.add(await self._ask(session, variant, seed, number))
                progress.advance(bar)

        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), headers=_HEADERS | authorization(), timeout=_TIMEOUT
        ) as session:
            with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
                bar = progress.add_task("", total=total, completed=total - left)
                for variant, seed, numbers in (one for one in rounds if one[2]):
                    step, shared = f"{variant.pin}, seed {seed} of {len(seeds)}", iter(numbers)
                    progress.update(bar, description=step)
                    await asyncio.gather(*(work(variant, seed, shared) for _ in range(self.concurrency)))
                    failed = len(self._open(variant, seed))
                    console.print(f"{step}: {len(numbers) - failed} answered" + f", {failed} failed" * bool(failed))

    def _open(self, variant: Variant, seed: int) -> list[int]:
        numbers = range(1, len(self.task.questions) + 1)
        answers = ((number, self.folder.answer(variant.pin, variant.checkpoint, seed, number)) for number in numbers)
        return [number for number, answer in answers if answer is None or answer.error]

    async def _ask(self, session: aiohttp.ClientSession, variant: Variant, seed: int, number: int) -> Answer:
        answer = Answer(pin=variant.pin, checkpoint=variant.checkpoint, seed=seed, question=number, correct=None)
        question, settings = self.task.questions[number - 1], self.folder.evaluation.settings
        # With one seed for all questions, every reply would draw the same random numbers.
        fields = {
            "seed": seed * MAX_QUESTIONS + number,
            **settings,
            "model": variant.pin,
            "messages": question.messages,
        }
        body = msgspec.json.encode({name: value for name, value in fields.items() if value is not None})
        try:
            choice = _read(*await self._post(session, variant.pin, body))
        except BadReply as error:
            answer.error = error.describe(private=self.task.private)
        except (aiohttp.ClientError, TimeoutError) as error:
            answer.error = f"connection failed: {type(error).__name__}"
        else:
            answer.truncated = choice.finish_reason == "length"
            text = _answer_text(choice.message, may_be_thought=answer.truncated and settings["enable_thinking"])
            answer.correct = is_correct(text, question.match, question.expected, question.choices)
            answer.reply = text if self.keep_replies else None
        return answer

    async def _post(self, session: aiohttp.ClientSession, pin: str, body: bytes) -> tuple[int, bytes]:
        """Tries again while it is asked to come back later."""
        pauses_s = iter(PAUSES_S)
        while True:
            async with session.post(f"{self.url}/v1/chat/completions", data=body) as response:
                reply = response.status, await response.read()
            retry_after = response.headers.get("retry-after")
            if response.status not in (429, 503) or retry_after is None:
                self._given_up.discard(pin)
                return reply
            if pin in self._given_up or (pause_s := next(pauses_s, None)) is None:
                self._given_up.add(pin)
                return reply
            asked_s = float(retry_after) if retry_after.isdecimal() else 0
            await asyncio.sleep(min(max(pause_s, asked_s), MAX_PAUSE_S))


def _read(status: int, body: bytes) -> _Choice:
    if status != 200:
        raise ErrorReply(f"HTTP {status}", body)
    try:
        choice = msgspec.json.decode(body, type=_Reply).choices[0]
    except ValueError:
        raise BadReply("the reply was not a chat completion") from None
    if choice.finish_reason in ("abort", "error"):
        raise BadReply(f"the engine finished with `{choice.finish_reason}`")
    return choice


def _answer_text(message: _Message, may_be_thought: bool) -> str:
    """A reply that was cut short, with thinking on and no sign of its end, is all reasoning."""
    text = message.content or ""
    ended = message.reasoning or message.reasoning_content or "</think>" in text
    return "" if may_be_thought and not ended else without_reasoning(text)
