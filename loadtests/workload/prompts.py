"""Users' own prompts, as OpenAI messages."""

from pathlib import Path
from typing import Any

from loadtests.errors import UsageError
from loadtests.workload.entries import PROMPT_KEYS, read_entries

Message = dict[str, Any]

MAX_PROMPTS = 10_000  # the first so many are used
MAX_DEPTH = 64  # of the JSON in a message
ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",  # this and the rest are ShareGPT's
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant"),
}


def read_prompts(path: Path) -> list[list[Message]]:
    """Each prompt as OpenAI messages that end where the model is to answer."""
    prompts = []
    for place, entry in read_entries(path):
        try:
            messages = to_messages(entry)
        except ValueError as error:
            raise UsageError(f"{path}, {place}: {error}.") from None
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
    if isinstance(entry, dict):
        entry = {key.strip().lower(): value for key, value in entry.items()}
    match entry:
        case str():
            return [{"role": "user", "content": entry}]
        case list():
            return [_message(turn) for turn in entry]
        case {"messages": list(turns)} | {"conversations": list(turns)} | {"body": {"messages": list(turns)}}:
            return to_messages(turns)
        case {"instruction": str(instruction), "input": str(text), **rest}:  # Alpaca's two halves
            return to_messages(rest | {"instruction": f"{instruction}\n\n{text}".strip()})
        case dict() if texts := [entry[key] for key in PROMPT_KEYS if isinstance(entry.get(key), str)]:
            system = [{"role": "system", "content": str(entry["system"])}] if texts[0] and entry.get("system") else []
            return system + to_messages(texts[0])
    raise ValueError(f"expected `messages`, ShareGPT's `conversations`, or text under one of {', '.join(PROMPT_KEYS)}")


def _message(turn: Any) -> Message:
    match turn:
        case {"from": str(speaker), "value": str(content)}:
            return _message({"role": speaker, "content": content})
        case {"role": str(role)} if isinstance(turn.get("content"), str | list | None):
            if role.strip().lower() not in ROLES:
                raise ValueError(f"the role {role!r} is none of {', '.join(ROLES)}")
            if _is_deeper(turn, MAX_DEPTH):
                raise ValueError("the JSON is nested too deeply")
            return {**turn, "role": ROLES[role.strip().lower()]}
    raise ValueError("each message needs `role` and `content`, or ShareGPT's `from` and `value`")


def _is_deeper(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels < 0 or any(_is_deeper(item, levels - 1) for item in inner)
