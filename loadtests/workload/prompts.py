"""Users' own prompts, in the layouts that public data sets have."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from loadtests.errors import UsageError
from loadtests.workload.choices import (
    SURELY_CHOICES,
    lettered_columns,
    take_lettered_columns,
    take_listed_choices,
    with_choices,
)
from loadtests.workload.columns import PROMPT_KEYS, Columns, LeftOut, columns_of
from loadtests.workload.entries import read_entries
from loadtests.workload.messages import Message, to_messages, to_tools, user_message

MAX_PROMPTS = 10_000  # The rest of a file is not read.
CONTEXT_KEYS = ("context", "contexts", "passage", "article", "document", "documents")

_NO_PROMPT = f"expected `messages`, `conversations`, `turns`, or text under one of {', '.join(PROMPT_KEYS)}"


class Prompt(Struct):
    messages: list[Message]
    follow_ups: list[str] = []  # The user says each of these after the model has replied.
    tools: list[dict[str, Any]] = []


class PromptFile(NamedTuple):
    prompts: list[Prompt]
    notices: list[str]


def read_prompts(path: Path) -> PromptFile:
    """Each prompt's messages end where the model is to answer."""
    prompts = []
    left_out = LeftOut()
    for entry in read_entries(path):
        columns = columns_of(entry.value if isinstance(entry.value, dict) else {"prompt": entry.value})
        try:
            prompt = _take_whole_prompt(columns)
        except ValueError as error:
            raise UsageError(f"{path}, {entry.place}: {error}.") from None
        if prompt:
            prompts.append(prompt)
            left_out.add(columns)
        if len(prompts) == MAX_PROMPTS:
            break
    if not prompts:
        raise UsageError(f"{path}: no prompts found.")
    return PromptFile(prompts, left_out.notices(path.name))


def _take_whole_prompt(columns: Columns) -> Prompt | None:
    prompt = take_prompt(columns)
    messages = prompt.messages
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message.get("content") for message in messages):
        return None
    choices = take_listed_choices(columns)
    if not choices and len(lettered_columns(columns)) >= SURELY_CHOICES:
        choices = take_lettered_columns(columns)
    if choices:
        messages[-1] = with_choices(messages[-1], choices)
    tools = to_tools(columns.get("tools"))
    if tools is not None:
        prompt.tools = tools
        del columns["tools"]
    return prompt


def take_prompt(columns: Columns) -> Prompt:
    """Takes the conversation and its system prompt out of `columns`. Raises ValueError if there is none."""
    if isinstance(columns.get("body"), dict):  # This is a line of OpenAI's batch files.
        columns |= columns_of(columns.pop("body"))
        columns.pop("method", None)
        columns.pop("url", None)
    prompt = _take_conversation(columns)
    messages = prompt.messages
    if any(message.get("content") for message in messages) and messages[0]["role"] != "system":
        for key in ("system", "system_prompt"):
            if columns.get(key):
                messages.insert(0, {"role": "system", "content": str(columns.pop(key))})
                break
    return prompt


def _take_conversation(columns: Columns) -> Prompt:
    if key := _first_key(columns, ("messages", "conversations"), list):
        return Prompt(to_messages(columns.pop(key)))
    if key := _first_key(columns, PROMPT_KEYS, str):
        text = _take_text(columns, key)
        history = _take_history(columns) if text else []
        return Prompt([*history, user_message(text)])
    if _first_key(columns, ("turns",), list):
        first, *later = [_turn_text(turn) for turn in columns.pop("turns")] or [""]
        return Prompt([user_message(first)], follow_ups=later)
    if key := _first_key(columns, ("conversation", "conversation_a", *PROMPT_KEYS), list):
        return Prompt(to_messages(columns.pop(key)))
    raise ValueError(_NO_PROMPT)


def _first_key(columns: Columns, keys: tuple[str, ...], kind: type) -> str | None:
    return next((key for key in keys if isinstance(columns.get(key), kind)), None)


def _take_text(columns: Columns, key: str) -> str:
    """An instruction comes before what it is about, and a question after it."""
    text: str = columns.pop(key)
    if key == "instruction":
        material = _take_texts(columns, (*CONTEXT_KEYS, "input"))
        return "\n\n".join(filter(None, [text, *material])).strip() if material else text
    if not text:
        return text
    material = _take_texts(columns, ("instruction", *CONTEXT_KEYS))
    if key == "prompt":  # A finished prompt may stand beside the parts from which it was made.
        material = [part for part in material if part not in text]
    return "\n\n".join(filter(None, [*material, text]))


def _take_texts(columns: Columns, keys: tuple[str, ...]) -> list[str]:
    texts: list[str] = []
    for key in keys:
        given: Any = columns.get(key)
        parts = given if isinstance(given, list) else [given]
        if all(isinstance(part, str) for part in parts):
            texts += parts
            del columns[key]
    return texts


def _take_history(columns: Columns) -> list[Message]:
    """Alpaca files keep earlier turns as pairs of a question and its reply."""
    history = columns.get("history")
    if not isinstance(history, list):
        return []
    messages = []
    for pair in history:
        match pair:
            case [str(question), str(reply)]:
                messages += [user_message(question), {"role": "assistant", "content": reply}]
            case _:
                return []
    del columns["history"]
    return messages


def _turn_text(turn: Any) -> str:
    match turn:
        case str(text):
            return text
        case {"content": str(text)} if turn.get("role", "user") == "user":
            return text
    raise ValueError("each of `turns` is what the user says, as text or under `content`")
