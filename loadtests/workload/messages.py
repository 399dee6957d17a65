"""Turns a conversation in OpenAI's or ShareGPT's form into OpenAI messages. Bad ones raise ValueError."""

import contextlib
import json
from typing import Any

Message = dict[str, Any]

MAX_DEPTH = 64  # The JSON in a message or a tool may be nested this deep.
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
    "function_call": "assistant",
    "observation": "tool",
    "function_response": "tool",
}


def user_message(text: str) -> Message:
    return {"role": "user", "content": text}


def to_messages(turns: list[Any]) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[str] = []  # These are the ids of ShareGPT's calls that have no result yet.
    for place, turn in enumerate(turns):
        speaker, message = _message(turn)
        if speaker == "function_call" and (calls := _tool_calls(message, place)):
            if unanswered and messages[-1].get("tool_calls"):  # Calls that follow each other were made at once.
                messages[-1]["tool_calls"] += calls
            else:
                messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            unanswered += [call["id"] for call in calls]
        elif message["role"] == "tool" and unanswered:
            for result in _results(message, len(unanswered)):
                messages.append({"role": "tool", "tool_call_id": unanswered.pop(0), "content": result})
        elif message["role"] == "tool" and (speaker != "tool" or "from" in turn):
            # The call before it was left as text, and servers refuse a result that answers no call.
            messages.append(message | {"role": "user"})
        else:
            unanswered.clear()
            messages.append(message)
    return messages


def to_tools(given: Any) -> list[dict[str, Any]] | None:
    """OpenAI's tools or bare functions, which ShareGPT files hold as JSON in a string. Anything else gives None."""
    tools = _decoded(given)
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        return None
    _check_depth(tools)
    return [{"type": "function", "function": tool} if "name" in tool else tool for tool in tools]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)


def _message(turn: Any) -> tuple[str, Message]:
    """The speaker as the file names it, and the message."""
    match turn:
        case {"from": str(speaker), "value": str(content)}:
            fields = {"content": content}
        case {"role": str(speaker)} if isinstance(turn.get("content"), str | list | None):
            _check_depth(turn)
            fields = turn
        case _:
            raise ValueError("each message needs `role` and `content`, or ShareGPT's `from` and `value`")
    known = speaker.strip().lower().replace("-", "_")
    if known not in ROLES:
        raise ValueError(f"the role {speaker!r} is none of {', '.join(ROLES)}")
    return known, {**fields, "role": ROLES[known]}


def _tool_calls(message: Message, place: int) -> list[dict[str, Any]]:
    """ShareGPT writes a call, or a list of them, as JSON. One that is written another way gives none."""
    given = _decoded(message.get("content"))
    calls = given if isinstance(given, list) else [given]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        return []
    tool_calls = []
    for number, call in enumerate(calls):
        function = {"name": _encoded(call["name"]), "arguments": _encoded(call.get("arguments", {}))}
        call_id = f"call{place:03}{number:02}"  # Mistral's templates take nine letters or digits, and nothing else.
        tool_calls.append({"id": call_id, "type": "function", "function": function})
    return tool_calls


def _results(message: Message, calls: int) -> list[str]:
    """One turn may hold the results of several calls, as a JSON list."""
    results = _decoded(message.get("content"))
    if calls > 1 and isinstance(results, list) and len(results) == calls:
        return [_encoded(result) for result in results]
    return [text_of(message)]


def _decoded(value: Any) -> Any:
    """What a string holds as JSON, or else the value itself."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            return without_lone_surrogates(json.loads(value))
    return value


def _encoded(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def without_lone_surrogates(value: Any) -> Any:
    """Scraped data sets hold halves of emoji, which UTF-8 cannot carry. Raises RecursionError."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _check_depth(value: Any, levels: int = MAX_DEPTH) -> None:
    if levels < 0:
        raise ValueError("the JSON is nested too deeply")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)
