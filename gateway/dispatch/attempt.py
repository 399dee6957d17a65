"""One try of a request on one target."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing

from gateway.backends.base import Call
from gateway.dispatch.member import Member
from gateway.errors import BackendError, BackendTimeout, GatewayError, Unreachable
from gateway.routing.eligibility import has_alternative
from gateway.routing.job import Job
from gateway.routing.ledger import Ticket
from gateway.routing.scheduler import deadline_missed
from gateway.wire.assemble import Assembler
from gateway.wire.defaults import merge_fields
from gateway.wire.reply import ReplyReader

Emit = Callable[[Sequence[bytes]], Awaitable[None]]

_MAX_HELD = 256  # chunks without output; more than this, and the reply is committed all the same
_SLOW_WRITE_S = 0.05


class ClientStalled(Exception):
    """The client stopped reading its stream."""


class Attempt:
    def __init__(self, job: Job, ticket: Ticket, member: Member, emit: Emit) -> None:
        self.reader = ReplyReader(job.request, streamed=ticket.streamed)
        self.committed = False  # output has reached the client, so there can be no other attempt
        self._job, self._ticket, self._member, self._emit = job, ticket, member, emit
        self._timer = asyncio.timeout(None)
        self._aborted: BackendError | None = None
        self._writing = False

    async def run(self, headers: Mapping[str, str]) -> bytes | None:
        """Returns a plain reply, or None once a stream has been emitted."""
        ticket, member = self._ticket, self._member
        timeouts, call = member.config.timeouts, self._call(headers)
        limit_s = timeouts.reply_s
        if call.stream:
            limit_s = min(timeouts.first_token_s, self._job.deadline - time.monotonic())
        member.on_hang[self] = self._abort
        try:
            async with self._timer:
                self._expire_in(limit_s)
                return await (self._stream(call) if call.stream else self._plain(call))
        except TimeoutError:
            raise self._aborted or self._expiry(ticket.streamed and limit_s < timeouts.first_token_s) from None
        finally:
            del member.on_hang[self]

    def _call(self, headers: Mapping[str, str]) -> Call:
        request, target = self._job.request, self._ticket.estimate.target
        body = merge_fields(target.defaults, request.body)
        body["model"] = target.served_name
        if self._ticket.streamed:
            body["stream"] = True
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        else:
            body.pop("stream_options", None)
            if body.get("stream"):  # asked of embeddings
                del body["stream"]
        return Call(request.endpoint, body, self._ticket.streamed, headers)

    async def _plain(self, call: Call) -> bytes:
        [documents] = [documents async for documents in self._member.backend.send(call)]
        self._member.state.output_at = time.monotonic()
        [reply] = self.reader.feed(documents)
        self.reader.end()
        return reply

    async def _stream(self, call: Call) -> bytes | None:
        reader, ticket, member = self.reader, self._ticket, self._member
        assembler = None if self._job.request.stream else Assembler()
        stall_s = member.config.timeouts.stall_s
        held: list[bytes] = []
        rearm_at = 0.0
        try:
            async with aclosing(member.backend.send(call)) as batches:
                async for documents in batches:
                    held += reader.feed(documents)
                    if not reader.outputs and len(held) < _MAX_HELD and not self.committed:
                        continue
                    now = member.state.output_at = time.monotonic()
                    ticket.outputs = reader.outputs
                    if ticket.first_output is None:
                        ticket.mark_first_output(now)
                    if now >= rearm_at:  # a timer for each chunk would cost more than relaying it
                        rearm_at = now + stall_s / 10
                        self._expire_in(stall_s * 1.1)
                    if assembler:
                        assembler.add(held)
                    elif held:
                        self.committed = self._writing = True
                        await self._emit(held)
                        self._writing = False
                        ticket.hindered |= time.monotonic() - now > _SLOW_WRITE_S
                    held = []
        except Unreachable:
            if not reader.complete:
                raise
        held += reader.end()
        if assembler:
            assembler.add(held)
            return assembler.reply()
        if held:
            self.committed = self._writing = True
            await self._emit(held)
        return None

    def _expire_in(self, seconds: float) -> None:
        if not self._timer.expired():
            self._timer.reschedule(asyncio.get_running_loop().time() + seconds)

    def _abort(self, error: BackendError) -> None:
        """Its backend has stopped answering probes. An engine may do that while it works, so only a request with
        somewhere else to go is moved."""
        if not self.committed and has_alternative(self._job, time.monotonic()):
            self._aborted = error
            self._expire_in(0)

    def _expiry(self, at_deadline: bool) -> GatewayError | ClientStalled:
        if self._writing:
            return ClientStalled()
        if self._ticket.first_output:
            what, key = "nothing more", "stall_s"
        elif at_deadline:
            return deadline_missed("generation had not started by then", self._ticket.estimate.ttft_s)
        else:
            what, key = ("no first token", "first_token_s") if self._ticket.streamed else ("no reply", "reply_s")
        limit_s = getattr(self._member.config.timeouts, key)
        return BackendTimeout(f"The backend sent {what} within {limit_s:g} s (`timeouts.{key}`).")
