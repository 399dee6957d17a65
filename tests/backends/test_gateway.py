"""Engines' differences as a client meets them, through one gateway in front of several fakes."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from testbed.servers import eventually, free_port
from tests.support.fakes.docker_model_runner import DockerModelRunner
from tests.support.fakes.fastflowlm import TAG, FastFlowLm
from tests.support.fakes.server import Fake, as_json, chat_reply

HI = [{"role": "user", "content": "Hi"}]
CHAT = "/v1/chat/completions"
PATIENT = {"health": {"timeout_s": 120}, "timeouts": {"connect_s": 120}}  # importing LiteLLM holds the gateway up
HOSTED = pytest.param("hosted", marks=pytest.mark.slow)


def start_fleet(rig, with_litellm):
    fakes = {"npu": FastFlowLm(), "mac": DockerModelRunner(["ai/smollm2:latest"]), "box": Fake()}
    fleet = SimpleNamespace(**{name: rig.enter_context(fake) for name, fake in fakes.items()})
    nowhere = f"127.0.0.1:{free_port()}"

    def model(checkpoint, *backends, **settings):
        return {"variants": {"only": {"checkpoint": checkpoint, "backends": list(backends)}}, **settings}

    spare = {"backend": "spare", "served_name": "m"}
    layered = model("org/weights", {"backend": "box", "served_name": "m"}, defaults={"top_k": 1, "seed": 1, "top_p": 1})
    layered["variants"]["only"]["defaults"] = {"top_k": 2, "seed": 2, "enable_thinking": False}
    backends = {
        "npu": {"kind": "fastflowlm", "url": fleet.npu.url},
        "mac": {"kind": "docker-model-runner", "url": fleet.mac.url},
        "box": {"kind": "openai", "url": fleet.box.url, "api_key": "sk-engine"},
        "spare": {"kind": "vllm", "url": fleet.box.url, "role": "overflow"},
        "byhand": {"kind": "sglang", "url": fleet.box.url, "role": "manual"},
        "hosted": {"kind": "litellm", "url": f"{fleet.box.url}/v1", "api_key": "sk-engine", "enabled": with_litellm},
        "asleep": {"kind": "vllm", "url": nowhere, "optional": True},
        "off": {"kind": "vllm", "enabled": False},
    }
    fleet.gateway = rig.gateway(
        {
            "backends": {name: backend | PATIENT for name, backend in backends.items()},
            "models": {
                "m": model("m", "box", "byhand", "off"),
                "layered": layered,
                "npu": model(TAG, "npu", spare),
                "npu-stop": model(TAG, "npu", defaults={"stop": ["."]}),
                "npu-by-hub-id": model("FastFlowLM/Qwen3.6-35B-A3B-NPU2", "npu"),
                "mac": model("ai/smollm2", "mac", spare),
                "unpulled": model("ai/qwen3", "mac"),
                "hosted": model("hosted_vllm/m", "hosted"),
                "away": model("m", "asleep", fallbacks=["m"]),
            },
        }
    )
    fleet.client = fleet.gateway.client(api_key="sk-client")
    return fleet


@pytest.fixture(scope="module")
def http_fleet(module_rig):
    return start_fleet(module_rig, with_litellm=False)


@pytest.fixture(scope="module")
def litellm_fleet(module_rig):
    """Its gateway takes seconds longer to start, so only slow tests use it."""
    return start_fleet(module_rig, with_litellm=True)


@pytest.fixture
def fleet(request):
    """A fleet whose fakes have forgotten the tests before."""
    is_slow = request.node.get_closest_marker("slow")
    fleet = request.getfixturevalue("litellm_fleet" if is_slow else "http_fleet")
    for fake in (fleet.npu, fleet.mac, fleet.box):
        fake.routes.clear()
        fake.received.clear()
    return fleet


def served_by(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-paceline-backend"]


def test_the_request_wins_over_the_variant_and_the_variant_over_the_model(fleet):
    fleet.gateway.chat(model="layered", top_k=3)
    sent = {"model": "m", "top_k": 3, "seed": 2, "top_p": 1, "chat_template_kwargs": {"enable_thinking": False}}
    assert sent.items() <= fleet.box.posts[0].body.items()


def test_manual_and_disabled_backends_get_no_routed_traffic(fleet):
    assert {served_by(fleet.gateway.chat()) for _ in range(6)} == {"box"}
    assert served_by(fleet.gateway.chat(model="m@byhand")) == "byhand"
    assert fleet.gateway.chat(model="m@off").status_code == 404


def test_a_model_that_is_down_falls_back_unless_pinned(fleet):
    assert fleet.gateway.chat(model="away").headers["x-paceline-model"] == "m"
    assert fleet.gateway.chat(model="away@asleep").status_code == 503


def test_the_engine_gets_its_own_key_and_the_client_none_of_its_headers(fleet):
    fleet.box.routes[CHAT] = lambda request: (
        (reply := chat_reply(request)).headers.update({"access-control-allow-origin": "*", "set-cookie": "a=b"})
        or reply
    )
    reply = fleet.client.chat.completions.with_raw_response.create(model="m", messages=HI)
    assert fleet.box.posts[0].headers["authorization"] == "Bearer sk-engine"
    assert not {"access-control-allow-origin", "set-cookie"} & set(reply.headers)


@pytest.mark.parametrize("model", ["m", HOSTED])
def test_an_error_has_no_key_and_no_folder(fleet, model):
    message = "Bad value for sk-engine in /srv/models/m/config.json"
    fleet.box.routes[CHAT] = lambda _: as_json({"object": "error", "message": message, "code": 400}, 400)
    with pytest.raises(openai.BadRequestError, match=r"Bad value for \*\*\* in config\.json"):
        fleet.client.chat.completions.create(model=model, messages=HI, stream=True)


@pytest.mark.parametrize("model", ["m", HOSTED])
def test_embeddings(fleet, model):
    data = [{"object": "embedding", "index": index, "embedding": [0.5, index]} for index in range(2)]
    usage = {"prompt_tokens": 4, "total_tokens": 4}
    fleet.box.routes["/v1/embeddings"] = lambda _: as_json(
        {"object": "list", "model": "m", "data": data, "usage": usage}
    )
    counted = fleet.gateway.metric("paceline_tokens_total", model=model, type="prompt")
    reply = fleet.client.embeddings.create(model=model, input=["a", "b"], encoding_format="float")
    assert [item.embedding for item in reply.data] == [[0.5, 0], [0.5, 1]]
    assert {"model": "m", "input": ["a", "b"]}.items() <= fleet.box.posts[0].body.items()
    assert fleet.gateway.metric("paceline_tokens_total", model=model, type="prompt") == counted + 4


@pytest.mark.parametrize("model", [HOSTED])
def test_rerank_goes_through_litellm_and_tokenize_does_not(fleet, model):
    results = [{"index": 1, "relevance_score": 0.5}]
    ranking = as_json({"results": results, "usage": {"total_tokens": 4}})
    fleet.box.routes["/v1/rerank"] = lambda _: ranking
    request = {"model": model, "query": "q", "documents": ["a", "b"], "top_n": 1, "api_base": "ignored"}
    reply = fleet.gateway.post("/v1/rerank", request).json()
    assert (reply["results"], reply["usage"]["prompt_tokens"]) == (results, 4)
    assert {"model": "m", "documents": ["a", "b"], "top_n": 1}.items() <= fleet.box.posts[0].body.items()
    assert "x-request-id" in fleet.box.posts[0].headers
    assert "does not support tokenize" in fleet.gateway.post("/tokenize", {"model": model, "prompt": "a"}).text


@pytest.mark.parametrize("model", ["npu@npu", "m", HOSTED])
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_reasoning_comes_under_both_names(fleet, model, stream):
    fleet.box.routes[CHAT] = lambda request: chat_reply(request, reasoning="Let me see.", content="Hi")
    reply = fleet.client.chat.completions.create(model=model, messages=HI, reasoning_effort="low", stream=stream)
    first, *_ = reply if stream else [reply]
    message = first.choices[0].delta if stream else first.choices[0].message
    assert message.reasoning == message.reasoning_content == "Let me see."


def test_a_request_whose_hints_are_refused_is_repeated_without_them_and_later_ones_go_without(fleet):
    refusal = as_json({"detail": "Unexpected field: ignore_eos"}, 422)
    fleet.box.routes[CHAT] = lambda request: refusal if "ignore_eos" in request.body else chat_reply(request)
    repeats = fleet.gateway.metric("paceline_failovers_total")
    replies = [fleet.gateway.chat(model="m@box", ignore_eos=True) for _ in range(2)]
    assert [served_by(reply) for reply in replies] == ["box", "box"]
    assert fleet.gateway.metric("paceline_failovers_total") == repeats + 1
    assert ["ignore_eos" in request.body for request in fleet.box.posts] == [True, False, False]


def test_fastflowlms_tool_calls_are_numbered_from_0(fleet):
    tools = [{"type": "function", "function": {"name": "f"}}]
    first, last = fleet.client.chat.completions.create(model="npu@npu", messages=HI, tools=tools, stream=True)
    assert (first.choices[0].delta.tool_calls[0].index, last.choices[0].finish_reason) == (0, "tool_calls")


def test_fastflowlm_gets_one_request_at_a_time(fleet):
    with ThreadPoolExecutor(3) as pool:
        with fleet.npu.npu:
            replies = [pool.submit(fleet.gateway.chat, model="npu@npu") for _ in range(3)]
            eventually(lambda: fleet.gateway.metric("paceline_queued_requests") == 2)
        assert [served_by(reply.result()) for reply in replies] == ["npu"] * 3
    assert fleet.npu.peak == 1


def test_what_fastflowlm_cannot_honour_goes_elsewhere_or_gets_a_400(fleet):
    assert served_by(fleet.gateway.chat(model="npu", stop=["."])) == "spare"
    for refused in (fleet.gateway.chat(model="npu@npu", stop=["."]), fleet.gateway.chat(model="npu-stop")):
        assert refused.status_code == 400 and "does not support `stop`" in refused.text
    assert not fleet.npu.posts


def test_fastflowlm_is_never_sent_an_unknown_tag(fleet):
    reply = fleet.gateway.chat(model="npu-by-hub-id")
    assert reply.status_code == 503 and "flm list" in reply.text
    assert not fleet.npu.posts


def test_fastflowlms_error_under_200_moves_the_request(fleet):
    fleet.npu.routes[CHAT] = lambda _: as_json({"error": "Failed to load the model!"})
    assert served_by(fleet.gateway.chat(model="npu")) == "spare"
    assert len(fleet.npu.posts) == 1


def test_a_request_over_10_mib_goes_past_docker_model_runner_or_gets_a_400(fleet):
    video = [{"type": "video_url", "video_url": {"url": "data:video/mp4;base64," + "A" * 10 * 2**20}}]
    assert served_by(fleet.gateway.chat(video, model="mac")) == "spare"
    refused = fleet.gateway.chat(video, model="mac@mac")
    assert refused.status_code == 400 and "10 MiB" in refused.text
    assert not fleet.mac.posts


def test_a_client_is_told_which_model_to_pull(fleet):
    reply = fleet.gateway.chat(model="unpulled")
    assert reply.status_code == 503 and "docker model pull ai/qwen3" in reply.text
