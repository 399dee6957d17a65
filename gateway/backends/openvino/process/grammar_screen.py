"""Tries each new grammar before it may join a batch."""

import asyncio
import hashlib
import json

from gateway.backends.openvino.messages import GrammarTrial, GrammarVerdict
from gateway.backends.openvino.process.child import Child, ChildDied
from gateway.backends.openvino.request.grammar import Grammar
from gateway.errors import EngineError, Unfit

COMPILE_LIMIT_S = 10
REMEMBERED_VERDICTS = 1024


class GrammarScreen:
    """OpenVINO compiles a grammar inside the batch's step, where an error, a crash or a long compile hits everyone.

    So each new grammar is compiled first in a process of its own, which starts when the first one comes.
    """

    def __init__(self) -> None:
        self._child: Child | None = None
        self._lock = asyncio.Lock()
        self._faults: dict[bytes, str | None] = {}

    async def require_valid(self, grammar: Grammar, model_path: str) -> None:
        text = json.dumps(grammar)
        key = hashlib.sha256(text.encode()).digest()
        if key not in self._faults:
            async with self._lock:
                if key not in self._faults:
                    self._faults[key] = await self._try(text, model_path)
                if len(self._faults) > REMEMBERED_VERDICTS:
                    del self._faults[next(iter(self._faults))]
        if fault := self._faults[key]:
            raise _unusable(fault)

    async def _try(self, grammar: str, model_path: str) -> str | None:
        """The compiler's verdict. A crash or a timeout may be the machine's doing, so it is raised, and not kept."""
        verdict = None
        try:
            child = await self._running_child(model_path)
            child.send(GrammarTrial(grammar))
            async with asyncio.timeout(COMPILE_LIMIT_S):
                verdict = await child.receive()
        except ChildDied:
            raise _unusable("it crashed the grammar compiler") from None
        except TimeoutError:
            fault = f"it takes over {COMPILE_LIMIT_S} s to compile; drop large bounds such as `maxLength`"
            raise _unusable(fault) from None
        finally:
            if verdict is None:
                await self.close()
        assert isinstance(verdict, GrammarVerdict)
        return verdict.fault

    async def _running_child(self, model_path: str) -> Child:
        if self._child is None or not self._child.alive:
            await self.close()
            self._child = await Child.spawn("grammar_trial", model_path)
            try:
                await self._child.receive()
            except ChildDied as died:
                raise EngineError(f"The grammar compiler {died} as it started.") from None
        return self._child

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.close()


def _unusable(fault: str) -> Unfit:
    return Unfit(f"The engine cannot use this schema or grammar: {fault}.")
