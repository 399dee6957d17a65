"""Renders a checkpoint's chat template as transformers does."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.backends.openvino.request.fields import RequestFields
from gateway.backends.openvino.request.grammar import ToolForm
from gateway.errors import ClientError, Unfit

_TOOL_PROMPT = """You can call these functions:
{tools}

To call one, answer in this form:
<tool_call>
{{"name": "the function's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>"""


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.tool_form: ToolForm = "xml" if "<function=" in source else "json"
        self.thinks = "think>" in source
        self._knows_tools = "<tool_call>" in source
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= special_tokens | {"raise_exception": _refuse, "strftime_now": _now}
        # `generation` blocks only mark the assistant's text for training.
        source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source).replace("endgeneration", "endif")
        self._template = environment.from_string(source) if source else None

    def render(self, messages: list[dict[str, Any]], fields: RequestFields) -> str:
        if self._template is None:
            raise Unfit("This checkpoint has no chat template: use /v1/completions.")
        tools = fields.tools if fields.functions else None
        if not self._knows_tools:
            messages, tools = _spell_out_tools(messages, tools), None
        open_turn = fields.add_generation_prompt and not fields.continue_final_message
        try:
            prompt = self._template.render(
                fields.chat_template_kwargs | {"messages": messages, "tools": tools, "add_generation_prompt": open_turn}
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise ClientError(f"The chat template refuses these messages: {error}", param="messages") from None
        if fields.continue_final_message:
            last = messages[-1]["content"].strip()
            if not last or last not in prompt:
                raise ClientError("`continue_final_message` needs a last message with text.", param="messages")
            return prompt[: prompt.rindex(last) + len(last)]
        return prompt


def _spell_out_tools(messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    """For a template that would drop tools, or use a form that we cannot parse."""
    plain = []
    for message in messages:
        calls = [f"<tool_call>\n{_to_json(call['function'])}\n</tool_call>" for call in message.get("tool_calls", [])]
        if message["role"] == "tool":
            message = {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
        elif calls:
            message = {"role": message["role"], "content": "\n".join([message["content"], *calls]).lstrip()}
        plain.append(message)
    if tools:
        guide = _TOOL_PROMPT.format(tools="\n".join(_to_json(tool["function"]) for tool in tools))
        instructions = plain.pop(0)["content"] + "\n\n" if plain[0]["role"] == "system" else ""
        plain.insert(0, {"role": "system", "content": instructions + guide})
    return plain


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)
