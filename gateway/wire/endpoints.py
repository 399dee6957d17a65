"""The routes that reach an engine, each with the facts that other layers ask about."""

from dataclasses import dataclass
from typing import Literal

Endpoint = Literal["chat/completions", "completions", "embeddings", "rerank", "tokenize"]


@dataclass(frozen=True, slots=True)
class EndpointSpec:
    path: str  # The gateway serves it here, and so do most engines.
    is_chat: bool = False  # A chat is a list of messages that the engine answers.
    generates: bool = False  # When the engine decodes tokens, the reply has choices and can be streamed.
    runs_model: bool = True  # Otherwise its time says nothing about the model's speed.


ENDPOINTS: dict[Endpoint, EndpointSpec] = {
    "chat/completions": EndpointSpec("/v1/chat/completions", is_chat=True, generates=True),
    "completions": EndpointSpec("/v1/completions", generates=True),
    "embeddings": EndpointSpec("/v1/embeddings"),
    "rerank": EndpointSpec("/v1/rerank"),
    "tokenize": EndpointSpec("/tokenize", runs_model=False),
}
