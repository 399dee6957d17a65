"""The routes of OpenAI's API that reach an engine, each with the facts that other layers ask about."""

from dataclasses import dataclass
from typing import Literal

# An endpoint is named by its path under the API's base.
Endpoint = Literal["chat/completions", "completions", "embeddings"]


@dataclass(frozen=True, slots=True)
class EndpointSpec:
    prompt_field: str  # This field of the request holds the prompt.
    is_chat: bool  # A chat's prompt is a list of messages, which the engine puts through a chat template.
    generates: bool  # When the engine decodes tokens, the reply has choices and can be streamed.


ENDPOINTS: dict[Endpoint, EndpointSpec] = {
    "chat/completions": EndpointSpec(prompt_field="messages", is_chat=True, generates=True),
    "completions": EndpointSpec(prompt_field="prompt", is_chat=False, generates=True),
    "embeddings": EndpointSpec(prompt_field="input", is_chat=False, generates=False),
}
