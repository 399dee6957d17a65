"""Real embedding and rerank models, exported by `paceline export`, against sentence-transformers.

Both need PyTorch, so this runs only if SENTENCE_TRANSFORMERS_PYTHON names a Python that has that library.
EXPORTER_PYTHON may name one that has optimum-intel. Otherwise `paceline export` installs its own.
"""

import json
import os
import subprocess

import numpy as np
import pytest

from testbed.servers import PACELINE, eventually
from tests.openvino.support import BERT, embedded, model

REFERENCE_PYTHON = os.environ.get("SENTENCE_TRANSFORMERS_PYTHON")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not REFERENCE_PYTHON, reason="SENTENCE_TRANSFORMERS_PYTHON is not set"),
]

MODELS = {"embedder": "sentence-transformers/all-MiniLM-L6-v2", "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2"}
QUERIES = ["How many people live in Berlin?", "how do I sort a list in python", "Why do cats purr?"]
TEXTS = [
    "Berlin has about 3.7 million inhabitants, which makes it the largest city in Germany.",
    "Berlin is known for its museums and its night life.",
    "New York City is home to more than eight million people.",
    "sorted(items, key=len) returns a new list, while items.sort() works in place.",
    "def merge(left, right):\n\treturn list(heapq.merge(left, right))",
    "A cat purrs when it is content, and sometimes to calm itself when it is hurt.",
    "Dogs wag their tails.",
    "Ça va très bien, merci! 東京は大きい都市です。🙂",
    "ok",
    "The committee met again on Tuesday to go over the budget for the coming year. " * 14,
]


@pytest.fixture(scope="module")
def reference():
    command = [REFERENCE_PYTHON, BERT / "reference.py", *MODELS.values()]
    asked = json.dumps({"queries": QUERIES, "texts": TEXTS})
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONPATH": ""}
    return json.loads(subprocess.check_output(command, input=asked, text=True, env=environment))


@pytest.fixture(scope="module")
def gateway(module_rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    flags = ["--python", python] if (python := os.environ.get("EXPORTER_PYTHON")) else []
    for name, checkpoint in MODELS.items():
        subprocess.run([*PACELINE, "export", checkpoint, "--out", folder / name, *flags], check=True)
    models = {name: model(folder / name, "cpu") for name in MODELS}
    gateway = module_rig.gateway({"backends": {"cpu": embedded()}, "models": models})
    for name in MODELS:
        eventually(lambda name=name: gateway.post("/tokenize", {"model": name, "prompt": "a"}).is_success, 120)
    return gateway


def test_embeddings_point_the_same_way(gateway, reference):
    expected = reference["embeddings"]
    reply = gateway.client().embeddings.create(model="embedder", input=TEXTS)
    cosines = (np.array([item.embedding for item in reply.data]) * expected["vectors"]).sum(axis=1)
    print(f"lowest cosine: {cosines.min():.5f}")
    np.testing.assert_allclose(cosines, 1, atol=0.01)
    assert reply.usage.prompt_tokens == sum(map(len, expected["tokens"]))


@pytest.mark.parametrize("query", QUERIES)
def test_documents_come_in_the_same_order(gateway, reference, query):
    expected = reference["rankings"][QUERIES.index(query)]
    reply = gateway.post("/v1/rerank", {"model": "reranker", "query": query, "documents": TEXTS}).json()
    assert [result["index"] for result in reply["results"]] == np.argsort(expected["scores"])[::-1].tolist()
    assert reply["usage"]["prompt_tokens"] == expected["prompt_tokens"]
