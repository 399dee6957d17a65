"""What the grammar screen remembers, with a script of answers in the compiler's place."""

import pytest

from gateway.backends.openvino.messages import GrammarVerdict
from gateway.backends.openvino.process.child import ChildDied
from gateway.backends.openvino.process.grammar_screen import GrammarScreen
from gateway.errors import EngineError, Unfit
from tests.openvino.scripted import ScriptedChild, spawn_in_turn

GRAMMAR = {"type": "json_schema", "json_schema": {"type": "object"}}
STARTED = VALID = GrammarVerdict(None)


@pytest.mark.parametrize(
    ("mishap", "reason"), [(ChildDied("was killed by SIGKILL"), "crashed"), (TimeoutError(), "takes over 10 s")]
)
async def test_a_crash_or_a_timeout_fails_only_its_own_request(monkeypatch, mishap, reason):
    first = ScriptedChild(STARTED, mishap)
    second = ScriptedChild(STARTED, VALID)
    spawn_in_turn(monkeypatch, first, second)
    screen = GrammarScreen()
    with pytest.raises(Unfit, match=reason):
        await screen.require_valid(GRAMMAR, "model")
    for _ in range(2):
        await screen.require_valid(GRAMMAR, "model")
    assert (len(first.sent), first.alive) == (1, False)
    assert (len(second.sent), second.alive) == (1, True)


async def test_a_refusal_is_remembered(monkeypatch):
    child = ScriptedChild(STARTED, GrammarVerdict("no text matches it"))
    spawn_in_turn(monkeypatch, child)
    screen = GrammarScreen()
    for _ in range(2):
        with pytest.raises(Unfit, match="no text matches it"):
            await screen.require_valid(GRAMMAR, "model")
    assert len(child.sent) == 1


async def test_a_compiler_that_cannot_be_started_is_the_engines_error(monkeypatch):
    spawn_in_turn(monkeypatch, OSError(24, "Too many open files"))
    with pytest.raises(EngineError, match="could not be started: Too many open files"):
        await GrammarScreen().require_valid(GRAMMAR, "model")
