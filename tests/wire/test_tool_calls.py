import json

from hypothesis import given
from hypothesis import strategies as st

from gateway.wire.tool_calls import ToolCalls

_VALUES = st.recursive(st.text('{}" a', max_size=3), lambda inner: st.dictionaries(st.just("k"), inner), max_leaves=3)


@given(
    values=st.lists(_VALUES, min_size=1, max_size=4),
    piece_chars=st.integers(1, 30),
    own_indexes=st.booleans(),
    own_ids=st.booleans(),
    repeats_head=st.booleans(),
)
def test_calls_survive_any_numbering_and_cutting(values, piece_chars, own_indexes, own_ids, repeats_head):
    sent = [json.dumps({f"n{number}": value}) for number, value in enumerate(values)]
    calls, joined = ToolCalls(earlier_ids=["id0"]), {}
    for number, text in enumerate(sent):
        for start in range(0, len(text), piece_chars):
            delta = {"index": number * own_indexes + 1, "function": {"arguments": text[start : start + piece_chars]}}
            if repeats_head or start == 0:
                delta["id"] = f"id{number * own_ids}"
                delta["function"]["name"] = "go"
            calls.tidy_delta(delta)
            call = joined.setdefault(delta["index"], {"id": "", "name": "", "arguments": ""})
            for name, value in {"id": delta.get("id", ""), **delta["function"]}.items():
                call[name] += value
    assert {index: (call["name"], call["arguments"]) for index, call in joined.items()} == {
        index: ("go", text) for index, text in enumerate(sent)
    }
    assert len({"id0", *(call["id"] for call in joined.values())}) == len(sent) + 1
