"""The shape of a request to Anthropic's Messages API.

The names and docstrings of these structs are published in /openapi.json.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct


class Base64Source(Struct, tag="base64"):
    media_type: str
    data: str


class UrlSource(Struct, tag="url"):
    url: str


class TextSource(Struct, tag="text"):
    data: str


class TextBlock(Struct, tag="text"):
    text: str


class ImageBlock(Struct, tag="image"):
    source: Base64Source | UrlSource


class DocumentBlock(Struct, tag="document"):
    source: TextSource | Base64Source
    title: str | None = None


class ToolReferenceBlock(Struct, tag="tool_reference"):
    tool_name: str


Content = TextBlock | ImageBlock | DocumentBlock | ToolReferenceBlock


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str


class RedactedThinkingBlock(Struct, tag="redacted_thinking"):
    pass


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Struct, tag="tool_result"):
    tool_use_id: str
    content: str | list[Content] | None = None
    is_error: bool | None = None


TurnBlock = Content | ThinkingBlock | RedactedThinkingBlock | ToolUseBlock | ToolResultBlock


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[TurnBlock]


class Tool(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Annotated[str, Meta(description="`disabled` turns it off; `enabled` and `adaptive` turn it on.")]


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(Struct):
    format: OutputFormat | None = None


class MessagesRequest(Struct):
    """Fields that the Messages API does not define go to the engine unchanged."""

    model: str
    messages: Annotated[list[Turn], Meta(min_length=1)]
    max_tokens: int | None = None
    system: str | list[TextBlock] | None = None
    stream: bool | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    mcp_servers: Annotated[list[Any] | None, Meta(description="Not supported.")] = None
