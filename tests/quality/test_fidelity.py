"""`paceline eval --fidelity`, through a real gateway."""

import json
import math
import stat
from pathlib import Path

import pytest

from loadtests.records.fidelity import read_agreements
from tests.quality.word_engine import REPLY_WORDS, Build, WordEngine

MODELS = ["org/full", "org/small"]
PROMPTS = [f"Secret question {number}" for number in range(4)]
PLACES = REPLY_WORDS + 1  # The end of the turn is a token too.
WEATHER = {
    "name": "weather",
    "parameters": {"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["city"]},
}


def configured(engine, *variants):
    backends = {"e": {"kind": "openai", "url": engine.url}}
    listed = {name: {"checkpoint": f"org/{name}", "backends": ["e"]} for name in variants}
    return {"backends": backends, "models": {"m": {"variants": listed}}}


@pytest.fixture(scope="module")
def shared_engine(module_rig):
    return module_rig.enter_context(WordEngine(MODELS))


@pytest.fixture(scope="module")
def gateway(module_rig, shared_engine):
    return module_rig.gateway(configured(shared_engine, "full", "small"))


@pytest.fixture
def engine(shared_engine):
    shared_engine.received.clear()
    shared_engine.builds = {"org/full": Build(), "org/small": Build(strays_every=5)}
    return shared_engine


@pytest.fixture
def compare(run, gateway, engine):
    def compare(*flags, prompts=PROMPTS, url=gateway.url, code=0):
        Path("mine.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))
        return json.loads(run("--fidelity", "--url", url, "--prompts", "mine.jsonl", "--json", *flags, code=code).out)

    return compare


def notices(summary):
    return " ".join(summary["notices"])


def test_every_token_is_compared_after_the_references_own_text(compare, engine):
    summary = compare()
    (row,) = summary["fidelity"]
    assert (row["target"], row["reference"], row["method"]) == ("m:small", "m:full", "teacher_forced")
    assert (row["tokens"], row["top1_agreement"]) == (4 * PLACES, 17 / 21)
    assert row["interval"][0] < 17 / 21 < row["interval"][1] < row["noise_floor"] == 1

    # The two differ only where the target strays.
    shares = [0.6 + place / 100 for place in (5, 10, 15, 20)]
    divergences = [p * math.log(p / 0.3) + (0.9 - p) * math.log((0.9 - p) / 0.6) for p in shares]
    assert row["kl_divergence"] == pytest.approx(sum(divergences) / REPLY_WORDS)
    assert summary["noise_floors"][0]["kl_divergence"] == pytest.approx(0)
    assert {request.body["temperature"] for request in engine.posts} == {0}
    assert [path.name for path in Path().iterdir()] == ["mine.jsonl"]


@pytest.mark.parametrize("side", MODELS)
@pytest.mark.parametrize(
    ("traits", "has_difference"),
    [
        ({"logprobs": "chosen"}, True),
        ({"logprobs": "placeholders"}, False),
        ({"logprobs": "none"}, False),
        ({"logprobs": "none", "echoes": True}, False),
    ],
)
def test_the_agreement_is_the_same_whatever_else_an_engine_gives(compare, engine, side, traits, has_difference):
    vars(engine.builds[side]).update(traits)
    (row,) = compare(prompts=PROMPTS[:2])["fidelity"]
    assert (row["method"], row["tokens"], row["top1_agreement"]) == ("teacher_forced", 2 * PLACES, 17 / 21)
    assert row["kl_divergence"] is None
    assert row["logprob_difference"] == (0 if has_difference else None)


@pytest.mark.parametrize("side", MODELS)
def test_an_engine_that_cannot_continue_a_reply_is_compared_to_the_first_difference(compare, engine, side):
    vars(engine.builds[side]).update(continues=False, logprobs="none")
    summary = compare(prompts=PROMPTS[:2])
    (row,) = summary["fidelity"]
    assert (row["method"], row["tokens"], row["top1_agreement"]) == ("first_difference", 2 * 5, 4 / 5)
    assert "first_difference" in [floor["method"] for floor in summary["noise_floors"]]
    assert "does not continue a given reply" in notices(summary)


def test_another_template_is_pointed_out(compare, engine):
    assert compare()["fidelity"][0]["counted_differently"] == []
    engine.builds["org/small"].template_tokens = 7
    summary = compare()
    assert summary["fidelity"][0]["counted_differently"] == [1, 2, 3, 4]
    assert "chat templates probably differ. Prompt 1 has 10 tokens against 8." in notices(summary)


def test_another_tokenizer_is_refused_before_any_prompt_is_sent(compare, engine):
    engine.builds["org/small"].counts_characters = True
    summary = compare(code=2)
    assert summary["fidelity"] == []
    assert "m:small was not compared: its tokenizer is not that of m:full" in notices(summary)
    assert not any(b"Secret" in request.raw for request in engine.posts)


@pytest.mark.parametrize(
    ("arguments", "valid", "same"),
    [
        ('{"days":2,"city":"Oslo"}', 1, 1),
        ('{"city": "Rome"}', 1, 0),
        ('{"city": "Oslo", "days": "2"}', 0, 0),
        (None, 0, 0),
    ],
)
def test_tool_calls_are_held_against_their_schema_and_the_reference(compare, engine, arguments, valid, same):
    engine.builds["org/small"].arguments = arguments
    (row,) = compare(prompts=[{"prompt": "Rain?", "tools": [WEATHER]}])["fidelity"]
    assert (row["valid_calls"]["share"], row["same_calls"]["share"], row["top1_agreement"]) == (valid, same, None)


def test_a_later_build_is_compared_with_the_stored_reference(compare, engine, rig):
    assert compare("--target", "m:full", "--out", "kept")["fidelity"] == []
    reference = Path("kept/reference.jsonl")
    assert stat.S_IMODE(reference.stat().st_mode) == 0o600

    engine.received.clear()
    without_reference = rig.gateway(configured(engine, "small"))
    summary = compare("--out", "kept", url=without_reference.url)
    (row,) = summary["fidelity"]
    assert (row["reference"], row["top1_agreement"], row["noise_floor"]) == ("m:full", 17 / 21, 1)
    assert not engine.calls_to("org/full")
    assert summary == json.loads(Path("kept/summary.json").read_text())
    assert [one.top1_agreement for one in read_agreements(Path("kept"))] == [17 / 21, 1]
    assert [path for path in Path("kept").iterdir() if '" w' in path.read_text()] == [reference]


def test_the_same_name_on_another_kind_of_engine_is_another_build(compare, engine, rig):
    compare("--target", "m:full", "--out", "kept")
    engine.builds["org/full"].strays_every = 10
    config = configured(engine, "full")
    config["backends"]["e"]["kind"] = "vllm"
    (row,) = compare("--out", "kept", url=rig.gateway(config).url)["fidelity"]
    assert (row["target"], row["engine"], row["top1_agreement"]) == ("m:full", "vllm", 19 / 21)


def test_a_second_run_asks_only_what_failed(compare, engine):
    engine.builds["org/small"].fails_on = PROMPTS[1]
    summary = compare("--out", "kept", code=1)
    assert (summary["complete"], summary["fidelity"][0]["missing"]) == (False, 1)
    assert "1 prompts failed" in notices(summary)
    assert not any("Secret" in path.read_text() for path in Path("kept").iterdir())

    engine.builds["org/small"].fails_on = None
    engine.received.clear()
    assert compare("--out", "kept")["fidelity"][0]["tokens"] == 4 * PLACES
    assert {request.body["messages"][0]["content"] for request in engine.posts} == {PROMPTS[1]}


def test_one_checkpoint_is_compared_across_its_engines(compare, engine, rig):
    other = rig.enter_context(WordEngine(MODELS))
    other.builds["org/full"].strays_every = 10
    config = configured(engine, "full")
    config["backends"]["other"] = {"kind": "openai", "url": other.url}
    config["models"]["m"]["variants"]["full"]["backends"].append("other")
    (row,) = compare(url=rig.gateway(config).url)["fidelity"]
    assert (row["target"], row["reference"], row["top1_agreement"]) == ("m:full@other", "m:full@e", 19 / 21)


def test_the_built_in_prompts_give_a_verdict(run, gateway, engine):
    printed = run("--fidelity", "--url", gateway.url, "--max-tokens", 5).out
    assert "m:small strays from m:full: it agrees 18.2 to 21.8 points less than the noise floor." in printed
    assert "Nothing was stored." in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompts", "mine.jsonl"], "--prompts goes with --fidelity"),
        (["--fidelity", "--thinking"], "--thinking is for questions with answers"),
        (["--fidelity", "--set", "temperature=1"], "cannot raise `temperature`"),
        (["--fidelity", "--prompts", "mine.jsonl"], "prompt 1: a tool's `parameters` are no schema"),
    ],
)
def test_bad_usage_is_named(run, gateway, caplog, flags, message):
    Path("mine.jsonl").write_text(json.dumps({"prompt": "Hi", "tools": [{"name": "f", "parameters": {"type": "str"}}]}))
    run("--url", gateway.url, *flags, code=2)
    assert message in caplog.text
