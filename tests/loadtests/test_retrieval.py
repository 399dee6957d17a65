"""Load on the endpoints for embeddings and reranking."""

import json

import pytest

from loadtests.client.bad_replies import BadReply
from loadtests.client.retrieval import RetrievalReply
from loadtests.records.measurement import Measurement
from loadtests.workload.profile import Objective
from loadtests.workload.script import Script
from tests.loadtests.support import web_server, workload


def measured(body):
    reply = RetrievalReply(expected_results=2)
    reply.feed(body.encode(), 0.1)
    reply.end(0.2)
    measurement = Measurement(target="t")
    reply.measure(measurement, 0.2)
    return measurement


@pytest.mark.parametrize(
    ("body", "tokens"),
    [
        ('{"data": [{"embedding": [0.5]}, {"embedding": "AAAA"}], "usage": {"prompt_tokens": 7}}', 7),
        ('{"results": [{"index": 1}, {"index": 0}], "usage": {"total_tokens": 7}}', 7),
        ('[{"index": 1, "score": 0.9}, {"index": 0, "score": 0.1}]', None),
    ],
)
def test_a_reply_gives_its_time_and_tokens(body, tokens):
    measurement = measured(body)
    assert (measurement.e2e_s, measurement.prompt_tokens, measurement.ttft_s) == (0.2, tokens, None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"data": [{"embedding": [0.5]}]}', "fewer results"),
        ('{"error": {"message": "no pooling"}}', "no pooling"),
        ('{"data": [', "neither embeddings nor a ranking"),
    ],
)
def test_a_reply_that_did_not_do_the_work_has_failed(body, cause):
    with pytest.raises(BadReply, match=cause):
        measured(body)


def test_own_prompts_are_the_texts_and_the_objective_covers_the_whole_reply(write):
    profile = write("p.yaml", "endpoint: rerank\ntexts: 2\nsalt: false")
    played = workload("--profile", profile, "--prompts", write("a.txt", "one\ntwo\nthree"))
    (turn,) = Script(played, "0", "s").conversation(0)
    assert sorted([turn.fields["query"], *turn.fields["documents"]]) == ["one", "three", "two"]
    assert played.profile.objective == Objective(e2e_s=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("endpoint", "fields", "results", "count"),
    [("embeddings", ["model", "input"], "data", 16), ("rerank", ["model", "query", "documents"], "results", 20)],
)
def test_a_profile_measures_its_endpoint(bench, out, endpoint, fields, results, count):
    bodies = []

    def answer(request):
        if request.path != f"/v1/{endpoint}":
            return 200, '{"data": [{"id": "m"}]}'
        bodies.append(json.loads(request.body))
        return 200, json.dumps({results: [{"index": n} for n in range(count)], "usage": {"prompt_tokens": 99}})

    with web_server(answer) as url:
        bench("--profile", endpoint, "--target", f"m={url}", "--rate", 5)
    assert [list(body) for body in bodies] == [fields] * 5
    assert len({text for body in bodies for text in body[fields[-1]]}) == 5 * count
    (target,) = out.json("summary")["targets"]
    assert (target["requests"], target["failed"], target["mean_prompt_tokens"]) == (5, 0, 99)
