"""Reads a user's own task from a JSONL or CSV file."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loadtests.errors import UsageError
from loadtests.quality.matching import MATCH_RULES, MatchRule, letters_of, parse_number, plain
from loadtests.quality.task import MAX_QUESTIONS, Question, Task
from loadtests.workload.choices import (
    LETTERS,
    SURELY_CHOICES,
    USUAL_LETTERS,
    lettered_columns,
    take_lettered_columns,
    take_listed_choices,
    with_choices,
)
from loadtests.workload.columns import Columns, LeftOut, columns_of
from loadtests.workload.entries import read_entries
from loadtests.workload.messages import Message
from loadtests.workload.prompts import take_prompt

ANSWER_KEYS = ("answer", "expected", "target", "answers", "answerkey", "ideal")

_QUOTED_LENGTH = 60  # An error quotes this many characters of an answer.
# This is a number with a decimal comma, or with another mark than the comma between its thousands.
_LOCALIZED_NUMBER = re.compile(r"-?\d+([. '\xa0\u202f]\d{3})*,\d+|-?\d{1,3}([. '\xa0\u202f]\d{3})+")
_WORKED_RESULT = re.compile(r"\s#### *(\S.*)\Z")  # GSM8K's answers are worked solutions that end in this.


class _Row(NamedTuple):
    """A question as its file gives it. What a number means as its answer depends on the other rows."""

    place: str
    messages: list[Message]
    answers: list[str]
    rule: MatchRule | None
    choices: list[str]


def read_task(path: Path, default_rule: MatchRule | None) -> Task:
    """`default_rule` is for the questions that name no `match`."""
    rows = []
    left_out = LeftOut()
    for place, entry in itertools.islice(read_entries(path), MAX_QUESTIONS + 1):
        with _blaming(path, place):
            if not isinstance(entry, dict):
                raise ValueError("expected `question` and `answer`, in a .jsonl or .csv file")
            columns = columns_of(entry)
            rows.append(_take_row(place, columns, default_rule))
        left_out.add(columns)
    if len(rows) > MAX_QUESTIONS:
        raise UsageError(f"{path}: over the limit of {MAX_QUESTIONS:,} questions; use a part of it.")
    if not rows:
        raise UsageError(f"{path}: no questions found.")

    notices = left_out.notices(path.name)
    if _answers_count_from_zero([row for row in rows if row.choices]):
        rows = [_with_letters_for_positions(row) if row.choices else row for row in rows]
        notices.append(f"{path.name}: the answers are read as positions among the choices, counted from 0.")
    questions = []
    for row in rows:
        with _blaming(path, row.place):
            questions.append(_question(row))
    return Task(path.stem, questions, notices=notices)


@contextlib.contextmanager
def _blaming(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{path}, {place}: {error}.") from None


def _take_row(place: str, columns: Columns, default_rule: MatchRule | None) -> _Row:
    messages = _take_messages(columns)
    rule = _take_rule(columns, default_rule)
    answers = _take_answers(columns)
    if rule != "regex":
        answers = [_result_of(answer, columns) for answer in answers]
    return _Row(place, messages, answers, rule, _take_choices(columns, answers, rule))


def _question(row: _Row) -> Question:
    rule = row.rule or _usual_rule(row.answers, row.choices)
    *earlier, last = row.messages
    if row.choices:
        last = with_choices(last, row.choices)
    expected = [_checked_answer(answer, rule, row.choices) for answer in row.answers]
    return Question([*earlier, last], rule, expected, row.choices)


def _take_messages(columns: Columns) -> list[Message]:
    prompt = take_prompt(columns)
    if prompt.follow_ups:
        raise ValueError("a question has one turn; give the earlier turns and their replies as `messages`")
    messages = prompt.messages
    if not messages or not messages[-1].get("content") or messages[-1]["role"] == "assistant":
        raise ValueError("the question is empty, or its messages end with the assistant's")
    return messages


def _take_answers(columns: Columns) -> list[str]:
    for key in ANSWER_KEYS:
        given = columns.pop(key, None)
        if isinstance(given, dict) and "text" in given:  # SQuAD also says where in the context each one starts.
            given = given["text"]
        if answers := _texts(given):
            return answers
    raise ValueError(f"no answer; put it under one of {', '.join(ANSWER_KEYS)}")


def _result_of(answer: str, columns: Columns) -> str:
    """The end of a worked solution, or the letter for one of ARC's labels, which are numbers in some rows."""
    if worked := _WORKED_RESULT.search(answer):
        return worked[1]
    match columns.get("choices"):
        case {"label": list(labels)} if answer in labels[: len(LETTERS)]:
            return LETTERS[labels.index(answer)]
    return answer


def _answers_count_from_zero(rows: list[_Row]) -> bool:
    """As in MMLU: all could be positions, one is 0, and one is no choice's text."""
    answers = [(answer, row.choices) for row in rows for answer in row.answers]
    return (
        all(answer in map(str, range(len(choices))) for answer, choices in answers)
        and any(answer == "0" for answer, _ in answers)
        and any(answer not in map(plain, choices) for answer, choices in answers)
    )


def _with_letters_for_positions(row: _Row) -> _Row:
    return row._replace(answers=[LETTERS[int(answer)] for answer in row.answers])


def _texts(value: Any) -> list[str]:
    """One value or a list of them, as texts and without the blank ones."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError("an answer or a choice is text or a number")
    texts = [str(item).strip() for item in items if item is not None]
    return [text for text in texts if text]


def _take_rule(columns: Columns, default_rule: MatchRule | None) -> MatchRule | None:
    name = str(columns.pop("match", None) or "").strip().lower()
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


def _take_choices(columns: Columns, answers: list[str], rule: MatchRule | None) -> list[str]:
    """Choices ask for a letter, so `options` are left out of a question whose `match` expects something else."""
    is_listed = rule in (None, "choice") or "choices" in columns
    given = (take_listed_choices(columns) if is_listed else []) or columns.get("choices")
    if not given and _are_choices(lettered_columns(columns), answers, rule):
        given = take_lettered_columns(columns)
    if not given:
        return []
    choices = _texts(given)
    if not 2 <= len(choices) <= len(LETTERS) or _has_gap(given, choices):
        raise ValueError("choices are a list of 2 to 26 texts, or columns A, B, C and so on, with no gap")
    return choices


def _has_gap(given: list[Any], choices: list[str]) -> bool:
    """Whether a blank stands before the last choice, which would shift the letters after it."""
    return _texts(given[: len(choices)]) != choices


def _are_choices(lettered: list[Any], answers: list[str], rule: MatchRule | None) -> bool:
    """Whether the columns A, B, C and so on are meant as choices."""
    texts = [plain(str(cell)) for cell in lettered if cell not in (None, "")]
    if not texts:
        return False
    return rule == "choice" or len(texts) >= SURELY_CHOICES or any(_picks_a_column(each, texts) for each in answers)


def _picks_a_column(answer: str, texts: list[str]) -> bool:
    """Whether an answer is a letter or a column's words. A number may equal a column by chance."""
    words = [text for text in texts if parse_number(text) is None]
    return plain(answer).strip("()") in {*USUAL_LETTERS.lower(), *words}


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
