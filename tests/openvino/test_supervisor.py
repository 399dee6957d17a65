"""The supervisor's decisions, with scripted children in the workers' place."""

import asyncio
import subprocess
import sys

import pytest

from gateway.backends.base import Call
from gateway.backends.openvino import messages
from gateway.backends.openvino.messages import CancelJob, GenerationJob, JobFailure, LoadFailed, StepReport
from gateway.backends.openvino.preflight import free_memory
from gateway.backends.openvino.preflight.free_memory import FreeMemory
from gateway.backends.openvino.preflight.memory import GIB
from gateway.backends.openvino.process.child import Child, ChildDied
from gateway.backends.processes import supervisor
from gateway.errors import MediaUnsupported, Unreachable
from gateway.wire.gauges import Load
from tests.openvino.scripted import LOADED, PLAN, ScriptedChild, spawn_in_turn
from tests.openvino.support import create_backend, fast_forward, started, status, until


@pytest.fixture(autouse=True)
def plenty_of_memory(monkeypatch):
    monkeypatch.setattr(free_memory, "measure", lambda: FreeMemory(64 * GIB, "free RAM"))


async def open_stream(backend, child):
    """A stream whose first chunk has been read, and its job's id."""
    stream = backend.generate(Call("completions", {"model": "m", "prompt": "a"}, stream=True))
    first = asyncio.ensure_future(anext(stream))
    await until(lambda: isinstance(child.sent[-1], GenerationJob))
    job_id = child.sent[-1].id
    child.say(StepReport(chunks={job_id: [b"first"]}, running=1))
    assert await first == [b"first"]
    return stream, job_id


@pytest.mark.parametrize(
    "answers",
    [[LookupError("a bug")], [PLAN, LookupError("a bug")], [PLAN, StepReport()]],
    ids=["in the preflight", "in the load", "a message out of order"],
)
async def test_an_unexpected_error_in_a_start_is_logged_and_reported(monkeypatch, caplog, answers):
    child = ScriptedChild(*answers)
    spawn_in_turn(monkeypatch, child)
    async with started() as backend:
        model = await status(backend)
        assert "see the gateway's log" in model.problem
        assert not model.fatal
    assert "Traceback" in caplog.text
    assert not child.alive


async def test_an_unexpected_error_in_a_check_is_logged_and_reported(monkeypatch, caplog):
    spawn_in_turn(monkeypatch, LookupError("a bug"))
    probe = await create_backend().check()
    assert "see the gateway's log" in probe.models["m"].problem
    assert "LookupError: a bug" in caplog.text


async def test_an_unexpected_error_while_serving_ends_the_streams_and_the_worker_is_replaced(monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_S", 0)
    child = ScriptedChild(PLAN, LOADED)
    replacement = ScriptedChild(PLAN)
    spawn_in_turn(monkeypatch, child, replacement)
    async with started() as backend:
        stream, _ = await open_stream(backend, child)
        child.say(LookupError("a bug"))
        with pytest.raises(Unreachable, match="see the gateway's log"):
            await anext(stream)
        assert "see the gateway's log" in (await status(backend)).problem
        assert "LookupError: a bug" in caplog.text
        replacement.say(LOADED)
        while (await status(backend)).problem:
            await asyncio.sleep(0)


async def test_an_error_in_cleaning_up_does_not_hang_the_start(monkeypatch, caplog):
    class Unclosable(ScriptedChild):
        async def close(self):
            raise LookupError("a bug")

    spawn_in_turn(monkeypatch, Unclosable(LoadFailed("it is damaged", fatal=True)))
    async with started() as backend:
        assert (await status(backend)).problem == "it is damaged"
    assert "LookupError: a bug" in caplog.text


async def test_a_process_that_will_not_end_is_logged_and_still_waited_for(monkeypatch, caplog):
    has_ended = asyncio.Event()

    class Unkillable(ScriptedChild):
        async def close(self):
            await has_ended.wait()

    monkeypatch.setattr(supervisor, "SLOW_END_S", 0)
    spawn_in_turn(monkeypatch, Unkillable(PLAN, LOADED))
    async with started() as backend:
        stopping = asyncio.create_task(backend.stop())
        try:
            await until(lambda: "its processes have not ended" in caplog.text)
            assert not stopping.done()
        finally:
            has_ended.set()
        await stopping


async def test_a_worker_that_cannot_be_started_is_reported(monkeypatch):
    spawn_in_turn(monkeypatch, OSError(24, "Too many open files"))
    async with started() as backend:
        assert (await status(backend)).problem == "the OpenVINO worker could not be started: Too many open files"


async def test_a_worker_that_dies_ends_its_streams_and_is_replaced(monkeypatch):
    child = ScriptedChild(PLAN, LOADED)
    spawn_in_turn(monkeypatch, child, ScriptedChild(PLAN, LOADED))
    async with started() as backend:
        stream, _ = await open_stream(backend, child)
        child.say(ChildDied("was killed by SIGKILL"))
        with pytest.raises(Unreachable, match="was killed by SIGKILL and is being restarted"):
            await anext(stream)
        assert (await backend.probe()).load == Load(0, 0)
        with fast_forward(monkeypatch):
            while (await status(backend)).problem:
                await asyncio.sleep(0)


async def test_a_checkpoint_that_does_not_fit_is_refused_unless_it_is_forced(monkeypatch):
    spawn_in_turn(monkeypatch, ScriptedChild(PLAN), ScriptedChild(PLAN, LOADED))
    shortage = "needs 0.50 GiB (weights 0.00 GiB, cache and state 0.00 GiB), but `memory_limit_gib` leaves 0.10 GiB"
    async with started(memory_limit_gib=0.1) as backend:
        assert f"{shortage}. Free some memory" in (await status(backend)).problem
    async with started(memory_limit_gib=0.1, force_load=True) as backend:
        assert (await status(backend)).problem is None
        assert (await backend.probe()).warnings == [f"dense: not enough memory: it {shortage}"]


async def test_a_load_is_stopped_before_the_machine_runs_out(monkeypatch):
    child = ScriptedChild(PLAN)
    spawn_in_turn(monkeypatch, child)
    readings_gib = iter([8, 4, 2, 0])
    monkeypatch.setattr(free_memory, "measure", lambda: FreeMemory(next(readings_gib) * GIB, "free RAM"))
    async with started() as backend:
        assert "about to exhaust free RAM" in (await status(backend)).problem
        assert not child.alive


async def test_a_jobs_failure_arrives_after_its_chunks_and_keeps_its_type(monkeypatch):
    child = ScriptedChild(PLAN, LOADED)
    spawn_in_turn(monkeypatch, child)
    async with started() as backend:
        stream, job_id = await open_stream(backend, child)
        failure = JobFailure.of(MediaUnsupported("No images.", param="messages"))
        child.say(StepReport(chunks={job_id: [b"last"]}, ended={job_id: failure}))
        assert await anext(stream) == [b"last"]
        with pytest.raises(MediaUnsupported, match="No images"):
            await anext(stream)
        assert (await status(backend)).problem is None


async def test_closing_a_stream_cancels_its_job(monkeypatch):
    child = ScriptedChild(PLAN, LOADED)
    spawn_in_turn(monkeypatch, child)
    async with started() as backend:
        stream, job_id = await open_stream(backend, child)
        assert (await backend.probe()).load == Load(1, 0)
        await stream.aclose()
        assert child.sent[-1] == CancelJob(job_id)
        assert (await backend.probe()).load == Load(0, 0)


async def test_a_silent_worker_is_hung_only_while_it_has_work(monkeypatch):
    child = ScriptedChild(PLAN, LOADED)
    spawn_in_turn(monkeypatch, child)
    async with started() as backend:
        with fast_forward(monkeypatch):
            await asyncio.sleep(24 * 3600)
        stream, _ = await open_stream(backend, child)
        with fast_forward(monkeypatch), pytest.raises(Unreachable, match="hung"):
            await anext(stream)


@pytest.mark.skipif(sys.platform != "linux", reason="real-time signals")
async def test_a_death_by_a_signal_that_has_no_name_is_described():
    command = [sys.executable, "-c", "import os; os.kill(os.getpid(), 40)"]
    child = Child(await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    with pytest.raises(ChildDied, match="was killed by signal 40"):
        await child.receive()
    await child.close()


@pytest.mark.parametrize(
    ("sent", "code", "last_words"),
    [(messages.HEADER.pack(1) + b"\x00", 1, "ValidationError"), (messages.HEADER.pack(9) + b"\x00", 0, None)],
    ids=["an unreadable message", "the gateway ends within a message"],
)
def test_a_childs_reader_thread_fails_aloud_unless_the_gateway_has_ended(sent, code, last_words):
    program = "from gateway.backends.openvino.worker.channel import Channel; Channel().receive()"
    done = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True)
    assert done.returncode == code
    if last_words:
        assert last_words in done.stderr.decode()
    else:
        assert not done.stderr
