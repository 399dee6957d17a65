"""Puts a task's questions to each variant, through the gateway."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import httpx
import msgspec

from gateway.errors import BackendError, Unreachable
from gateway.wire.caller import direct_connection
from gateway.wire.chunks import BROKEN_OFF, DecodedMessage, decode_chat, read_error
from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.client.http import authorization
from loadtests.client.loading import load_engines
from loadtests.errors import Failure, TargetSkipped
from loadtests.quality.display import AskingProgress
from loadtests.quality.folder import Answer, EvalFolder
from loadtests.quality.interrupt import in_daemon_thread
from loadtests.quality.matching import is_correct, without_reasoning
from loadtests.quality.summary import EngineLoads
from loadtests.quality.task import MAX_QUESTIONS, Task
from loadtests.quality.variants import Variant

MIN_PAUSES_S = (1, 2, 4, 8, 16, 32)  # There is one before each retry. Together they give an engine time to restart.
MAX_PAUSE_S = 60

_HEADERS = {"content-type": "application/json", "x-paceline-source": "eval", "x-paceline-priority": "low"}
_TIMEOUT = httpx.Timeout(None, connect=30)  # The gateway's own limits apply to the reply.
_NOT_A_COMPLETION = "the reply was not a chat completion"


@dataclass(frozen=True)
class _Completion:
    message: DecodedMessage
    truncated: bool


class Asker:
    def __init__(
        self,
        url: str,
        task: Task,
        folder: EvalFolder,
        *,
        concurrency: int,
        keep_replies: bool,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self.loads: defaultdict[str, EngineLoads] = defaultdict(EngineLoads)  # The key is a pin.
        self._gateway_url = url
        self._url = f"{url}/v1/chat/completions"
        self._task = task
        self._folder = folder
        self._concurrency = concurrency
        self._keep_replies = keep_replies
        self._sleep = sleep
        self._given_up: set[str] = set()  # These pins are not waited for again until they answer.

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
        queue = deque(numbers)
        callers = min(self._concurrency, len(numbers))
        try:
            await asyncio.gather(*(self._ask_from(queue, variant, seed, progress) for _ in range(callers)))
        finally:
            queue.clear()  # After a cancellation or an error, no caller may start another question.

    async def _ask_from(self, queue: deque[int], variant: Variant, seed: int, progress: AskingProgress) -> None:
        """Each caller has a client of its own, because a shared httpx pool slows down with many connections."""
        headers = _HEADERS | authorization()
        async with httpx.AsyncClient(headers=headers, timeout=_TIMEOUT, **direct_connection()) as client:
            while queue:
                answer = await self._ask(client, variant, seed, queue.popleft())
                self._folder.add(answer)
                progress.advance()

    async def _ask(self, client: httpx.AsyncClient, variant: Variant, seed: int, number: int) -> Answer:
        answer = Answer(pin=variant.pin, checkpoint=variant.checkpoint, seed=seed, question=number, correct=None)
        try:
            response = await self._post(client, variant.pin, self._request_body(variant, seed, number))
            completion = _read_completion(response)
        except BadReply as error:
            answer.error = error.describe(private=self._task.private)
            return answer
        except httpx.RequestError as error:
            answer.error = f"connection failed: {type(error).__name__}"
            return answer

        question = self._task.questions[number - 1]
        text = _answer_text(completion, thinking=self._folder.evaluation.settings["enable_thinking"])
        answer.correct = is_correct(text, question.match, question.expected, question.choices)
        answer.truncated = completion.truncated
        if self._keep_replies:
            answer.reply = text
        return answer

    def _request_body(self, variant: Variant, seed: int, number: int) -> bytes:
        fields = {
            # With one seed for all questions, every reply would draw the same random numbers.
            "seed": seed * MAX_QUESTIONS + number,
            **self._folder.evaluation.settings,
            "model": variant.pin,
            "messages": self._task.questions[number - 1].messages,
        }
        return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})

    async def _post(self, client: httpx.AsyncClient, pin: str, body: bytes) -> httpx.Response:
        """Tries again while it is asked to come back later."""
        response = await client.post(self._url, content=body)
        for min_pause_s in MIN_PAUSES_S:
            if not _asks_for_a_pause(response) or pin in self._given_up:
                break
            await self._sleep(_pause_s(response, min_pause_s))
            response = await client.post(self._url, content=body)
        if _asks_for_a_pause(response):
            self._given_up.add(pin)
        else:
            self._given_up.discard(pin)
        return response


def _asks_for_a_pause(response: httpx.Response) -> bool:
    """An engine that restarts is unreachable for some seconds before the gateway finds it down and answers 503."""
    match response.status_code:
        case HTTPStatus.SERVICE_UNAVAILABLE:
            return True
        case HTTPStatus.TOO_MANY_REQUESTS:
            return "retry-after" in response.headers
        case HTTPStatus.BAD_GATEWAY:
            return read_error(response.content).identifier == Unreachable.code
        case _:
            return False


def _pause_s(response: httpx.Response, min_pause_s: float) -> float:
    retry_after = response.headers.get("retry-after", "")
    asked_s = float(retry_after) if retry_after.isdecimal() else 0
    return min(max(min_pause_s, asked_s), MAX_PAUSE_S)


def _read_completion(response: httpx.Response) -> _Completion:
    if response.status_code != HTTPStatus.OK:
        raise ErrorReply(f"HTTP {response.status_code}", response.content)
    try:
        choices = decode_chat(response.content).choices
    except BackendError:
        raise BadReply(_NOT_A_COMPLETION) from None
    if not choices:
        raise BadReply(_NOT_A_COMPLETION)
    choice = choices[0]
    if choice.message is None:
        raise BadReply(_NOT_A_COMPLETION)
    if choice.finish_reason in BROKEN_OFF:
        raise BadReply(f"the engine finished with `{choice.finish_reason}`")
    return _Completion(choice.message, truncated=choice.finish_reason == "length")


def _answer_text(completion: _Completion, *, thinking: bool) -> str:
    """A reply that was cut short, with thinking on and no sign of the thinking's end, is all reasoning."""
    text = completion.message.content or ""
    thinking_ended = bool(completion.message.reasoning_text) or "</think>" in text
    if thinking and completion.truncated and not thinking_ended:
        return ""
    return without_reasoning(text)
