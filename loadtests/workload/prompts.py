"""Users' own prompts, as OpenAI messages."""

from pathlib import Path
from typing import Any

from loadtests.errors import UsageError
from loadtests.workload.entries import read_entries
from loadtests.workload.entry import PROMPT_KEYS

Message = dict[str, Any]

MAX_PROMPTS = 10_000  # The rest of a file is not read.
MAX_DEPTH = 64  # The JSON in a message may be nested this deep.
ROLES = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    # The rest are ShareGPT's.
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
}

_NO_PROMPT = f"expected `messages`, ShareGPT's `conversations`, or text under one of {', '.join(PROMPT_KEYS)}"


def read_prompts(path: Path) -> list[list[Message]]:
    """Each prompt as OpenAI messages that end where the model is to answer."""
    prompts = []
    for entry in read_entries(path):
        try:
            messages = to_messages(entry.value)
        except ValueError as error:
            raise UsageError(f"{path}, {entry.place}: {error}.") from None
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()
        if any(message.get("content") for message in messages):
            prompts.append(messages)
        if len(prompts) == MAX_PROMPTS:
            break
    if not prompts:
        raise UsageError(f"{path}: no prompts found.")
    return prompts


def to_messages(entry: Any) -> list[Message]:
    """Takes a text, a list of messages, or an object that holds either. Raises ValueError for anything else."""
    match entry:
        case str():
            return [{"role": "user", "content": entry}]
        case list():
            return [_message(turn) for turn in entry]
        case dict():
            return _from_fields({key.strip().lower(): value for key, value in entry.items()})
    raise ValueError(_NO_PROMPT)


def _from_fields(fields: dict[str, Any]) -> list[Message]:
    match fields:
        case {"messages": list(turns)} | {"conversations": list(turns)} | {"body": {"messages": list(turns)}}:
            return to_messages(turns)
        case {"instruction": str(instruction), "input": str(text), **others}:  # Alpaca splits a prompt in two.
            return _from_fields(others | {"instruction": f"{instruction}\n\n{text}".strip()})
    prompt = _prompt_text(fields)
    messages = to_messages(prompt)
    if prompt and fields.get("system"):
        messages.insert(0, {"role": "system", "content": str(fields["system"])})
    return messages


def _prompt_text(fields: dict[str, Any]) -> str:
    for key in PROMPT_KEYS:
        text = fields.get(key)
        if isinstance(text, str):
            return text
    raise ValueError(_NO_PROMPT)


def _message(turn: Any) -> Message:
    match turn:
        case {"from": str(speaker), "value": str(content)}:
            return {"role": _openai_role(speaker), "content": content}
        case {"role": str(speaker)} if isinstance(turn.get("content"), str | list | None):
            role = _openai_role(speaker)
            if _is_deeper(turn, MAX_DEPTH):
                raise ValueError("the JSON is nested too deeply")
            return {**turn, "role": role}
    raise ValueError("each message needs `role` and `content`, or ShareGPT's `from` and `value`")


def _openai_role(speaker: str) -> str:
    try:
        return ROLES[speaker.strip().lower()]
    except KeyError:
        raise ValueError(f"the role {speaker!r} is none of {', '.join(ROLES)}") from None


def _is_deeper(value: Any, levels: int) -> bool:
    if levels < 0:
        return True
    if isinstance(value, dict):
        return any(_is_deeper(item, levels - 1) for item in value.values())
    if isinstance(value, list):
        return any(_is_deeper(item, levels - 1) for item in value)
    return False
