import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import BackendError
from gateway.wire.sse import MAX_EVENT_BYTES, EventParser, encode_events

documents = st.lists(st.text().map(lambda text: json.dumps({"text": text}, ensure_ascii=False).encode()), max_size=6)
cuts = st.lists(st.integers(0, 400))
OTHER_LINES = [b"", b":", b": keep-alive", b"event: message", b"id: 7", b"retry: 10"]


def parse(stream, cuts=()):
    parser = EventParser()
    edges = sorted({0, len(stream), *(cut % (len(stream) + 1) for cut in cuts)})
    return [event for a, b in itertools.pairwise(edges) for event in parser.feed(stream[a:b])] + parser.flush()


@given(documents, cuts, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sampled_from([b"data:", b"data: "]), st.data())
def test_events_are_the_same_however_they_are_framed_and_divided(documents, cuts, newline, field, data):
    lines = [line for one in documents for line in (data.draw(st.sampled_from(OTHER_LINES)), field + one, b"")]
    assert parse(b"".join(line + newline for line in lines), cuts) == documents


@given(st.lists(st.sampled_from([b"data:", b"\r", b"\n", b" ", b"{", b":", b"x", "é".encode()])).map(b"".join), cuts)
def test_any_bytes_read_the_same_whole_and_divided(stream, cuts):
    assert parse(stream, cuts) == parse(stream) == parse(stream, range(len(stream)))


@given(documents.filter(bool), cuts)
def test_what_we_write_reads_back(documents, cuts):
    assert parse(encode_events(documents), cuts) == documents


def test_an_event_leaves_as_soon_as_its_blank_line_comes():
    parser = EventParser()
    assert [parser.feed(piece) for piece in (b"data: 1\n", b"\ndata: 2", b"\r\n\r")] == [[], [b"1"], [b"2"]]


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b'data: {"a":\ndata: 1}\n\n', [b'{"a": 1}']),
        (b"data: 1\n\ndata: [DONE]", [b"1", b"[DONE]"]),
        (b'data: 1\n\n{"error":"text"}', [b"1", b'{"error":"text"}']),
    ],
    ids=["several data lines", "no blank line at the end", "OpenVINO Model Server's bare error"],
)
def test_irregular_streams(stream, events):
    assert parse(stream) == events


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=["line", "event"])
def test_endless_input_is_cut_off(piece):
    parser = EventParser()
    with pytest.raises(BackendError, match="16 MiB"):
        for _ in range(MAX_EVENT_BYTES // 2**20 + 1):
            parser.feed(piece)
