"""The grammar that a request's `response_format` and `tool_choice` ask for, tried before it may join a batch."""

import asyncio
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from gateway.backends.openvino.child import Child, ChildDied
from gateway.backends.openvino.fields import Fields, Function, Schema, Tool
from gateway.backends.openvino.messages import Grammar, ToolForm, Trial, Verdict
from gateway.errors import ClientError, EngineError, Unfit

COMPILE_LIMIT_S = 10
REMEMBERED_VERDICTS = 1024

# XGrammar accepts these keywords and then does not enforce them.
_UNENFORCED = {
    *("multipleOf", "uniqueItems", "contains", "not", "if"),
    *("dependentRequired", "dependentSchemas", "dependencies"),
}
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def build_grammar(fields: Fields, form: ToolForm) -> Grammar | None:
    functions, answer = fields.functions, _answer(fields)
    forced = fields.tool_choice not in ("none", "auto")
    if isinstance(fields.tool_choice, Tool):
        functions = [function for function in functions if function.name == fields.tool_choice.function.name]
    if forced and not functions:
        raise ClientError("`tool_choice` asks for a function that is not in `tools`.", param="tool_choice")
    grammar = answer
    # A pattern describes the whole output, calls included. A schema describes only an answer.
    may_call = answer["type"] == "json_schema" if answer else any(function.strict for function in functions)
    if functions and (forced or may_call):
        single = isinstance(fields.tool_choice, Tool) or not fields.parallel_tool_calls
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


def _answer(fields: Fields) -> Grammar | None:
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


def _call(function: Function, form: ToolForm) -> Grammar:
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


class GrammarScreen:
    """OpenVINO compiles a grammar inside the batch's step, where an error, a crash or a long compile hits everyone.

    So each new grammar is compiled first in a process of its own, which starts when the first one comes.
    """

    def __init__(self) -> None:
        self._child: Child | None = None
        self._lock = asyncio.Lock()
        self._faults: dict[bytes, str | None] = {}

    async def require_valid(self, grammar: Grammar, model_path: str) -> None:
        text = json.dumps(grammar)
        key = hashlib.sha256(text.encode()).digest()
        if key not in self._faults:
            async with self._lock:
                if key not in self._faults:
                    self._faults[key] = await self._try(text, model_path)
                if len(self._faults) > REMEMBERED_VERDICTS:
                    del self._faults[next(iter(self._faults))]
        if fault := self._faults[key]:
            raise _unusable(fault)

    async def _try(self, grammar: str, model_path: str) -> str | None:
        """The compiler's verdict. A crash or a timeout may be the machine's doing, so it is raised, and not kept."""
        verdict = None
        try:
            child = await self._running_child(model_path)
            child.send(Trial(grammar))
            async with asyncio.timeout(COMPILE_LIMIT_S):
                verdict = await child.receive()
        except ChildDied:
            raise _unusable("it crashed the grammar compiler") from None
        except TimeoutError:
            fault = f"it takes over {COMPILE_LIMIT_S} s to compile; drop large bounds such as `maxLength`"
            raise _unusable(fault) from None
        finally:
            if verdict is None:
                await self.close()
        assert isinstance(verdict, Verdict)
        return verdict.fault

    async def _running_child(self, model_path: str) -> Child:
        if self._child is None or not self._child.alive:
            await self.close()
            self._child = await Child.spawn("grammar_trial", model_path)
            try:
                await self._child.receive()
            except ChildDied as died:
                raise EngineError(f"The grammar compiler {died} as it started.") from None
        return self._child

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.close()


def _unusable(fault: str) -> Unfit:
    return Unfit(f"The engine cannot use this schema or grammar: {fault}.")
