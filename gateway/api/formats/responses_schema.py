"""The shape of a request to OpenAI's Responses API.

The names and docstrings of these structs are published in /openapi.json.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct


class InputText(Struct, tag="input_text"):
    text: str


class OutputText(InputText, tag="output_text"):
    pass


class Refusal(Struct, tag="refusal"):
    refusal: str


class InputImage(Struct, tag="input_image"):
    image_url: str
    detail: str | None = None


class InputVideo(Struct, tag="input_video"):
    video_url: str


class InputAudio(Struct, tag="input_audio"):
    audio_url: str


class InputFile(Struct, tag="input_file"):
    file_data: str
    filename: str | None = None


Content = InputText | OutputText | Refusal | InputImage | InputVideo | InputAudio | InputFile


class FunctionTool(Struct, tag="function"):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Grammar(Struct):
    syntax: str = ""
    definition: str = ""


class CustomTool(Struct, tag="custom"):
    """The model sees a function of one string."""

    name: str
    description: str | None = None
    format: Grammar | None = None


class NamespaceTool(Struct, tag="namespace"):
    name: str
    tools: list[FunctionTool | CustomTool]


AnyTool = FunctionTool | CustomTool | NamespaceTool


class MessageItem(Struct, tag="message"):
    """`type` may be left out."""

    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[Content]


class ReasoningText(Struct):
    text: str


class ReasoningItem(Struct, tag="reasoning"):
    content: list[ReasoningText] | None = None
    summary: list[ReasoningText] | None = None
    encrypted_content: str | None = None


class FunctionCall(Struct, tag="function_call"):
    call_id: str
    name: str
    arguments: str
    namespace: str | None = None


class CustomToolCall(Struct, tag="custom_tool_call"):
    call_id: str
    name: str
    input: str
    namespace: str | None = None


class FunctionCallOutput(Struct, tag="function_call_output"):
    call_id: str
    output: str | list[Content]


class CustomToolCallOutput(FunctionCallOutput, tag="custom_tool_call_output"):
    pass


class AdditionalTools(Struct, tag="additional_tools"):
    tools: list[AnyTool]


class Reasoning(Struct):
    effort: Annotated[str | None, Meta(description="`none` turns thinking off; any other value turns it on.")] = None
    summary: Annotated[str | None, Meta(description="If set, the reasoning comes whole, as the summary.")] = None


class TextFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "output"
    schema: dict[str, Any] = {}
    description: str | None = None
    strict: bool | None = None


class TextOptions(Struct):
    format: TextFormat | None = None


class ToolName(Struct):
    """A tool, or a whole namespace. A hosted tool has no name."""

    type: str
    name: str = ""
    namespace: str | None = None


class ToolEntry(Struct):
    """A new tool by its `definition`, or an earlier one by `reference`."""

    definition: AnyTool | None = None
    reference: ToolName | None = None


class ToolUpdate(Struct):
    add: list[ToolEntry] = []
    remove: list[ToolName] = []
    replace: list[ToolEntry] | None = None


class ConfigurationUpdate(Struct, tag="configuration_update"):
    """The reply follows the settings that hold after the last update."""

    reasoning: Reasoning | None = None
    text: TextOptions | None = None
    tools: ToolUpdate | None = None


InputItem = (
    MessageItem
    | ReasoningItem
    | FunctionCall
    | CustomToolCall
    | FunctionCallOutput
    | CustomToolCallOutput
    | AdditionalTools
    | ConfigurationUpdate
)


class NamedChoice(Struct):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class ToolChoiceObject(Struct):
    """One tool by its `name`, or `allowed_tools` with a `mode`."""

    type: Literal["function", "custom", "allowed_tools"]
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedChoice] = []


class ResponsesRequest(Struct):
    """Stateless. Fields that the Responses API does not define go to the engine unchanged."""

    model: str
    input: str | list[InputItem] = []
    instructions: str | None = None
    max_output_tokens: Annotated[int, Meta(ge=-2)] | None = None
    stream: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    tools: list[AnyTool] | None = None
    tool_choice: Literal["auto", "required", "none"] | ToolChoiceObject | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: TextOptions | None = None
    metadata: dict[str, Any] | None = None

    @property
    def items(self) -> list[InputItem]:
        """The input as a list. A string is short for one message of the user's."""
        return [MessageItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input
