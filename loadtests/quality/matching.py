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
    r"(?<![\w.])-?\$?(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,99}|(?=\.\d))(?:/[1-9]\d{0,30}|(?:\.\d{1,99})?(?:[eE][-+]?\d\d?)?)(?!\.?\d)"
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
# GSM8K's `####` stands on the last line. Anywhere else it is a Markdown heading.
_ANNOUNCED = re.compile(r"(?:\banswer[* ]{0,3}(?:is\b:?|:)|^####(?!#|.*\n))[*\s]*(\S.*)", re.IGNORECASE | re.MULTILINE)
# Where an answer ends and its justification begins. A bracket after an operator is still arithmetic.
_REASON = r"\b(?:because|since|as|which|given|if|when|not)\b|[;.]\s|\N{EM DASH}|(?:(?<=[^-+*/=x\xd7\s])|(?<=\*\*)) \("
_AFTER_NUMBER = re.compile(rf"{_REASON}|[,:]\s|\b(?:and|so|for)\b", re.IGNORECASE)
_AFTER_CHOICE = re.compile(rf"{_REASON}| [-\N{{EN DASH}}] ", re.IGNORECASE)
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
# Neither the words "I" and "A", nor a letter that is ruled out.
_LETTER = re.compile(r"(?<![\w'])(?<![Nn]ot )(?!I\b[ '][a-z]|A (?!(?:is|n?or|and|because|since)\b)[a-z])[A-Z](?!\w)")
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
    reply = _tidy(reply).strip()
    marked = (_BOXED.findall(reply) or _ANNOUNCED.findall(reply) or [""])[-1]
    if match == "exact":
        return bool({plain(reply), plain(marked or reply)} & set(map(plain, expected)))
    if marked.lower().startswith("not "):
        marked = ""
    if match == "choice":
        praised = [part for part in re.split(r"[.\n]", reply) if re.search(r"\bis (?:right|correct)\b", part)]
        stated = marked if plain(marked) in map(plain, choices) else _AFTER_CHOICE.split(marked)[0].rstrip(", ")
        texts = stated, marked, reply, " ".join(praised)
        return next(filter(None, (_chosen(text, choices) for text in texts)), None) in expected
    found = _stated_number(marked) or _NUMBER.findall(reply)[-1:]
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


def _stated_number(text: str) -> list[str]:
    """The first number, or the result of the sum that it starts; empty if there is none."""
    first = _NUMBER.search(text)
    reason = _AFTER_NUMBER.search(text, first.end()) if first else None
    return _NUMBER.findall(text[: reason.start() if reason else None].rpartition("=")[2])[:1]


def _chosen(text: str, choices: Sequence[str]) -> str | None:
    """The letter that a text starts with, or whose choice it spells out, or the only one that it names."""
    letters = LETTERS[: len(choices)] or USUAL_LETTERS
    if leading := re.match(rf"[*(\[\s]*([{letters}{letters.lower()}])(?:[*)\]:]|\.(?!\w)|\s*\n|\s*$)", text):
        return leading[1].upper()
    named = {letter for letter, choice in zip(letters, choices, strict=False) if plain(choice) == plain(text)}
    named = named or set(_LETTER.findall(text)) & set(letters)
    return named.pop() if len(named) == 1 else None
