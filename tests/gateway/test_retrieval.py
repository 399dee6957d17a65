"""Rerank, tokenize and embeddings of messages, through a gateway in front of two fakes."""

from types import SimpleNamespace

import httpx
import pytest

from tests.support.fakes.server import Fake, as_json

DOCUMENTS = ["a car", "a cat", "a cup"]
RERANK = {"model": "m", "query": "a pet", "documents": DOCUMENTS}
SCORES = [-4.5, 2.0, -0.5]
RANKED = [{"index": index, "relevance_score": SCORES[index]} for index in (1, 2, 0)]
UNSORTED = sorted(RANKED, key=lambda result: result["index"])
REPLIES = {
    "vllm": {
        "id": "rerank-1",
        "usage": {"total_tokens": 12},
        "results": [result | {"document": {"text": DOCUMENTS[result["index"]]}} for result in RANKED],
    },
    "sglang": [
        {"index": index, "score": score, "document": DOCUMENTS[index], "meta_info": {"prompt_tokens": 4}}
        for index, score in enumerate(SCORES)
    ],
    "llamacpp": {"object": "list", "usage": {"prompt_tokens": 12, "total_tokens": 12}, "results": UNSORTED},
}


@pytest.fixture(scope="module")
def running(module_rig):
    first, spare = module_rig.enter_context(Fake()), module_rig.enter_context(Fake())
    patient = {"kind": "openai", "health": {"failures": 100}}
    backends = {"first": patient | {"url": first.url}, "spare": patient | {"url": spare.url, "role": "overflow"}}
    variant = {"checkpoint": "m", "backends": list(backends)}
    gateway = module_rig.gateway({"backends": backends, "models": {"m": {"variants": {"only": variant}}}})

    def post(path, body):
        return httpx.post(gateway.url + path, json=body, timeout=60)

    return SimpleNamespace(first=first, spare=spare, gateway=gateway, post=post)


@pytest.fixture
def fleet(running):
    for fake in (running.first, running.spare):
        fake.routes.clear()
        fake.received.clear()
    return running


def answer(fake, name, document, status=200):
    fake.routes[f"/{name}"] = fake.routes[f"/v1/{name}"] = lambda _: as_json(document, status)


def prompt_tokens(fleet):
    return fleet.gateway.metric("paceline_tokens_total", model="m", type="prompt")


@pytest.mark.parametrize("engine", REPLIES)
def test_a_ranking_has_one_shape_and_its_tokens_are_counted(fleet, engine):
    answer(fleet.first, "rerank", REPLIES[engine])
    before = prompt_tokens(fleet)
    reply = fleet.post("/v1/rerank", RERANK | {"top_n": 2}).json()
    assert reply.pop("id").startswith("rerank-")
    assert reply == {"model": "m", "results": RANKED[:2], "usage": {"prompt_tokens": 12, "total_tokens": 12}}
    assert prompt_tokens(fleet) == before + 12


def test_documents_may_be_objects_and_come_back_on_request(fleet):
    answer(fleet.first, "rerank", REPLIES["llamacpp"])
    documents = [{"text": text} for text in DOCUMENTS]
    reply = fleet.post("/v1/rerank", RERANK | {"documents": documents, "return_documents": True, "top_n": 9}).json()
    assert [result["document"]["text"] for result in reply["results"]] == ["a cat", "a cup", "a car"]
    assert {"documents": DOCUMENTS, "top_n": 3}.items() <= fleet.first.posts[0].body.items()


@pytest.mark.parametrize(
    ("document", "status"),
    [
        ({"detail": "Not Found"}, 404),
        ({"error": {"message": "This server does not support reranking."}}, 501),
        ({"results": []}, 200),
        ({"results": [{"index": 3, "relevance_score": 1}]}, 200),
        ({"results": [{"index": 0, "relevance_score": None}]}, 200),
        ({"results": [RANKED[0], RANKED[0]]}, 200),
    ],
)
def test_a_target_that_gives_no_ranking_is_passed_over(fleet, document, status):
    answer(fleet.first, "rerank", document, status)
    answer(fleet.spare, "rerank", REPLIES["vllm"])
    assert fleet.post("/v1/rerank", RERANK).json()["results"] == RANKED
    assert len(fleet.first.posts) == 1


@pytest.mark.parametrize(("path", "body"), [("/v1/rerank", RERANK), ("/tokenize", {"model": "m", "prompt": "Hi"})])
def test_an_endpoint_that_no_target_has_is_the_clients_error(fleet, path, body):
    response = fleet.post(path, body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "unsupported_request")


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/v1/rerank", RERANK | {"query": ""}, "query"),
        ("/v1/rerank", RERANK | {"query": ["a"]}, "query"),
        ("/v1/rerank", RERANK | {"documents": []}, "documents"),
        ("/v1/rerank", RERANK | {"documents": "a"}, "documents"),
        ("/v1/rerank", RERANK | {"documents": ["a", {"text": 1}]}, "documents"),
        ("/v1/rerank", RERANK | {"top_n": 0}, "top_n"),
        ("/v1/rerank", RERANK | {"top_n": True}, "top_n"),
        ("/v1/rerank", RERANK | {"return_documents": "yes"}, "return_documents"),
        ("/tokenize", {"model": "m"}, "prompt"),
        ("/tokenize", {"model": "m", "prompt": "a", "messages": [{"role": "user"}]}, "prompt"),
        ("/tokenize", {"model": "m", "messages": ["a"]}, "messages"),
        ("/tokenize", {"model": "m", "prompt": "a", "add_special_tokens": 1}, "add_special_tokens"),
        ("/v1/embeddings", {"model": "m", "messages": []}, "messages"),
        ("/v1/embeddings", {"model": "m"}, "input"),
    ],
)
def test_a_bad_request_names_its_field_and_reaches_no_engine(fleet, path, body, param):
    response = fleet.post(path, body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert not fleet.first.posts


def test_tokens_have_one_shape_and_cost_nothing(fleet):
    answer(fleet.first, "tokenize", {"tokens": []})  # llama-server's answer to a `prompt`
    answer(fleet.spare, "tokenize", {"tokens": [1, 5]})
    before = prompt_tokens(fleet)
    reply = fleet.post("/tokenize", {"model": "m", "prompt": "Hi"}).json()
    assert reply == {"count": 2, "tokens": [1, 5], "max_model_len": None}
    assert fleet.spare.posts[0].body == {"model": "m", "prompt": "Hi", "add_special_tokens": True}
    assert prompt_tokens(fleet) == before


def test_embeddings_of_messages_reach_the_engine_as_they_are(fleet):
    vectors = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}
    answer(fleet.first, "embeddings", vectors)
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    request = {"model": "m", "messages": [{"role": "user", "content": [picture]}]}
    assert fleet.post("/v1/embeddings", request).json() == vectors
    assert fleet.first.posts[0].body == request
