"""A task: questions with their answers, from a user's file or generated."""

import random
import re
from pathlib import Path
from typing import Any, cast, get_args

from msgspec import Struct

from loadtests.errors import UsageError
from loadtests.quality.matching import LETTERS, USUAL_LETTERS, Match, number, plain
from loadtests.workload.entries import read_entries
from loadtests.workload.prompts import Message, to_messages

MAX_QUESTIONS = 100_000
ANSWER_KEYS = ("answer", "expected", "target")


class Question(Struct):
    messages: list[Message]
    match: Match
    expected: list[str]  # any one will do
    choices: list[str] = []


class Task(Struct):
    name: str
    questions: list[Question]
    max_tokens: int = 1024  # unless the run sets it, or asks for thinking
    private: bool = True  # a user's own, whose text must not be stored


def generated_task() -> Task:
    """Four kinds of short question in equal parts, easy enough that a model of 135M parameters gets some right.

    Each follows two examples of its kind. Without them a model starts to explain, and the score measures its brevity.
    """
    rng = random.Random(0)
    names = ["Ana", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana", "Ivan", "Jo"]

    def addition() -> tuple[str, int]:
        first, second = rng.randint(2, 49), rng.randint(2, 49)
        return f"What is {first} + {second}?", first + second

    def product() -> tuple[str, int]:
        first, second = rng.randint(2, 12), rng.randint(2, 12)
        return f"What is {first} times {second}?", first * second

    def successor() -> tuple[str, int]:
        before = rng.randint(10, 998)
        return f"Which number comes right after {before}?", before + 1

    def look_up() -> tuple[str, int]:
        rooms = dict(zip(rng.sample(names, 3), rng.sample(range(10, 100), 3), strict=True))
        asked = rng.choice(list(rooms))
        facts = " ".join(f"{name} is in room {room}." for name, room in rooms.items())
        return f"{facts} Which room is {asked} in?", rooms[asked]

    questions = []
    for draw in (addition, product, successor, look_up):
        drawn: dict[str, int] = {}
        while len(drawn) < 2 + 25:
            drawn.update([draw()])
        pairs = list(drawn.items())
        examples = [
            {"role": role, "content": str(text)}
            for pair in pairs[:2]
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
        questions += [Question([*examples, *to_messages(text)], "numeric", [str(answer)]) for text, answer in pairs[2:]]
    return Task("paceline-basics", questions, max_tokens=24, private=False)


def read_task(path: Path, match: Match | None) -> Task:
    """`match` is for the questions that name none."""
    questions: list[Question] = []
    for place, entry in read_entries(path):
        if len(questions) == MAX_QUESTIONS:
            raise UsageError(f"{path}: over the limit of {MAX_QUESTIONS:,} questions; use a part of it.")
        try:
            questions.append(_question(entry, match))
        except ValueError as error:
            raise UsageError(f"{path}, {place}: {error}.") from None
    if not questions:
        raise UsageError(f"{path}: no questions found.")
    return Task(path.stem, questions)


def _question(entry: Any, default: Match | None) -> Question:
    if not isinstance(entry, dict):
        raise ValueError("expected `question` and `answer`, in a .jsonl or .csv file")
    fields = {key.strip().lower(): value for key, value in entry.items()}
    messages = to_messages(fields)
    if not messages or not messages[-1].get("content") or messages[-1]["role"] == "assistant":
        raise ValueError("the question is empty, or its messages end with the assistant's")
    expected = next((texts for key in ANSWER_KEYS if (texts := _texts(fields.get(key)))), None)
    if not expected:
        raise ValueError(f"no answer; put it under one of {', '.join(ANSWER_KEYS)}")
    named = str(fields.get("match") or "").strip().lower() or default
    choices = _choices(fields.get("choices") or _lettered(fields, expected, named))
    match = named or _usual_match(expected, choices)
    if match not in get_args(Match):
        raise ValueError(f"`match` is `{match}`; expected one of {', '.join(get_args(Match))}")
    if choices:
        messages[-1] = _with_choices(messages[-1], choices)
    return Question(messages, cast(Match, match), [_checked(answer, match, choices) for answer in expected], choices)


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(one, dict | list) for one in values):
        raise ValueError("an answer or a choice is text or a number")
    return [text for one in values if one is not None and (text := str(one).strip())]


def _lettered(fields: dict[str, Any], expected: list[str], match: str | None) -> list[Any]:
    """Columns A, B, C and so on, if they are choices. Two or three may be something else, such as a sum's terms."""
    given = [fields.get(letter) for letter in USUAL_LETTERS.lower()]
    texts = [plain(str(one)) for one in given if one not in (None, "")]
    pointers = {*USUAL_LETTERS.lower(), *(text for text in texts if number(text) is None)}
    meant = match == "choice" or len(texts) > 3 or any(plain(answer).strip("()") in pointers for answer in expected)
    return given if "a" in fields and "b" in fields and texts and meant else []


def _choices(given: Any) -> list[str]:
    if not given:
        return []
    choices = _texts(given)
    if not 2 <= len(choices) <= len(LETTERS) or _texts(given[: len(choices)]) != choices:
        raise ValueError("choices are a list of 2 to 26 texts, or columns A, B, C and so on, with no gap")
    return choices


def _with_choices(message: Message, choices: list[str]) -> Message:
    listed = "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
    text, content = f"\n\n{listed}\n\nAnswer with the letter of the right choice.", message["content"]
    return message | {"content": content + (text if isinstance(content, str) else [{"type": "text", "text": text}])}


def _usual_match(expected: list[str], choices: list[str]) -> Match:
    if choices or all(len(answer) == 1 and answer in USUAL_LETTERS for answer in expected):
        return "choice"
    # A number in another country's spelling is refused as one, where `exact` would quietly never match it.
    foreign = r"-?\d+([. '\xa0\u202f]\d{3})*,\d+|-?\d{1,3}([. '\xa0\u202f]\d{3})+"
    return "numeric" if all(number(one) is not None or re.fullmatch(foreign, one) for one in expected) else "exact"


def _checked(answer: str, match: str, choices: list[str]) -> str:
    """An answer that no reply could match is the file's fault, and must not be counted as the model's."""
    if match == "numeric" and number(answer) is None:
        raise ValueError(f"the answer `{answer[:60]}` is not a number written as 1234.5; correct it, or set `match`")
    if match == "regex":
        try:
            re.compile(answer)
        except (re.error, OverflowError) as error:
            raise ValueError(f"the answer is not a regular expression: {error}") from None
    if match != "choice":
        return answer
    letters = list(LETTERS[: len(choices)] or USUAL_LETTERS)
    if (letter := answer.strip("().").upper()) in letters:
        return letter
    for letter, choice in zip(letters, choices, strict=False):
        if plain(choice) == plain(answer):
            if answer in map(str, range(len(choices) + 1)):
                raise ValueError(f"the answer `{answer}` could be a choice's text or its position; give its letter")
            return letter
    raise ValueError(f"the answer `{answer[:60]}` is neither a letter from A to {letters[-1]} nor a choice's text")
