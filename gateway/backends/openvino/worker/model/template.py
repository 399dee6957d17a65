"""Renders a checkpoint's chat template as transformers does."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.backends.openvino.request.conversation import TemplateMessage
from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.request.grammar import ToolForm
from gateway.errors import ClientError, Unfit

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"

_GENERATION_TAG = re.compile(r"(\{%-?\s*)generation(\s*-?%\})")
_TOOL_GUIDE = """You can call these functions:
{tools}

To call one, answer in this form:
<tool_call>
{{"name": "the function's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>"""


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        """`source` is empty for a checkpoint that has no template."""
        self.tool_form: ToolForm = "xml" if "<function=" in source else "json"
        self.thinks = "think>" in source
        # Other templates would drop the tools, or have the model call them in a form that is not parsed here.
        self._handles_tools = "<tool_call>" in source
        self._template = _compile(source, special_tokens) if source else None

    def render(self, messages: list[TemplateMessage], fields: RequestFields) -> str:
        if self._template is None:
            raise Unfit("This checkpoint has no chat template: use /v1/completions.")
        tools = fields.tools if fields.functions else None
        if not self._handles_tools:
            messages = [_with_calls_as_text(message) for message in messages]
            if tools:
                messages = _with_tool_guide(messages, tools)
            tools = None

        variables = {
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": fields.add_generation_prompt and not fields.continue_final_message,
        }
        try:
            prompt = self._template.render(fields.chat_template_kwargs | variables)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise ClientError(f"The chat template refuses these messages: {error}", param="messages") from None
        if fields.continue_final_message:
            return _cut_after(prompt, messages[-1])
        return prompt


def _compile(source: str, special_tokens: dict[str, str]) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(special_tokens, raise_exception=_raise_exception, strftime_now=_strftime_now)
    # A `generation` block only marks the assistant's text for training, so it becomes an `if true` block.
    source = _GENERATION_TAG.sub(r"\1if true\2", source).replace("endgeneration", "endif")
    return environment.from_string(source)


def _cut_after(prompt: str, last_message: TemplateMessage) -> str:
    """Drops what the template wrote to close the last turn."""
    text = last_message["content"].strip()
    if not text or text not in prompt:
        raise ClientError("`continue_final_message` needs a last message with text.", param="messages")
    return prompt[: prompt.rindex(text) + len(text)]


def _with_calls_as_text(message: TemplateMessage) -> TemplateMessage:
    if message["role"] == "tool":
        return {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
    if not message.get("tool_calls"):
        return message
    calls = [f"<tool_call>\n{_to_json(call['function'])}\n</tool_call>" for call in message["tool_calls"]]
    return {"role": message["role"], "content": "\n".join([message["content"], *calls]).lstrip()}


def _with_tool_guide(messages: list[TemplateMessage], tools: list[dict[str, Any]]) -> list[TemplateMessage]:
    guide = _TOOL_GUIDE.format(tools="\n".join(_to_json(tool["function"]) for tool in tools))
    first, *rest = messages
    if first["role"] == "system":
        return [{"role": "system", "content": f"{first['content']}\n\n{guide}"}, *rest]
    return [{"role": "system", "content": guide}, *messages]


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(layout: str) -> str:
    return datetime.now().strftime(layout)
