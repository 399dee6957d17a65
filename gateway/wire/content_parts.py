"""Some servers, Mistral's among them, give a reply's content as a list of typed parts. SDKs expect a string."""

from typing import Any


def flatten_content(message: dict[str, Any]) -> None:
    """Turns text parts into `content`, and thinking parts into reasoning. A list with any other part is left alone."""
    parts = message.get("content")
    if not isinstance(parts, list):
        return
    texts: list[str] = []
    thoughts: list[str] = []
    for part in parts:
        match part:
            case {"type": "text" | "output_text", "text": str(text)} | str(text):
                texts.append(text)
            case {"type": "thinking", "thinking": list(inner)}:
                thoughts += [str(one.get("text", "")) for one in inner if isinstance(one, dict)]
            case {"type": "thinking", "thinking": str(text)}:
                thoughts.append(text)
            case {"type": "reasoning" | "reasoning_text", "text": str(text)}:
                thoughts.append(text)
            case {"type": "reference"}:
                pass  # Mistral marks a citation with such a part, which has no words.
            case _:
                return
    message["content"] = "".join(texts)
    if thoughts:
        message["reasoning"] = "".join(thoughts)
