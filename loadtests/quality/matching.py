"""Decides whether a reply gives the expected answer."""

import re
import string
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

Match = Literal["exact", "numeric", "choice", "regex"]
LETTERS = string.ascii_uppercase
USUAL_LETTERS = LETTERS[:10]  # where the choices are written into the question

_NUMBER = re.compile(
    r"(?<![\w.])-?\$?(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,99}|(?=\.\d))(?:/[1-9]\d{0,30}|(?:\.\d{1,99})?(?:[eE][-+]?\d\d?)?)(?!\d)"
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_ANNOUNCED = re.compile(r"(?:\banswer[* ]{0,3}(?:is\b:?|:)|^####)[*\s]*(\S.*)", re.IGNORECASE | re.MULTILINE)
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_LETTER = re.compile(r"(?<![\w'])(?!I\b[ '][a-z]|A (?!is\b|or\b|and\b)[a-z])[A-Z](?!\w)")  # not the words "I" and "A"
_WRAPPING = " *`\"'$"


def without_reasoning(text: str) -> str:
    """For engines that leave thinking in the answer. A template may have opened the block, and it may never close."""
    return text.rpartition("</think>")[2].partition("<think>")[0].strip()


def number(text: str) -> Fraction | None:
    """The value of a text that is one number."""
    text = _tidy(text).strip().removeprefix("+").removesuffix("%").strip()
    return _value(text) if _NUMBER.fullmatch(text) else None


def is_correct(reply: str, match: Match, expected: Sequence[str], choices: Sequence[str] = ()) -> bool:
    """Any one of `expected` will do. For `choice` they are letters."""
    if match == "regex":
        return any(re.search(pattern, reply) for pattern in expected)
    reply = _tidy(reply)
    marked = (_BOXED.findall(reply) or _ANNOUNCED.findall(reply) or [None])[-1]
    if match == "exact":
        return bool({plain(reply), plain(marked or reply)} & set(map(plain, expected)))
    if match == "choice":
        return (_chosen(marked or "", choices) or _chosen(reply, choices)) in expected
    found = _NUMBER.findall((marked or "").rpartition("=")[2])[:1] or _NUMBER.findall(reply)[-1:]
    return bool(found) and _value(found[0]) in map(number, expected)


def plain(text: str) -> str:
    """Without case, extra spaces, or the quotes, emphasis and full stop around it."""
    text = " ".join(_tidy(text).casefold().split())
    return text.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!") or text


def _tidy(text: str) -> str:
    text = _FRACTION.sub(r"\1/\2", unicodedata.normalize("NFC", text).replace("\N{MINUS SIGN}", "-"))
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", text).replace("{,}", ",")


def _value(text: str) -> Fraction:
    return Fraction(text.replace(",", "").replace("$", ""))


def _chosen(text: str, choices: Sequence[str]) -> str | None:
    """The letter that a text starts with, or whose choice it spells out, or the only one that it names."""
    letters = LETTERS[: len(choices)] or USUAL_LETTERS
    if leading := re.match(rf"[*(\[\s]*([{letters}{letters.lower()}])(?:[*)\]:]|\.(?!\w)|\s*\n|\s*$)", text):
        return leading[1].upper()
    named = {letter for letter, choice in zip(letters, choices, strict=False) if plain(choice) == plain(text)}
    named = named or set(_LETTER.findall(text)) & set(letters)
    return named.pop() if len(named) == 1 else None
