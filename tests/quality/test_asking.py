"""Calls that the server turns away."""

import asyncio
from types import SimpleNamespace

import pytest

from loadtests.quality import asking
from loadtests.quality.folder import Evaluation, Folder
from loadtests.quality.task import generated_task
from loadtests.quality.variants import Variant
from tests.quality.support import Oracle


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Asks three questions of a server that first refuses with `statuses`. Returns their errors, and the pauses."""
    pauses, task = [], generated_task()
    del task.questions[3:]

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(asking, "asyncio", SimpleNamespace(sleep=sleep, gather=asyncio.gather))

    async def ask(*statuses):
        folder, replies = Folder(tmp_path, Evaluation.of(task, {"enable_thinking": False})), iter(statuses)
        oracle.answer = lambda body: next(replies, "7")
        variant = Variant("m:v", "m", "v", "c", [], None, None)
        await asking.Asker(oracle.url, task, folder, 1, False).ask_all([variant], range(1))
        return [folder.answer("m:v", "c", 0, number).error for number in (1, 2, 3)], pauses

    with Oracle(["m"]) as oracle:
        yield ask
        oracle.shutdown()


async def test_a_restart_is_waited_out(ask):
    assert await ask(503, 429, 503) == ([None] * 3, [3, 3, 4])


async def test_a_variant_that_stays_down_is_waited_for_only_once(ask):
    errors, pauses = await ask(*[503] * 99)
    assert pauses == [3, 3, 4, 8, 16, 32]
    assert all(error.startswith("HTTP 503: injected fault") for error in errors)
