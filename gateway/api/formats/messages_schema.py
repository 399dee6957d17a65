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


class ContentSource(Struct, tag="content"):
    content: str | list[TextBlock | ImageBlock]


class DocumentBlock(Struct, tag="document"):
    source: TextSource | Base64Source | ContentSource
    title: str | None = None
    context: str | None = None


class ToolReferenceBlock(Struct, tag="tool_reference"):
    tool_name: str


class SearchResultBlock(Struct, tag="search_result"):
    source: str
    title: str
    content: list[TextBlock]


Content = TextBlock | ImageBlock | DocumentBlock | ToolReferenceBlock | SearchResultBlock


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str | None = None


class RedactedThinkingBlock(Struct, tag="redacted_thinking"):
    data: str = ""


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Struct, tag="tool_result"):
    tool_use_id: str
    content: str | list[Content] | None = None
    is_error: bool | None = None


class Tool(Struct):
    """One with a `type` other than `custom` is the provider's own, and is not offered to the model."""

    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool | None = None


class ChangedTool(Struct):
    """A tool by its `name`, or a new one by its `definition`."""

    name: str = ""
    definition: Tool | None = None


class ToolAdditionBlock(Struct, tag="tool_addition"):
    tool: ChangedTool


class ToolRemovalBlock(Struct, tag="tool_removal"):
    tool: ChangedTool


ToolChange = ToolAdditionBlock | ToolRemovalBlock
TurnBlock = Content | ThinkingBlock | RedactedThinkingBlock | ToolUseBlock | ToolResultBlock | ToolChange


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[TurnBlock]


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Annotated[str, Meta(description="`disabled` turns it off; `enabled` and `adaptive` turn it on.")]
    budget_tokens: Annotated[int | None, Meta(description="Only a hosted provider gets it.")] = None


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
    mcp_servers: Annotated[list[Any] | None, Meta(description="Their tools are not offered to the model.")] = None
