"""The built-in model, which has trained weights."""

import json

import pytest

from testbed.servers import eventually, http
from tests.openvino.support import embedded, model, part

pytestmark = pytest.mark.slow  # The first run downloads the model.

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def gateway(module_rig):
    models = {name: model(f"builtin/smollm2-{name}", "cpu") for name in ("int8", "int4")}
    models["twin"] = models["int8"]
    return module_rig.gateway({"backends": {"cpu": embedded(max_concurrency=2)}, "models": models})


def complete(gateway, prompt, **fields):
    return gateway.post("/v1/completions", {"model": "int8", "prompt": prompt, "max_tokens": 3, **fields}).json()


@pytest.mark.parametrize("name", ["int8", "int4", "twin"])
def test_both_variants_know_paris(gateway, name):
    assert "Paris" in gateway.chat(QUESTION, name, max_tokens=10).json()["choices"][0]["message"]["content"]


def test_models_share_a_worker_and_the_gateway_loads_no_engine(gateway):
    server, *children = gateway.family()
    assert sum(child.cmdline()[-1].endswith("worker.main") for child in children) == 2
    assert not [region.path for region in server.memory_maps() if "libopenvino" in region.path]


def test_eos_ends_an_answer_unless_told_otherwise(gateway):
    def run(**fields):
        reply = gateway.chat(QUESTION, "int4", max_tokens=14, **fields).json()
        return reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]

    assert run(stop="ance") == (4, "stop")
    assert run() == (8, "stop")
    assert run(ignore_eos=True) == run(min_tokens=14) == (14, "length")


def test_text_completions_take_several_prompts_token_ids_and_echo(gateway):
    reply = complete(gateway, ["The capital of France is", [504, 3575, 282, 4649, 314]], echo=True)
    assert [choice["text"][:30] for choice in reply["choices"]] == ["The capital of France is Paris"] * 2
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (10, 6)
    assert "vocabulary" in complete(gateway, [10**9])["error"]["message"]


def test_characters_that_take_several_tokens_arrive_whole(gateway):
    assert "週末" in complete(gateway, "週末, " * 6 + "週末,", max_tokens=8)["choices"][0]["text"]


def test_a_prompt_past_the_context_is_refused_not_cut(gateway):
    assert complete(gateway, "1" * 9000)["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("penalty", "reward"), [("presence_penalty", -2), ("frequency_penalty", -2), ("repetition_penalty", 0.5)]
)
def test_penalties_reduce_repetition(gateway, penalty, reward):
    def distinct_words(value):
        reply = complete(gateway, "Once upon a time", max_tokens=32, min_tokens=32, **{penalty: value})
        return len(set(reply["choices"][0]["text"].split()))

    assert distinct_words(1.5) > distinct_words(reward)


def test_logprobs_are_those_of_the_chosen_tokens(gateway):
    (choice,) = gateway.chat(QUESTION, "int8", logprobs=True).json()["choices"]
    assert "".join(entry["token"] for entry in choice["logprobs"]["content"]) == choice["message"]["content"]
    assert all(-2 < entry["logprob"] < 0 for entry in choice["logprobs"]["content"])


def test_a_final_message_can_be_continued(gateway):
    messages = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "The capital of France is"}]
    reply = gateway.chat(model="int8", messages=messages, continue_final_message=True).json()
    assert reply["choices"][0]["message"]["content"].startswith(" Paris")


def test_a_template_without_tools_can_still_call_one(gateway):
    parameters = {"type": "object", "properties": {"city": {"enum": ["Rome", "Paris"]}}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "weather", "parameters": parameters}}
    reply = gateway.chat("The weather in Paris?", "int8", tools=[tool], tool_choice=tool, max_tokens=60).json()
    assert json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]) == {"city": "Paris"}


def test_a_text_model_refuses_an_image(gateway):
    response = gateway.chat([part("small.png")], "int8")
    assert (response.status_code, "image" in response.text) == (400, True)


def test_a_client_that_leaves_stops_the_generation(gateway):
    def busy():
        return any(child.cpu_percent(0.2) > 0 for child in gateway.family()[1:])

    body = {"model": "int8", "prompt": "Once", "max_tokens": 8000, "ignore_eos": True, "stream": True}
    with http.stream("POST", gateway.url + "/v1/completions", json=body) as response:
        lines = response.iter_lines()
        next(lines)
        eventually(busy)
    eventually(lambda: not busy())
