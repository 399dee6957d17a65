"""The grammar that a request's `response_format`, `structured_outputs` and tools ask for."""

from typing import Any, Literal

from gateway.backends.openvino.request.fields import (
    FunctionDefinition,
    RequestFields,
    ResponseFormat,
    Schema,
    StructuredOutputs,
    ToolDefinition,
)
from gateway.backends.openvino.request.schemas import require_enforceable
from gateway.errors import ClientError, Unfit

ToolForm = Literal["xml", "json"]  # The form is how a model writes what is inside its <tool_call> tags.
Grammar = dict[str, Any]  # A grammar is a format of XGrammar's structural tags.

_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_PARAMETER_KEYWORDS = ("properties", "additionalProperties", "$ref", "anyOf", "oneOf")


def build_grammar(fields: RequestFields, form: ToolForm) -> Grammar | None:
    """None leaves the output free."""
    grammar = _with_calls(_answer(fields), fields, form)
    if grammar is None:
        return None
    for name in ("min_tokens", "ignore_eos"):  # Either field asks for tokens where the grammar has ended.
        if getattr(fields, name):
            raise Unfit(f"The engine cannot combine `{name}` with a constrained output.", param=name)
    return grammar


def literal(text: str) -> Grammar:
    return {"type": "const_string", "value": text}


def _answer(fields: RequestFields) -> Grammar | None:
    asked = _from_response_format(fields.response_format) + _from_structured_outputs(fields.structured_outputs)
    if len(asked) > 1:
        raise ClientError("Give only one of `response_format` and the kinds of `structured_outputs`.")
    return asked[0] if asked else None


def _from_response_format(response_format: ResponseFormat | None) -> list[Grammar]:
    if response_format is None or response_format.type == "text":
        return []
    if response_format.json_schema is not None:
        return [_json(response_format.json_schema.schema)]
    if response_format.type == "json_schema":
        raise ClientError("`response_format.json_schema` is required for this type.", param="response_format")
    return [_json(_ANY_OBJECT)]


def _from_structured_outputs(outputs: StructuredOutputs | None) -> list[Grammar]:
    if outputs is None:
        return []
    asked = []
    if outputs.json is not None:
        asked.append(_json(outputs.json))
    if outputs.regex is not None:
        asked.append({"type": "regex", "pattern": outputs.regex})
    if outputs.choice is not None:
        asked.append({"type": "or", "elements": [literal(choice) for choice in outputs.choice]})
    if outputs.grammar is not None:
        asked.append({"type": "grammar", "grammar": outputs.grammar})
    return asked


def _json(schema: Schema) -> Grammar:
    require_enforceable(schema)
    return {"type": "json_schema", "json_schema": schema}


def _with_calls(answer: Grammar | None, fields: RequestFields, form: ToolForm) -> Grammar | None:
    """The grammar of the whole output, given that of the answer."""
    if fields.tool_choice not in ("none", "auto"):
        return _forced_calls(fields, form)
    functions = fields.functions
    if not functions:
        return answer
    if answer is None:
        if not any(function.strict for function in functions):
            return None
        return {
            "type": "triggered_tags",
            "triggers": ["<tool_call>"],
            "tags": _calls(functions, form),
            "stop_after_first": not fields.parallel_tool_calls,
        }
    if answer["type"] != "json_schema":
        return answer  # A pattern describes the whole output, calls included. A schema describes only an answer.
    # XGrammar allows only one call as an alternative to the answer.
    return {"type": "or", "elements": [*_calls(functions, form), answer]}


def _forced_calls(fields: RequestFields, form: ToolForm) -> Grammar:
    functions = fields.functions
    single_call = not fields.parallel_tool_calls
    if isinstance(fields.tool_choice, ToolDefinition):
        functions = [function for function in functions if function.name == fields.tool_choice.function.name]
        single_call = True
    if not functions:
        raise ClientError("`tool_choice` asks for a function that is not in `tools`.", param="tool_choice")
    return {
        "type": "tags_with_separator",
        "separator": "\n",
        "at_least_one": True,
        "tags": _calls(functions, form),
        "stop_after_first": single_call,
    }


def _calls(functions: list[FunctionDefinition], form: ToolForm) -> list[Grammar]:
    write_call = _xml_call if form == "xml" else _json_call
    return [write_call(function.name, _parameters(function)) for function in functions]


def _parameters(function: FunctionDefinition) -> Schema | None:
    """None for a function that takes no parameters."""
    schema = function.parameters or {}
    if function.strict:
        require_enforceable(schema)
    if any(schema.get(keyword) for keyword in _PARAMETER_KEYWORDS):
        return schema
    return None


def _xml_call(name: str, parameters: Schema | None) -> Grammar:
    begin = f"<tool_call>\n<function={name}>"
    end = "</function>\n</tool_call>"
    if parameters is None:
        return _tag(begin, literal("\n"), end)
    return _tag(begin + "\n", {"type": "qwen_xml_parameter", "json_schema": parameters}, "\n" + end)


def _json_call(name: str, parameters: Schema | None) -> Grammar:
    begin = f'<tool_call>\n{{"name": "{name}", "arguments": '
    end = "}\n</tool_call>"
    if parameters is None:
        return _tag(begin, literal("{}"), end)
    return _tag(begin, {"type": "json_schema", "json_schema": parameters}, end)


def _tag(begin: str, content: Grammar, end: str) -> Grammar:
    return {"type": "tag", "begin": begin, "content": content, "end": end}
