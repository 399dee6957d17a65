import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import BackendError
from gateway.wire.assemble import MAX_REPLY_BYTES, Assembler, as_chunk
from tests.support.fakes.server import USAGE, chunk

pieces = st.lists(st.text(max_size=4), max_size=4)
generations = st.fixed_dictionaries({"reasoning": pieces, "content": pieces, "calls": st.lists(pieces, max_size=2)})


def assemble(chunks):
    assembler = Assembler()
    for one in chunks:
        assembler.add([json.dumps(one).encode()])
    return json.loads(assembler.reply())


def choices_of(generation):
    yield {"delta": {"role": "assistant", "content": None}, "finish_reason": None}
    for key in ("reasoning", "content"):
        for text in generation[key]:
            yield {"delta": {"content": None, key: text}, "logprobs": {"content": [{"token": text}]}}
    for index, arguments in enumerate(generation["calls"]):
        opening = {"index": index, "id": f"call_{index}", "function": {"name": "f", "arguments": ""}}
        for call in (opening, *({"index": index, "id": None, "function": {"arguments": text}} for text in arguments)):
            yield {"delta": {"tool_calls": [call]}, "logprobs": None}
    yield {"delta": {}, "finish_reason": "stop"}


@given(st.lists(generations, min_size=1, max_size=3), st.randoms())
def test_interleaved_choices_add_up_to_what_was_generated(generations, random):
    pending = [list(choices_of(generation)) for generation in generations]
    turns = [index for index, choices in enumerate(pending) for _ in choices]
    random.shuffle(turns)
    chunks = [chunk({}, choices=[{"index": index, **pending[index].pop(0)}]) for index in turns]

    reply = assemble([*chunks, chunk({}, choices=[], usage=USAGE)])

    assert (reply["id"], reply["object"], reply["usage"]) == ("c-1", "chat.completion", USAGE)
    for index, (choice, generation) in enumerate(zip(reply["choices"], generations, strict=True)):
        message = choice["message"]
        assert (choice["index"], choice["finish_reason"], message["role"]) == (index, "stop", "assistant")
        assert message["content"] == ("".join(generation["content"]) or (None if generation["calls"] else ""))
        assert (message.get("reasoning") or "") == "".join(generation["reasoning"])
        assert message.get("tool_calls", []) == [
            {"id": f"call_{at}", "function": {"name": "f", "arguments": "".join(arguments)}}
            for at, arguments in enumerate(generation["calls"])
        ]
        tokens = [entry["token"] for entry in (choice.get("logprobs") or {"content": []})["content"]]
        assert tokens == generation["reasoning"] + generation["content"]


@given(pieces)
def test_text_completions_keep_their_shape(texts):
    choices = [{"index": 0, "text": text, "finish_reason": None} for text in texts]
    choices.append({"index": 0, "text": "", "finish_reason": "length"})
    reply = assemble({"object": "text_completion", "choices": [choice]} for choice in choices)
    expected = {"index": 0, "text": "".join(texts), "finish_reason": "length"}
    assert reply == {"object": "text_completion", "choices": [expected]}


def test_a_plain_reply_survives_being_made_a_chunk():
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    reply = {"id": "c-1", "object": "chat.completion", "choices": [choice], "usage": USAGE}
    assert assemble([json.loads(as_chunk(json.dumps(reply).encode()))]) == reply


@pytest.mark.parametrize("reply", [b"", b"null", b"{}", b'{"choices": [1]}', b'{"choices": ["message"]}'])
def test_only_a_reply_can_be_made_a_chunk(reply):
    with pytest.raises(BackendError, match="not in OpenAI's format"):
        as_chunk(reply)


def test_an_endless_reply_is_cut_off():
    padded = b"{}" + b" " * 2**23
    with pytest.raises(BackendError, match="128 MiB"):
        Assembler().add([padded] * (MAX_REPLY_BYTES // 2**23))
