"""Sends an evaluation's chat calls through the gateway, several at a time, and waits out an engine's restart."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import httpx
import msgspec

from gateway.errors import BackendError, Unreachable
from gateway.wire.caller import direct_connection
from gateway.wire.chunks import BROKEN_OFF, DecodedMessage, decode_chat, read_error
from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.client.http import authorization

MIN_PAUSES_S = (1, 2, 4, 8, 16, 32)  # There is one before each retry. Together they give an engine time to restart.
MAX_PAUSE_S = 60

_HEADERS = {"content-type": "application/json", "x-paceline-source": "eval", "x-paceline-priority": "low"}
_TIMEOUT = httpx.Timeout(None, connect=30)  # The gateway's own limits apply to the reply.
_NOT_A_COMPLETION = "the reply was not a chat completion"

_Item = TypeVar("_Item")


@dataclass(frozen=True, kw_only=True)
class Completion:
    message: DecodedMessage
    truncated: bool
    prompt_tokens: int | None
    document: bytes


# This takes a request's fields, leaves out those that are None, and raises BadReply if the call fails.
Complete = Callable[[dict[str, Any]], Awaitable[Completion]]
Sleep = Callable[[float], Awaitable[None]]


class Callers:
    def __init__(self, gateway_url: str, concurrency: int, sleep: Sleep = asyncio.sleep) -> None:
        self._url = f"{gateway_url}/v1/chat/completions"
        self._concurrency = concurrency
        self._sleep = sleep
        self._given_up: set[str] = set()  # These pins are not waited for again until they answer.

    async def share(self, items: Iterable[_Item], work: Callable[[Complete, _Item], Awaitable[None]]) -> None:
        """Does the work for every item. Each caller takes the next item when it has finished its last."""
        queue = deque(items)
        callers = min(self._concurrency, len(queue))
        try:
            await asyncio.gather(*(self._work_from(queue, work) for _ in range(callers)))
        finally:
            queue.clear()  # After a cancellation or an error, no caller may start another item.

    async def _work_from(self, queue: deque[_Item], work: Callable[[Complete, _Item], Awaitable[None]]) -> None:
        """Each caller has a client of its own, because a shared httpx pool slows down with many connections."""
        headers = _HEADERS | authorization()
        async with httpx.AsyncClient(headers=headers, timeout=_TIMEOUT, **direct_connection()) as client:
            while queue:
                await work(partial(self._complete, client), queue.popleft())

    async def _complete(self, client: httpx.AsyncClient, fields: dict[str, Any]) -> Completion:
        body = msgspec.json.encode({name: value for name, value in fields.items() if value is not None})
        try:
            return _read_completion(await self._post(client, fields["model"], body))
        except httpx.RequestError as error:
            raise BadReply(f"connection failed: {type(error).__name__}") from None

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


def _read_completion(response: httpx.Response) -> Completion:
    if response.status_code != HTTPStatus.OK:
        raise ErrorReply(f"HTTP {response.status_code}", response.content)
    try:
        document = decode_chat(response.content)
    except BackendError:
        raise BadReply(_NOT_A_COMPLETION) from None
    if not document.choices:
        raise BadReply(_NOT_A_COMPLETION)
    choice = document.choices[0]
    if choice.message is None:
        raise BadReply(_NOT_A_COMPLETION)
    if choice.finish_reason in BROKEN_OFF:
        raise BadReply(f"the engine finished with `{choice.finish_reason}`")
    return Completion(
        message=choice.message,
        truncated=choice.finish_reason == "length",
        prompt_tokens=document.usage.prompt_tokens if document.usage else None,
        document=response.content,
    )
