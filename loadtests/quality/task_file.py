"""Reads a user's own task from a JSONL or CSV file."""

import re
from pathlib import Path
from typing import Any

from loadtests.errors import UsageError
from loadtests.quality.matching import LETTERS, MATCH_RULES, USUAL_LETTERS, MatchRule, letters_of, parse_number, plain
from loadtests.quality.task import MAX_QUESTIONS, Question, Task
from loadtests.workload.entries import read_entries
from loadtests.workload.prompts import Message, to_messages

ANSWER_KEYS = ("answer", "expected", "target")

_QUOTED_LENGTH = 60  # An error quotes this many characters of an answer.
_SURELY_CHOICES = 4  # Fewer lettered columns than this may be something else, such as the terms of a sum.
# This is a number with a decimal comma, or with another mark than the comma between its thousands.
_LOCALIZED_NUMBER = re.compile(r"-?\d+([. '\xa0\u202f]\d{3})*,\d+|-?\d{1,3}([. '\xa0\u202f]\d{3})+")


def read_task(path: Path, default_rule: MatchRule | None) -> Task:
    """`default_rule` is for the questions that name no `match`."""
    questions: list[Question] = []
    for place, entry in read_entries(path):
        if len(questions) == MAX_QUESTIONS:
            raise UsageError(f"{path}: over the limit of {MAX_QUESTIONS:,} questions; use a part of it.")
        try:
            questions.append(_question(entry, default_rule))
        except ValueError as error:
            raise UsageError(f"{path}, {place}: {error}.") from None
    if not questions:
        raise UsageError(f"{path}: no questions found.")
    return Task(path.stem, questions)


def _question(entry: Any, default_rule: MatchRule | None) -> Question:
    if not isinstance(entry, dict):
        raise ValueError("expected `question` and `answer`, in a .jsonl or .csv file")
    fields = {key.strip().lower(): value for key, value in entry.items()}
    messages = _messages(fields)
    answers = _answers(fields)
    rule = _named_rule(fields, default_rule)
    choices = _choices(fields, answers, rule)
    if rule is None:
        rule = _usual_rule(answers, choices)
    if choices:
        messages[-1] = _with_choices(messages[-1], choices)
    expected = [_checked_answer(answer, rule, choices) for answer in answers]
    return Question(messages, rule, expected, choices)


def _messages(fields: dict[str, Any]) -> list[Message]:
    messages = to_messages(fields)
    if not messages or not messages[-1].get("content") or messages[-1]["role"] == "assistant":
        raise ValueError("the question is empty, or its messages end with the assistant's")
    return messages


def _answers(fields: dict[str, Any]) -> list[str]:
    for key in ANSWER_KEYS:
        if answers := _texts(fields.get(key)):
            return answers
    raise ValueError(f"no answer; put it under one of {', '.join(ANSWER_KEYS)}")


def _texts(value: Any) -> list[str]:
    """One value or a list of them, as texts and without the blank ones."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError("an answer or a choice is text or a number")
    texts = [str(item).strip() for item in items if item is not None]
    return [text for text in texts if text]


def _named_rule(fields: dict[str, Any], default_rule: MatchRule | None) -> MatchRule | None:
    name = str(fields.get("match") or "").strip().lower()
    if not name:
        return default_rule
    for rule in MATCH_RULES:
        if rule == name:
            return rule
    raise ValueError(f"`match` is `{name}`; expected one of {', '.join(MATCH_RULES)}")


def _usual_rule(answers: list[str], choices: list[str]) -> MatchRule:
    if choices or set(answers) <= set(USUAL_LETTERS):
        return "choice"
    # A localized number counts here so that it is refused later. Under `exact` it would quietly never match.
    if all(parse_number(answer) is not None or _LOCALIZED_NUMBER.fullmatch(answer) for answer in answers):
        return "numeric"
    return "exact"


def _choices(fields: dict[str, Any], answers: list[str], rule: MatchRule | None) -> list[str]:
    given = fields.get("choices")
    if not given:
        given = _lettered_choices(fields, answers, rule)
    if not given:
        return []
    choices = _texts(given)
    if not 2 <= len(choices) <= len(LETTERS) or _has_gap(given, choices):
        raise ValueError("choices are a list of 2 to 26 texts, or columns A, B, C and so on, with no gap")
    return choices


def _has_gap(given: list[Any], choices: list[str]) -> bool:
    """Whether a blank stands before the last choice, which would shift the letters after it."""
    return _texts(given[: len(choices)]) != choices


def _lettered_choices(fields: dict[str, Any], answers: list[str], rule: MatchRule | None) -> list[Any]:
    """The columns A, B, C and so on, if they are meant as choices."""
    columns = [fields.get(letter) for letter in USUAL_LETTERS.lower()]
    texts = [plain(str(column)) for column in columns if column not in (None, "")]
    if "a" not in fields or "b" not in fields or not texts:
        return []
    if rule == "choice" or len(texts) >= _SURELY_CHOICES:
        return columns
    if any(_picks_a_column(answer, texts) for answer in answers):
        return columns
    return []


def _picks_a_column(answer: str, texts: list[str]) -> bool:
    """Whether an answer is a letter or a column's words. A number may equal a column by chance."""
    words = [text for text in texts if parse_number(text) is None]
    return plain(answer).strip("()") in {*USUAL_LETTERS.lower(), *words}


def _with_choices(message: Message, choices: list[str]) -> Message:
    listed = "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
    addition = f"\n\n{listed}\n\nAnswer with the letter of the right choice."
    content = message["content"]
    if isinstance(content, str):
        return message | {"content": content + addition}
    return message | {"content": [*content, {"type": "text", "text": addition}]}


def _checked_answer(answer: str, rule: MatchRule, choices: list[str]) -> str:
    """An answer that no reply could match is the file's fault, and must not be counted as the model's."""
    if rule == "choice":
        return _letter_of(answer, choices)
    if rule == "numeric" and parse_number(answer) is None:
        raise ValueError(
            f"the answer `{answer[:_QUOTED_LENGTH]}` is not a number written as 1234.5; correct it, or set `match`"
        )
    if rule == "regex":
        try:
            re.compile(answer)
        except (re.error, OverflowError) as error:
            raise ValueError(f"the answer is not a regular expression: {error}") from None
    return answer


def _letter_of(answer: str, choices: list[str]) -> str:
    letters = list(letters_of(choices))
    as_letter = answer.strip("().").upper()
    if as_letter in letters:
        return as_letter
    positions = [str(position) for position in range(len(choices) + 1)]  # They may be counted from 0 or from 1.
    for letter, choice in zip(letters, choices, strict=False):
        if plain(choice) != plain(answer):
            continue
        if answer in positions:
            raise ValueError(f"the answer `{answer}` could be a choice's text or its position; give its letter")
        return letter
    raise ValueError(
        f"the answer `{answer[:_QUOTED_LENGTH]}` is neither a letter from A to {letters[-1]} nor a choice's text"
    )
