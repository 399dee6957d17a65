"""A signal that arrives while an evaluation's calls are running."""

import asyncio
import signal

import pytest

from loadtests.quality.interrupt import run_until_interrupted


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def stop_signal(request):
    """A signal with the handler that the `paceline` command gives it."""
    before = signal.signal(request.param, signal.default_int_handler)
    yield request.param
    signal.signal(request.param, before)


def test_a_signal_stops_the_work_at_its_next_wait_and_not_in_the_middle_of_a_step(stop_signal):
    steps = []

    async def work():
        signal.raise_signal(stop_signal)
        steps.append("the rest of the step")
        await asyncio.Event().wait()

    assert run_until_interrupted(work())
    assert steps == ["the rest of the step"]
    assert signal.getsignal(stop_signal) is signal.default_int_handler


def test_work_that_ends_by_itself_was_not_interrupted(stop_signal):
    assert not run_until_interrupted(asyncio.sleep(0))
    assert signal.getsignal(stop_signal) is signal.default_int_handler
