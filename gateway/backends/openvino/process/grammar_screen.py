"""Tries each new grammar before it may join a batch.

OpenVINO compiles a grammar inside the batch's step, where an error, a crash or a long compile hits every request. So
each new grammar is compiled first in a process of its own, which starts when the first grammar comes.
"""

import asyncio
import hashlib
import json

from gateway.backends.openvino.messages import GrammarTrial, GrammarVerdict
from gateway.backends.openvino.process.child import GRAMMAR_COMPILER, Child, ChildDied
from gateway.backends.openvino.request.grammar import Grammar
from gateway.errors import EngineError, Unfit

COMPILE_LIMIT_S = 10
REMEMBERED_VERDICTS = 1024


class GrammarScreen:
    """Serves one checkpoint, because a grammar is compiled against a vocabulary."""

    def __init__(self) -> None:
        self._compiler: Child | None = None
        self._compiler_lock = asyncio.Lock()
        # The key is the grammar's digest, and the oldest verdict comes first.
        self._verdicts: dict[bytes, GrammarVerdict] = {}

    async def require_valid(self, grammar: Grammar, model_path: str) -> None:
        verdict = await self._verdict_on(json.dumps(grammar), model_path)
        if verdict.fault:
            raise _unusable(verdict.fault)

    async def close(self) -> None:
        compiler = self._compiler
        self._compiler = None
        if compiler:
            await compiler.close()

    async def _verdict_on(self, grammar_json: str, model_path: str) -> GrammarVerdict:
        digest = hashlib.sha256(grammar_json.encode()).digest()
        if digest in self._verdicts:
            return self._verdicts[digest]
        async with self._compiler_lock:
            if digest not in self._verdicts:  # The request that held the lock may have had the same grammar.
                self._remember(digest, await self._compile(grammar_json, model_path))
            return self._verdicts[digest]

    def _remember(self, digest: bytes, verdict: GrammarVerdict) -> None:
        self._verdicts[digest] = verdict
        if len(self._verdicts) > REMEMBERED_VERDICTS:
            oldest = next(iter(self._verdicts))
            del self._verdicts[oldest]

    async def _compile(self, grammar_json: str, model_path: str) -> GrammarVerdict:
        """A crash or a timeout may be the machine's fault, so it is raised and does not become a verdict."""
        verdict = None
        try:
            compiler = await self._running_compiler(model_path)
            compiler.send(GrammarTrial(grammar_json))
            async with asyncio.timeout(COMPILE_LIMIT_S):
                verdict = await compiler.receive()
        except ChildDied:
            raise _unusable("it crashed the grammar compiler") from None
        except TimeoutError:
            fault = f"it takes over {COMPILE_LIMIT_S} s to compile; drop large bounds such as `maxLength`"
            raise _unusable(fault) from None
        finally:
            if verdict is None:  # A late answer would be taken for that of the next grammar.
                await self.close()
        assert isinstance(verdict, GrammarVerdict)
        return verdict

    async def _running_compiler(self, model_path: str) -> Child:
        if self._compiler and self._compiler.alive:
            return self._compiler
        await self.close()
        try:
            self._compiler = await Child.spawn(GRAMMAR_COMPILER, model_path)
            await self._compiler.receive()  # The compiler's first message says that it is ready.
        except OSError as error:
            raise EngineError(f"The grammar compiler could not be started: {error.strerror}.") from None
        except ChildDied as died:
            raise EngineError(f"The grammar compiler {died} as it started.") from None
        return self._compiler


def _unusable(fault: str) -> Unfit:
    return Unfit(f"The engine cannot use this schema or grammar: {fault}.")
