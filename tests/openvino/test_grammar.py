"""What the grammar screen remembers, with a script of answers in the compiler's place."""

from unittest.mock import AsyncMock, Mock

import pytest

from gateway.backends.openvino.messages import GrammarVerdict
from gateway.backends.openvino.process.child import Child, ChildDied
from gateway.backends.openvino.process.grammar_screen import GrammarScreen
from gateway.errors import Unfit

GRAMMAR = {"type": "json_schema", "json_schema": {"type": "object"}}
STARTED = VALID = GrammarVerdict(None)


def compiler(monkeypatch, *answers):
    child = Mock(receive=AsyncMock(side_effect=answers), close=AsyncMock())
    monkeypatch.setattr(Child, "spawn", AsyncMock(return_value=child))
    return child


@pytest.mark.parametrize(
    ("mishap", "reason"), [(ChildDied("was killed by SIGKILL"), "crashed"), (TimeoutError(), "takes over 10 s")]
)
async def test_a_crash_or_a_timeout_fails_only_its_own_request(monkeypatch, mishap, reason):
    child, screen = compiler(monkeypatch, STARTED, mishap, STARTED, VALID), GrammarScreen()
    with pytest.raises(Unfit, match=reason):
        await screen.require_valid(GRAMMAR, "model")
    for _ in range(2):
        await screen.require_valid(GRAMMAR, "model")
    assert (child.send.call_count, child.close.await_count) == (2, 1)


async def test_a_refusal_is_remembered(monkeypatch):
    child, screen = compiler(monkeypatch, STARTED, GrammarVerdict("no text matches it")), GrammarScreen()
    for _ in range(2):
        with pytest.raises(Unfit, match="no text matches it"):
            await screen.require_valid(GRAMMAR, "model")
    assert child.send.call_count == 1
