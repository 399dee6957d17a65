"""What each kind learns from its engine, and how it does without."""

import itertools

import pytest

from gateway.backends.http import prober
from gateway.backends.registry import DIALECTS
from gateway.errors import BackendError
from gateway.wire.gauges import Load
from gateway.wire.probe import ServedModel
from testbed.servers import eventually
from tests.support.fakes.recorded import Recorded
from tests.support.fakes.server import Reply, as_json, as_text

every_kind = pytest.mark.parametrize("kind", DIALECTS)
TEXT = frozenset({"text"})


@pytest.mark.parametrize(
    ("kind", "inputs", "slots", "load", "paths"),
    [
        ("vllm", None, None, Load(4, 2, pytest.approx(0.03, abs=0.001)), ["/health", "/metrics"]),
        ("sglang", TEXT, 4, Load(4, 2, pytest.approx(0.06, abs=0.01), 8192), ["/ready", "/v1/loads?include=core"]),
        ("llamacpp", TEXT, 4, Load(4, 2), ["/health", "/props", "/metrics"]),
    ],
)
async def test_a_real_engine_under_load_is_read_with_a_few_cheap_requests(connect, kind, inputs, slots, load, paths):
    with Recorded(kind, f"{kind}-under-load") as fake:
        engine = await connect(kind, fake.url, "smollm2")
        await engine.probe()
        fake.received.clear()
        probe = await engine.probe()
    assert probe.models == {"smollm2": ServedModel(2048, inputs)}
    assert (probe.slots, probe.load, list(probe.warnings)) == (slots, load, [])
    assert [request.path for request in fake.received] == paths


async def test_sglang_without_its_newer_routes_is_read_from_its_metrics(connect):
    with Recorded("sglang", "sglang-under-load") as fake:
        fake.routes = dict.fromkeys(["/ready", "/v1/loads?include=core"], lambda _: as_json({}, 404))
        assert (await (await connect("sglang", fake.url, "smollm2")).probe()).load == Load(4, 2, 0.06, 8192)
    assert not any(request.path.startswith("/health") for request in fake.received)


ODD_ANSWERS = {
    "missing": lambda _: as_json({"detail": "Not Found"}, 404),
    "not implemented": lambda _: as_text("", 501),
    "a web page": lambda _: as_text("<html>"),
    "null": lambda _: as_json(None),
    "other JSON": lambda _: as_json({"data": 1, "loads": [{}], "models": [1], "total_slots": [], "modalities": 2}),
}


@every_kind
@pytest.mark.parametrize("answer", ODD_ANSWERS)
async def test_an_engine_that_tells_nothing_still_serves(connect, fake, kind, answer):
    fake.answer = ODD_ANSWERS[answer]
    probe = await (await connect(kind, fake.url)).probe()
    assert (probe.models, probe.load) == ({"m": ServedModel()}, None)


@pytest.mark.parametrize(
    "metrics",
    [
        lambda _: None,
        lambda _: as_text("", 500),
        lambda _: Reply(itertools.repeat(b"x" * 2**20, 512)),
    ],
    ids=["dropped", "failing", "endless"],
)
async def test_broken_metrics_cost_only_the_load_figures(connect, metrics):
    with Recorded("llamacpp") as fake:
        fake.routes["/metrics"] = metrics
        probe = await (await connect("llamacpp", fake.url, "smollm2")).probe()
    assert (probe.slots, probe.models["smollm2"].context, probe.load) == (4, 2048, None)


async def test_hung_metrics_cost_only_the_load_figures(connect, monkeypatch):
    monkeypatch.setattr(prober, "_MAX_LOAD_WAIT_S", 0.05)
    with Recorded("llamacpp") as fake:
        fake.routes["/metrics"] = lambda request: eventually(lambda: request.abandoned, 600) and None
        probe = await (await connect("llamacpp", fake.url, "smollm2")).probe()
    assert (probe.slots, probe.models["smollm2"].context, probe.load) == (4, 2048, None)


@every_kind
@pytest.mark.parametrize("status", [502, 503])
async def test_an_engine_that_is_loading_or_dead_behind_a_proxy_is_down(connect, fake, kind, status):
    fake.answer = lambda _: as_json({"error": {"message": "Loading model"}}, status)
    with pytest.raises(BackendError, match=f"answers {status}"):
        await (await connect(kind, fake.url)).probe()


async def test_a_restarted_engine_is_described_anew(connect):
    with Recorded("vllm") as fake:
        engine = await connect("vllm", fake.url, "smollm2")
        await engine.probe()
        fake.routes["/health"] = lambda _: as_text("", 503)
        with pytest.raises(BackendError):
            await engine.probe()
        fake.routes = {"/v1/models": lambda _: as_json({"data": [{"id": "smollm2", "max_model_len": 512}]})}
        assert (await engine.model()).context == 512


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llamacpp"])
async def test_a_name_that_is_not_listed_stops_only_the_engine_that_would_refuse_it(connect, kind):
    with Recorded(kind) as fake:
        probe = await (await connect(kind, fake.url, "org/other")).probe()
    advice = "The engine lists `smollm2`. If it calls `org/other` something else, set `served_name`."
    model = probe.models["org/other"]
    assert (model.problem, list(probe.warnings)) == ((advice, []) if kind == "vllm" else (None, [advice]))
    assert model.context == (None if kind == "vllm" else 2048)


@pytest.mark.parametrize(
    ("listed", "shown"),
    [
        ("/srv/models/qwen", "`.../qwen`"),
        ("a\n\x1b[2Jb", "a name that cannot be shown"),
        ("m" * 201, "a name that cannot be shown"),
    ],
)
async def test_advice_neither_quotes_unsafe_names_nor_passes_off_a_paths_end_as_the_name(connect, fake, listed, shown):
    fake.routes["/v1/models"] = lambda _: as_json({"data": [{"id": listed}]})
    model = await (await connect("vllm", fake.url)).model()
    assert model.problem.startswith(f"The engine lists {shown}. ")


@pytest.mark.parametrize(
    ("kind", "path", "answer", "inputs"),
    [
        ("llamacpp", "/props", {"modalities": {"vision": True, "audio": False}}, {"text", "image"}),
        ("sglang", "/model_info", {"has_image_understanding": True}, {"text", "image", "video"}),
        ("openai", "/v1/models", {"data": [{"id": "m", "owned_by": "paceline", "inputs": ["text"]}]}, {"text"}),
    ],
)
async def test_inputs(connect, fake, kind, path, answer, inputs):
    fake.routes[path] = lambda _: as_json(answer)
    assert (await (await connect(kind, fake.url)).model()).inputs == inputs


async def test_a_model_that_another_paceline_cannot_serve_is_down(connect, fake):
    fake.routes["/v1/models"] = lambda _: as_json({"data": [{"id": "m", "owned_by": "paceline", "up": False}]})
    assert "cannot serve" in (await (await connect("openai", fake.url)).model()).problem


async def test_a_sleeping_vllm_is_down_until_it_is_woken(connect):
    state = {"is_sleeping": True}
    with Recorded("vllm") as fake:
        fake.routes["/is_sleeping"] = lambda _: as_json(state)
        engine = await connect("vllm", fake.url, "smollm2")
        assert "POST /wake_up" in (await engine.model()).problem
        state["is_sleeping"] = False
        assert (await engine.model()).problem is None


@pytest.mark.parametrize("name", ["sql", "base:sql"])
async def test_an_sglang_adapter_is_sent_under_the_name_that_applies_it(connect, fake, name):
    cards = [{"id": "base", "max_model_len": 2048}, {"id": "sql", "parent": "base", "max_model_len": None}]
    fake.routes["/v1/models"] = lambda _: as_json({"data": cards})
    engine = await connect("sglang", fake.url, name)
    probe = await engine.probe()
    await engine.send()
    assert (probe.models[name], list(probe.warnings)) == (ServedModel(2048), [])
    assert fake.posts[0].body["model"] == "base:sql"
