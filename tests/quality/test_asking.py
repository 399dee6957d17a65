"""Calls that the server turns away, breaks off or drops."""

import pytest

from loadtests.quality.asking import Asker
from loadtests.quality.folder import EvalFolder, Evaluation
from loadtests.quality.task import Question, Task
from loadtests.quality.variants import Variant
from testbed.servers import config_for
from tests.quality.support import Oracle
from tests.support.fakes.server import Fake

QUESTION = Question([{"role": "user", "content": "3 + 4?"}], "numeric", ["7"])
TASK = Task("sums", [QUESTION] * 3, private=False)
VARIANT = Variant(pin="m:v", model="m", variant="v", checkpoint="c", backend_kinds=[])


@pytest.fixture
def oracle():
    with Oracle(["m"]) as oracle:
        yield oracle


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def ask(oracle, pauses, tmp_path):
    """Asks three questions of a server that first gives `replies`, and then the right answer."""

    async def sleep(seconds):
        pauses.append(seconds)

    async def ask(*replies):
        remaining = iter(replies)
        oracle.decide = lambda body: next(remaining, "7")
        folder = EvalFolder(tmp_path, Evaluation.of(TASK, {"enable_thinking": False}))
        asker = Asker(oracle.url, TASK, folder, concurrency=1, keep_replies=False, sleep=sleep)
        await asker.ask_all([VARIANT], range(1, 2))
        return folder.answers(VARIANT, seed=1)

    return ask


async def test_a_restart_is_waited_out(ask, pauses):
    answers = await ask(503, 429, 503)
    assert [answer.correct for answer in answers] == [True] * 3
    assert pauses == [3, 3, 4]


async def test_a_restart_that_the_gateway_has_not_noticed_is_waited_out(rig, tmp_path):
    engine = rig.engine()
    gateway = rig.gateway(config_for(engine, health={"interval_s": 600}))
    engine.stop()

    async def restart(seconds):
        rig.engine(port=engine.port)

    variant = Variant(pin="m:base", model="m", variant="base", checkpoint="m", backend_kinds=[])
    folder = EvalFolder(tmp_path, Evaluation.of(TASK, {"enable_thinking": False, "max_tokens": 2}))
    asker = Asker(gateway.url, TASK, folder, concurrency=1, keep_replies=False, sleep=restart)
    await asker.ask_all([variant], range(1, 2))
    assert [answer.error for answer in folder.answers(variant, seed=1)] == [None] * 3


async def test_a_variant_that_stays_down_is_waited_for_only_once(ask, pauses):
    answers = await ask(*[503] * 99)
    assert pauses == [3, 3, 4, 8, 16, 32]
    assert [answer.error.startswith("HTTP 503: injected fault") for answer in answers] == [True] * 3


async def test_a_variant_that_answers_again_is_waited_for_again(ask, pauses):
    answers = await ask(*[503] * 7, "7", 503)
    assert [answer.correct for answer in answers] == [None, True, True]
    assert pauses == [3, 3, 4, 8, 16, 32, 3]


@pytest.mark.parametrize("reason", ["abort", "cancel", "error"])
async def test_a_reply_that_was_broken_off_is_not_scored(ask, reason):
    first, *_ = await ask({"message": {"content": "7"}, "finish_reason": reason})
    assert (first.correct, first.error) == (None, f"the engine finished with `{reason}`")


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (None, "connection failed: RemoteProtocolError"),
        ({"text": "7"}, "the reply was not a chat completion"),
        ({"message": {"content": ["7"]}}, "the reply was not a chat completion"),
    ],
)
async def test_a_call_that_fails_costs_only_its_own_answer(ask, reply, error):
    answers = await ask(reply)
    assert [(answer.correct, answer.error) for answer in answers] == [(None, error), (True, None), (True, None)]


async def test_the_key_goes_to_the_gateway_and_to_no_proxy(ask, oracle, monkeypatch):
    monkeypatch.setenv("PACELINE_API_KEY", "sk-secret\n")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Fake() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        await ask()
    assert proxy.received == []
    assert {request.headers["authorization"] for request in oracle.posts} == {"Bearer sk-secret"}
