"""OpenVINO GenAI's embedding and rerank pipelines. Both cut a long text in silence, and neither counts tokens."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import openvino_genai as genai

from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.messages import EmbeddingJob, RerankJob
from gateway.backends.openvino.request.pooling import MAX_TEXTS, EmbeddingFields
from gateway.backends.openvino.worker.tokenizing import is_cut
from gateway.errors import ClientError, ContextExceeded

_MAX_CHARS_PER_TOKEN = 100  # A longer text is refused untokenised. BERT's unknown token stands for up to this many.

_Job = TypeVar("_Job", EmbeddingJob, RerankJob)
_Result = TypeVar("_Result")


class PoolingModel(ABC, Generic[_Job, _Result]):
    """A job has a list of texts, and the model has a result for each."""

    def __init__(self, tokenizer: Any, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        return _ids(self._tokenizer.encode(text, add_special_tokens=add_special_tokens))

    @abstractmethod
    def warm_up(self) -> None: ...

    @abstractmethod
    def count_tokens(self, job: _Job) -> list[int]:
        """How many tokens the model reads for each text. Raises ClientError if it cannot serve the job."""

    @abstractmethod
    def run(self, job: _Job, batch: list[int]) -> list[_Result]:
        """The results for the texts at these indices, of which the shortest comes first."""

    @abstractmethod
    def reply(self, job: _Job, results: list[_Result], tokens: int, label: str) -> bytes: ...

    def _count(self, text: str, encode: Callable[[str], list[int]], subject: str, param: str) -> int:
        length = f"more than {self._context}"
        if self._may_fit(text):
            tokens = len(encode(text))
            if not tokens:
                raise ClientError(f"{subject} has no tokens.", param=param)
            if tokens < self._context or (tokens == self._context and not is_cut(text, tokens, encode)):
                return tokens
            if tokens > self._context:
                length = str(tokens)
        raise self._too_long(subject, length, param)

    def _may_fit(self, text: str) -> bool:
        return len(text) <= self._context * _MAX_CHARS_PER_TOKEN

    def _too_long(self, subject: str, length: str, param: str) -> ContextExceeded:
        message = f"This model's maximum context length is {self._context} tokens. {subject} has {length}."
        return ContextExceeded(message, param=param)


class Embedder(PoolingModel[EmbeddingJob, list[float] | str]):
    def __init__(self, checkpoint: Checkpoint, context: int, device: str, properties: dict[str, Any]) -> None:
        super().__init__(genai.Tokenizer(checkpoint.path), context)
        task = checkpoint.pooling_task
        assert task
        config = genai.TextEmbeddingPipeline.Config()
        config.pooling_type = getattr(genai.TextEmbeddingPipeline.PoolingType, task.mode)
        config.normalize = False  # A vector is scaled here, after it has been cut to `dimensions`.
        config.max_length = context
        self._pipeline = genai.TextEmbeddingPipeline(checkpoint.path, device, config, **properties)
        self._normalizes = task.normalizes
        self._dimensions = 0

    def warm_up(self) -> None:
        self._dimensions = len(self._pipeline.embed_documents(["Hello"])[0])

    def count_tokens(self, job: EmbeddingJob) -> list[int]:
        if (job.fields.dimensions or 0) > self._dimensions:
            raise ClientError(f"`dimensions` may be at most {self._dimensions} for this model.", param="dimensions")
        encode = partial(self.encode, add_special_tokens=True)
        return [self._count(text, encode, f"`input[{index}]`", "input") for index, text in enumerate(job.fields.input)]

    def run(self, job: EmbeddingJob, batch: list[int]) -> list[list[float] | str]:
        texts = [job.fields.input[index] for index in batch]
        vectors = self._pipeline.embed_documents(texts)
        if len(vectors) < len(texts):  # OpenVINO 2026.4 gives a single vector for a batch whose texts are all empty.
            vectors = [self._pipeline.embed_query(text) for text in texts]
        return [self._written(vector, job.fields) for vector in vectors]

    def reply(self, job: EmbeddingJob, results: list[list[float] | str], tokens: int, label: str) -> bytes:
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(results)]
        return msgspec.json.encode({"object": "list", "model": label, "data": data, "usage": _usage(tokens)})

    def _written(self, values: list[float], fields: EmbeddingFields) -> list[float] | str:
        vector = np.array(values[: fields.dimensions], dtype="<f4")
        _require_finite(vector)
        if self._normalizes:
            vector /= np.linalg.norm(vector) or 1
        if fields.encoding_format == "base64":
            return base64.b64encode(vector.tobytes()).decode()
        floats: list[float] = vector.tolist()
        return floats


class Reranker(PoolingModel[RerankJob, float]):
    def __init__(self, checkpoint: Checkpoint, context: int, device: str, properties: dict[str, Any]) -> None:
        super().__init__(genai.Tokenizer(checkpoint.path, add_second_input=True), context)
        if not self._tokenizer.supports_paired_input():  # The pipeline would run the two texts together.
            raise Unloadable("its tokenizer takes no pair of texts: export it again with `paceline export`")
        config = genai.TextRerankPipeline.Config(top_n=MAX_TEXTS, max_length=context)
        self._pipeline = genai.TextRerankPipeline(checkpoint.path, device, config, **properties)

    def warm_up(self) -> None:
        self._pipeline.rerank("Hello", ["Hello"])

    def count_tokens(self, job: RerankJob) -> list[int]:
        query = job.fields.query
        if not self._may_fit(query):
            raise self._too_long("`query`", f"more than {self._context}", "query")
        if not self._bare_length(query):
            raise ClientError("`query` has no tokens.", param="query")

        def encode(document: str) -> list[int]:
            return _ids(self._tokenizer.encode([query], [document]))

        return [
            self._count(document, encode, f"`query` with `documents[{index}]`", "documents")
            for index, document in enumerate(job.fields.documents)
        ]

    def run(self, job: RerankJob, batch: list[int]) -> list[float]:
        query = job.fields.query
        documents = [job.fields.documents[index] for index in batch]
        # OpenVINO 2026.4's tokenizer sets aside twice the tokens of the query and the documents, but writes the query
        # once for each document. That corrupts its heap, unless the documents are as long as the query or only two.
        step = len(documents) if self._bare_length(documents[0]) >= self._bare_length(query) else 2
        scores = []
        for start in range(0, len(documents), step):
            scores += [score for _, score in sorted(self._pipeline.rerank(query, documents[start : start + step]))]
        _require_finite(scores)
        return scores

    def reply(self, job: RerankJob, results: list[float], tokens: int, label: str) -> bytes:
        """The gateway sorts the results and applies `top_n`, as it does for every engine."""
        scored = [{"index": index, "relevance_score": score} for index, score in enumerate(results)]
        return msgspec.json.encode({"results": scored, "usage": _usage(tokens)})

    def _bare_length(self, text: str) -> int:
        return len(self.encode(text, add_special_tokens=False))


def _ids(encoded: Any) -> list[int]:
    ids: list[int] = encoded.input_ids.data[0].tolist()
    return ids


def _usage(tokens: int) -> dict[str, int]:
    return {"prompt_tokens": tokens, "total_tokens": tokens}


def _require_finite(values: Any) -> None:
    """JSON would have nulls in their place."""
    if not np.isfinite(values).all():
        raise ArithmeticError("the model's output overflowed; set the property INFERENCE_PRECISION_HINT to f32")
