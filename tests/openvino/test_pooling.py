"""Embeddings, rerank and tokenize on tiny checkpoints with random weights, against sentence-transformers' answers."""

import asyncio
import json
import re
import shlex
import shutil

import httpx
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.backends.base import Call, Collector
from gateway.backends.openvino.checkpoints.checkpoint import Unloadable
from gateway.backends.openvino.checkpoints.ir_folder import read_ir_folder
from gateway.backends.openvino.messages import TokenizeJob
from gateway.backends.openvino.worker.pooling.engine import batches
from gateway.backends.openvino.worker.tokenizing import tokenize
from gateway.errors import Unfit, Unreachable
from testbed.servers import eventually
from tests.openvino.support import BERT, EXACT, embedded, model, started, until

REFERENCE = json.loads((BERT / "reference.json").read_text())
TEXTS = REFERENCE["texts"]
MEAN = REFERENCE["mean_tokens"]
EMBED = {"model": "embedder", "input": TEXTS}
RERANK = {"model": "reranker", "query": REFERENCE["query"], "documents": TEXTS}
CLOSE = {"atol": 0.005}  # the weights are stored in 16 bits
POOLING = "1_Pooling/config.json"


def altered(folder, source, files):
    """A copy of a fixture with other JSON files. None removes a file."""
    copy = shutil.copytree(BERT / source, folder / source)
    for name, content in files.items():
        (copy / name).unlink()
        if content is not None:
            (copy / name).write_text(json.dumps(content))
    return copy


async def ask(backend, endpoint, **body):
    collector = Collector()
    await backend.send(Call(endpoint, {"model": "m", **body}, stream=False), collector)
    (reply,) = collector.documents
    return json.loads(reply)


def vectors(reply):
    return [item["embedding"] for item in reply["data"]]


@pytest.fixture(scope="module")
def gateway(module_rig):
    models = {name: model(BERT / name, "cpu") for name in ("embedder", "reranker")}
    gateway = module_rig.gateway({"backends": {"cpu": embedded(EXACT)}, "models": models})
    for name in models:
        eventually(lambda name=name: gateway.post("/tokenize", {"model": name, "prompt": "a"}).is_success, 120)
    return gateway


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_and_their_token_counts_are_those_of_sentence_transformers(gateway, encoding):
    reply = gateway.client().embeddings.create(**EMBED, **encoding)
    np.testing.assert_allclose([item.embedding for item in reply.data], MEAN["vectors"], **CLOSE)
    assert [item.index for item in reply.data] == [0, 1, 2, 3]
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, MEAN["tokens"]))


def test_the_printed_curl_line_suits_a_model_that_does_not_chat(gateway):
    [line] = eventually(lambda: re.findall(r"(?m)^ *curl .*", gateway.log.read_text()))
    _, url, *_, body = shlex.split(line)
    assert np.shape(vectors(httpx.post(url, content=body, timeout=60).json())) == (1, 16)


def test_texts_keep_their_places_across_batches(gateway):
    reply = gateway.post("/v1/embeddings", EMBED | {"input": TEXTS * 50}).json()
    np.testing.assert_allclose(vectors(reply), MEAN["vectors"] * 50, **CLOSE)
    results = gateway.post("/v1/rerank", RERANK | {"documents": TEXTS * 50}).json()["results"]
    scores = [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]
    np.testing.assert_allclose(scores, REFERENCE["ranking"]["scores"] * 50, **CLOSE)


@pytest.mark.parametrize("document", ["", "b", "b" * 49, "b" * 50])
def test_many_documents_shorter_than_the_query_do_not_crash_the_worker(gateway, document):
    reply = gateway.post("/v1/rerank", RERANK | {"query": "a" * 50, "documents": [document] * 41}).json()
    scores = [result["relevance_score"] for result in reply["results"]]
    assert scores == [pytest.approx(scores[0], abs=1e-5)] * 41


def test_empty_texts_have_vectors(gateway):
    assert np.shape(vectors(gateway.post("/v1/embeddings", EMBED | {"input": ["", ""]}).json())) == (2, 16)


def test_fewer_dimensions_are_scaled_to_unit_length_again(gateway):
    (vector,) = vectors(gateway.post("/v1/embeddings", EMBED | {"input": TEXTS[0], "dimensions": 8}).json())
    start = np.array(MEAN["vectors"][0][:8])
    np.testing.assert_allclose(vector, start / np.linalg.norm(start), **CLOSE)


def test_the_ranking_is_that_of_sentence_transformers(gateway):
    reply = gateway.post("/v1/rerank", RERANK | {"top_n": 3}).json()
    best = np.argsort(REFERENCE["ranking"]["scores"])[::-1][:3].tolist()
    assert [result["index"] for result in reply["results"]] == best
    assert reply["usage"]["prompt_tokens"] == REFERENCE["ranking"]["prompt_tokens"]


def test_a_text_may_fill_the_context_but_is_never_cut(gateway):
    """Each letter is a token. The embedder adds two, and its limit is below its positions. The reranker adds three."""
    for path, request, tokens in (
        ("/v1/embeddings", lambda extra: EMBED | {"input": ["a", "b" * (62 + extra)]}, 64),
        ("/v1/rerank", lambda extra: RERANK | {"query": "a" * 50, "documents": ["a", "b" * (75 + extra)]}, 128),
    ):
        assert gateway.post(path, request(0)).status_code == 200
        error = gateway.post(path, request(1)).json()["error"]
        assert error["code"] == "context_length_exceeded"
        assert f"[1]` has {tokens + 1}." in error["message"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/v1/embeddings", EMBED | {"input": [[5, 6]]}, "not as token ids"),
        ("/v1/embeddings", EMBED | {"input": ["a"] * 2049}, "at most 2048 texts"),
        ("/v1/embeddings", EMBED | {"input": ["a " * 100_000]}, "has more than 64"),
        ("/v1/embeddings", EMBED | {"dimensions": 17}, "at most 16"),
        ("/v1/embeddings", EMBED | {"dimensions": 0}, "`dimensions` is not valid"),
        ("/v1/embeddings", EMBED | {"encoding_format": "hex"}, "`encoding_format` is not valid"),
        ("/v1/embeddings", EMBED | {"truncate_prompt_tokens": 8}, "does not support `truncate_prompt_tokens`"),
        ("/v1/embeddings", {"model": "embedder", "messages": [{"role": "user"}]}, "does not support `messages`"),
        ("/v1/embeddings", EMBED | {"model": "reranker"}, "it is a model for /v1/rerank"),
        ("/v1/rerank", RERANK | {"model": "embedder"}, "it is a model for /v1/embeddings"),
        ("/v1/rerank", RERANK | {"query": "a " * 100_000}, "`query` has more than 128"),
        ("/v1/rerank", RERANK | {"query": " "}, "`query` has no tokens"),
        ("/v1/rerank", RERANK | {"documents": [{"content": []}]}, "not as parts"),
        ("/v1/completions", {"model": "embedder", "prompt": "a"}, "it is a model for /v1/embeddings"),
        ("/tokenize", {"model": "embedder", "messages": [{"role": "user"}]}, "no chat template"),
    ],
)
def test_what_the_engine_cannot_do_is_refused_by_name(gateway, path, body, words):
    response = gateway.post(path, body)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize(("name", "context"), [("embedder", 64), ("reranker", 128)])
def test_tokens_are_those_of_transformers_and_may_exceed_the_context(gateway, name, context):
    def tokenized(prompt, **fields):
        return gateway.post("/tokenize", {"model": name, "prompt": prompt, **fields}).json()

    tokens = MEAN["tokens"][2]
    assert tokenized(TEXTS[2]) == {"tokens": tokens, "count": len(tokens), "max_model_len": context}
    assert tokenized("a " * 500, add_special_tokens=False)["count"] == 500


def test_a_tokenizer_that_stops_at_a_limit_gives_no_count():
    def encode(text, add_special_tokens):
        return [1] * min(8, len(text))

    assert json.loads(tokenize(TokenizeJob(0, "a" * 7, True), encode, context=4))["tokens"] == [1] * 7
    with pytest.raises(Unfit, match="8 tokens or more"):
        tokenize(TokenizeJob(0, "a" * 9, True), encode, context=4)


@given(st.lists(st.integers(1, 5000), max_size=100))
def test_batches_hold_each_text_once_and_are_bounded(lengths):
    groups = batches(lengths)
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    assert all(lengths[group[0]] == min(lengths[index] for index in group) for group in groups)
    assert all(len(group) == 1 or len(group) * max(lengths[index] for index in group) <= 2048 for group in groups)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flag"),
    [({"pooling_mode_cls_token": True}, "cls_token"), ({"pooling_mode": "lasttoken"}, "lasttoken")],
)
async def test_pooling_follows_the_checkpoint(tmp_path, settings, flag):
    async with started(str(altered(tmp_path, "embedder", {POOLING: settings})), properties=EXACT) as backend:
        reply = await ask(backend, "embeddings", input=TEXTS)
    np.testing.assert_allclose(vectors(reply), REFERENCE[flag]["vectors"], **CLOSE)


@pytest.mark.parametrize(
    ("source", "files", "words"),
    [
        ("embedder", {"modules.json": None}, "does not say how it pools"),
        ("embedder", {"modules.json": {}}, "modules.json cannot be read"),
        ("embedder", {"modules.json": [{"type": "m.Pooling"}, {"type": "m.Dense"}]}, "has a Dense module"),
        ("embedder", {POOLING: None}, "1_Pooling/config.json is missing"),
        ("embedder", {POOLING: {"pooling_mode_max_tokens": True}}, "pools by `max_tokens`"),
        ("embedder", {POOLING: {"pooling_mode_cls_token": True, "pooling_mode_lasttoken": True}}, "cls_token.lastt"),
        ("reranker", {"config.json": {"architectures": ["BertForSequenceClassification"]}}, "several labels"),
    ],
)
def test_a_model_whose_results_would_be_wrong_does_not_load(tmp_path, source, files, words):
    with pytest.raises(Unloadable, match=words):
        read_ir_folder(altered(tmp_path, source, files))


@pytest.mark.slow
async def test_jobs_take_turns_and_end_with_their_client_or_their_worker():
    async with started(str(BERT / "embedder")) as backend:
        (worker,) = [child for child in psutil.Process().children() if "worker.main" in " ".join(child.cmdline())]
        runner = backend._runners[0]

        async def submit(texts):
            open_jobs = runner.engine_load.running + runner.engine_load.waiting
            job = asyncio.create_task(ask(backend, "embeddings", input=["a" * 60] * texts))
            await until(lambda: runner.engine_load.running + runner.engine_load.waiting > open_jobs)
            return job

        worker.suspend()  # so that both jobs are open together
        large, small = await submit(2048), await submit(1)
        worker.resume()
        await small
        assert not large.done()

        large.cancel()
        await asyncio.wait([large])
        await ask(backend, "embeddings", input="a")
        assert runner.worker()._last_report.running == 0  # The worker has dropped the large job.

        worker.suspend()
        doomed = await submit(1)
        worker.kill()
        with pytest.raises(Unreachable, match="killed by SIGKILL"):
            await doomed
