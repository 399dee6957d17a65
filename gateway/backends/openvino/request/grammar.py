"""The grammar that a request's `response_format` and `tool_choice` ask for."""

from collections.abc import Iterator
from typing import Any, Literal

from gateway.backends.openvino.request.fields import FunctionDefinition, RequestFields, Schema, ToolDefinition
from gateway.errors import ClientError, Unfit

ToolForm = Literal["xml", "json"]
Grammar = dict[str, Any]  # a format of XGrammar's structural tags

# XGrammar accepts these keywords and then does not enforce them.
_UNENFORCED = {
    *("multipleOf", "uniqueItems", "contains", "not", "if"),
    *("dependentRequired", "dependentSchemas", "dependencies"),
}
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def build_grammar(fields: RequestFields, form: ToolForm) -> Grammar | None:
    functions, answer = fields.functions, _answer(fields)
    forced = fields.tool_choice not in ("none", "auto")
    if isinstance(fields.tool_choice, ToolDefinition):
        functions = [function for function in functions if function.name == fields.tool_choice.function.name]
    if forced and not functions:
        raise ClientError("`tool_choice` asks for a function that is not in `tools`.", param="tool_choice")
    grammar = answer
    # A pattern describes the whole output, calls included. A schema describes only an answer.
    may_call = answer["type"] == "json_schema" if answer else any(function.strict for function in functions)
    if functions and (forced or may_call):
        single = isinstance(fields.tool_choice, ToolDefinition) or not fields.parallel_tool_calls
        calls = [_call(function, form) for function in functions]
        tags = {"tags": calls, "stop_after_first": single}
        if forced:
            grammar = {"type": "tags_with_separator", "separator": "\n", "at_least_one": True, **tags}
        elif answer:  # XGrammar allows only one call as an alternative to it
            grammar = {"type": "or", "elements": [*calls, answer]}
        else:
            grammar = {"type": "triggered_tags", "triggers": ["<tool_call>"], **tags}
    for name in ("min_tokens", "ignore_eos"):  # either asks for tokens where the grammar has ended
        if grammar and getattr(fields, name):
            raise Unfit(f"The engine cannot combine `{name}` with a constrained output.", param=name)
    return grammar


def _answer(fields: RequestFields) -> Grammar | None:
    asked: list[Grammar] = []
    if (wanted := fields.response_format) and wanted.type != "text":
        if wanted.type == "json_schema" and not wanted.json_schema:
            raise ClientError("`response_format.json_schema` is required for this type.", param="response_format")
        any_object = {"type": "object", "additionalProperties": True}
        asked.append(_json(wanted.json_schema.schema if wanted.json_schema else any_object))
    if outputs := fields.structured_outputs:
        if outputs.json is not None:
            asked.append(_json(outputs.json))
        if outputs.regex is not None:
            asked.append({"type": "regex", "pattern": outputs.regex})
        if outputs.choice is not None:
            asked.append({"type": "or", "elements": [_literal(choice) for choice in outputs.choice]})
        if outputs.grammar is not None:
            asked.append({"type": "grammar", "grammar": outputs.grammar})
    if len(asked) > 1:
        raise ClientError("Give only one of `response_format` and the kinds of `structured_outputs`.")
    return asked[0] if asked else None


def _json(schema: Schema) -> Grammar:
    _require_enforced(schema)
    return {"type": "json_schema", "json_schema": schema}


def _literal(text: str) -> Grammar:
    return {"type": "const_string", "value": text}


def _call(function: FunctionDefinition, form: ToolForm) -> Grammar:
    schema = function.parameters or {}
    if function.strict:
        _require_enforced(schema)
    takes_nothing = not any(schema.get(key) for key in ("properties", "additionalProperties", "$ref", "anyOf", "oneOf"))
    if form == "xml":
        begin, end = f"<tool_call>\n<function={function.name}>", "\n</function>\n</tool_call>"
        if takes_nothing:
            return {"type": "tag", "begin": begin, "content": _literal("\n"), "end": end[1:]}
        begin, content = begin + "\n", {"type": "qwen_xml_parameter", "json_schema": schema}
    else:
        begin, end = f'<tool_call>\n{{"name": "{function.name}", "arguments": ', "}\n</tool_call>"
        content = _literal("{}") if takes_nothing else {"type": "json_schema", "json_schema": schema}
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def _require_enforced(root: Schema) -> None:
    for schema in _walk(root):
        found = sorted(key for key in _UNENFORCED & schema.keys() if schema[key] is not False)
        if isinstance(schema.get("allOf"), list) and len(schema["allOf"]) > 1:
            found.append("allOf")
        if found:
            raise Unfit(f"The engine cannot enforce the JSON Schema keyword `{found[0]}`.")


def _walk(root: Schema) -> Iterator[Schema]:
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            yield node
            pending += [node.get(key) for key in _SUBSCHEMAS]
            pending += [list(node[key].values()) for key in _NAMED_SUBSCHEMAS if isinstance(node.get(key), dict)]
