"""Reads the reply to a request for embeddings or a ranking, which comes whole."""

import msgspec
from msgspec import Raw, Struct

from gateway.wire.chunks import is_error
from loadtests.client.bad_replies import BadReply, ErrorReply
from loadtests.records.measurement import Measurement


class _Usage(Struct):
    prompt_tokens: int | None = None
    total_tokens: int | None = None  # A ranking may count only these.


class _Document(Struct):
    """Vectors are counted and not decoded, which would take the generator's time."""

    data: list[Raw] = []
    results: list[Raw] = []
    usage: _Usage | None = None


class RetrievalReply:
    """It is used like a `TimedReply`. `end` raises BadReply."""

    answer = ""

    def __init__(self, expected_results: int) -> None:
        self._expected_results = expected_results
        self._body = bytearray()
        self._usage = _Usage()

    def feed(self, data: bytes, now_s: float) -> None:
        self._body += data

    def end(self, now_s: float) -> None:
        try:
            document = msgspec.json.decode(self._body, type=_Document | list[Raw])
        except msgspec.DecodeError:
            raise BadReply("the reply held neither embeddings nor a ranking") from None
        if isinstance(document, list):  # SGLang's ranking is a bare list.
            document = _Document(results=document)
        results = len(document.data or document.results)
        if not results and is_error(bytes(self._body)):
            raise ErrorReply("error in the reply", bytes(self._body))
        if results < self._expected_results:
            raise BadReply("the reply held fewer results than were asked for")
        self._usage = document.usage or self._usage

    def measure(self, measurement: Measurement, end_s: float) -> None:
        measurement.e2e_s = round(end_s, 6)
        measurement.prompt_tokens = self._usage.prompt_tokens or self._usage.total_tokens
        measurement.output_tokens = 0
