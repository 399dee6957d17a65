"""One try of a request on one target, within that backend's time limits."""

import asyncio
from collections.abc import Mapping, Sequence

from gateway.backends.base import Backend, Call, Collector
from gateway.dispatch.call import CallBuilder
from gateway.dispatch.recipient import ClientStalled, Recipient
from gateway.errors import BackendError, BackendTimeout, ClientError, Unreachable
from gateway.routing.admission.refusals import deadline_missed
from gateway.routing.decisions import Placed
from gateway.routing.job import Job
from gateway.routing.router import Router
from gateway.wire.assemble import Assembler
from gateway.wire.reply import ReplyReader

_MAX_HELD_CHUNKS = 256  # Chunks without output are held back, so that another attempt stays possible, up to this many.
_SLOW_WRITE_S = 0.05  # A write that takes longer shows that the client, and not the engine, sets the pace.
_STALL_SLACK = 0.1  # The stall timer may expire this much late. A reset at each chunk would cost more than relaying.


class Attempt:
    """For a streamed call, it is the backend's `Sink`."""

    def __init__(self, job: Job, placement: Placed, backend: Backend, router: Router, recipient: Recipient) -> None:
        self.placement = placement
        self.reader = ReplyReader(job.request, streamed=placement.ticket.streamed)
        self._calls = CallBuilder(job.request, placement, router.clock())
        self.adjusted = self._calls.adjusted
        self._job = job
        self._backend = backend
        self._router = router
        self._recipient = recipient
        self._timeouts = placement.target.spec.backend.settings.timeouts
        self._timer = asyncio.timeout(self._first_limit_s())
        self._reset_stall_timer_at = 0.0
        self._abort_error: BackendError | None = None
        self._assembler: Assembler | None = None  # If there is one, it gets the chunks in place of the client.
        self._held: list[bytes] = []
        self._has_begun = False
        self._has_written = False
        self._writing_since: float | None = None
        self._earlier_writes_s = 0.0

    async def run(self, headers: Mapping[str, str]) -> bytes:
        """Returns what is still to be sent to the client: a whole plain reply, or the end of a stream."""
        try:
            async with self._timer:
                return await self._call_until_taken(headers)
        except TimeoutError:
            raise self._abort_error or self._timeout_error() from None
        finally:
            if self._writing_since is not None:
                self._router.reader_was_slow(self._job)

    def reader_wait_s(self, now: float) -> float:
        """How long the stream has waited for the client."""
        return self._earlier_writes_s + (0.0 if self._writing_since is None else now - self._writing_since)

    def abort(self, error: BackendError) -> None:
        """Makes `run` raise the error."""
        self._abort_error = error
        self._expire_in(0)

    def take(self, documents: Sequence[bytes]) -> bool:
        chunks = self.reader.feed(documents)
        if not self._has_begun:
            self._held += chunks
            if not self.reader.outputs and len(self._held) < _MAX_HELD_CHUNKS:
                return True
            self._has_begun = True
            chunks = self._held
            self._held = []
        self._note_output()
        if self._assembler:
            self._assembler.add(chunks)
            return True
        return self._write(chunks)

    async def drain(self) -> None:
        began = self._writing_since = self._router.clock()
        await self._recipient.flush()
        self._writing_since = None
        waited_s = self._router.clock() - began
        self._earlier_writes_s += waited_s
        if waited_s > _SLOW_WRITE_S:
            self._router.reader_was_slow(self._job)

    async def _call_until_taken(self, headers: Mapping[str, str]) -> bytes:
        """An engine refuses a call before it does any work, so an adjusted one follows within the same attempt."""
        request = self._job.request
        while True:
            call = self._calls.build(headers)
            try:
                if not call.stream:
                    return await self._fetch_plain(call)
                if request.stream:
                    return await self._relay_stream(call)
                return await self._assemble_stream(call)
            except ClientError as refusal:
                if self._has_begun or not self._calls.adjust_after(refusal):
                    raise
            self.reader = ReplyReader(request, streamed=call.stream)
            self._held = []

    async def _fetch_plain(self, call: Call) -> bytes:
        collector = Collector()
        await self._backend.send(call, collector)
        [reply] = self.reader.feed(collector.documents)
        self.reader.end()
        self._check_not_empty()
        return self._recipient.encode_reply(reply)

    async def _relay_stream(self, call: Call) -> bytes:
        last_chunks = await self._read_stream(call)
        last_events = self._recipient.encode_chunks(last_chunks) if last_chunks else b""
        return last_events + self._recipient.encode_end()

    async def _assemble_stream(self, call: Call) -> bytes:
        assembler = Assembler()
        self._assembler = assembler
        assembler.add(await self._read_stream(call))
        return self._recipient.encode_reply(assembler.reply())

    async def _read_stream(self, call: Call) -> list[bytes]:
        """Returns the chunks that `take` has not passed on by the end."""
        try:
            await self._backend.send(call, self)
        except Unreachable:
            if not self.reader.complete:  # A connection that breaks after the last finish reason loses only the usage.
                raise
        last_chunks = self._held + self.reader.end()
        self._check_not_empty()
        return last_chunks

    def _check_not_empty(self) -> None:
        if self.reader.is_empty:
            self._router.empty_reply_came(self._job)

    def _note_output(self) -> None:
        self._router.output_seen(self._job, self.reader.outputs)
        now = self._router.clock()
        if now >= self._reset_stall_timer_at:
            stall_s = self._timeouts.stall_s
            self._reset_stall_timer_at = now + stall_s * _STALL_SLACK
            self._expire_in(stall_s * (1 + _STALL_SLACK))

    def _write(self, chunks: Sequence[bytes]) -> bool:
        """Returns False if the client cannot have them at once."""
        events = self._recipient.encode_chunks(chunks) if chunks else b""
        if not events:
            return True
        if not self._has_written:
            self._has_written = True
            self._router.committed(self._job)
        return self._recipient.write(events)

    def _first_limit_s(self) -> float:
        if not self.placement.ticket.streamed:
            return self._timeouts.reply_s
        return min(self._timeouts.first_token_s, self._job.deadline - self._router.clock())

    def _expire_in(self, seconds: float) -> None:
        if not self._timer.expired():
            self._timer.reschedule(asyncio.get_running_loop().time() + seconds)

    def _timeout_error(self) -> Exception:
        ticket = self.placement.ticket
        timeouts = self._timeouts
        if self._writing_since is not None:
            return ClientStalled()
        if not ticket.streamed:
            return _backend_timeout("no reply", timeouts.reply_s, "reply_s")
        if ticket.first_output:
            return _backend_timeout("nothing more", timeouts.stall_s, "stall_s")
        if self._job.deadline < ticket.opened.at + timeouts.first_token_s:
            return deadline_missed("generation had not started by then", ticket.estimate.ttft_s)
        return _backend_timeout("no first token", timeouts.first_token_s, "first_token_s")


def _backend_timeout(what: str, limit_s: float, setting: str) -> BackendTimeout:
    return BackendTimeout(f"The backend sent {what} within {limit_s:g} s (`timeouts.{setting}`).")
