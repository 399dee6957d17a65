"""Decides whether a reply gives the expected answer."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, get_args

from loadtests.workload.choices import LETTERS, USUAL_LETTERS

MatchRule = Literal["exact", "numeric", "choice", "regex"]
MATCH_RULES: tuple[MatchRule, ...] = get_args(MatchRule)

# The lengths are bounded, so that no reply can make a number too large to work with.
_NUMBER = re.compile(
    r"""
    (?<![\w.]) -? \$?
    (?: \d{1,3} (?:,\d{3}){1,30} (?!\d)          # a whole part with commas between its thousands,
      | \d{1,99}                                 # or one without,
      | (?=\.\d)                                 # or none, as in .5
    )
    (?: /[1-9]\d{0,30}                           # then a denominator,
      | (?:\.\d{1,99})? (?:[eE][-+]?\d\d?)?      # or any decimals and exponent
    )
    (?!\.?\d)
    """,
    re.VERBOSE,
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_ANNOUNCED = re.compile(
    r"""
    (?: \banswer [*\ ]{0,3} (?:is\b:?|:)
      | ^\#{4} (?!\#|.*\n)                       # GSM8K's mark, which is a heading on any line but the last
    )
    [*\s]* (\S.*)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# This is where an answer ends and its justification begins.
_JUSTIFICATION = r"""
    \b(?:because|since|as|which|given|if|when|not)\b
    | [;.]\s
    | \N{EM DASH}
    | (?: (?<=[^-+*/=x\xd7\s]) | (?<=\*\*) ) \ \(    # a bracket, unless it follows an operator and so is arithmetic
"""
_AFTER_NUMBER = re.compile(_JUSTIFICATION + r"| [,:]\s | \b(?:and|so|for)\b", re.IGNORECASE | re.VERBOSE)
_AFTER_CHOICE = re.compile(_JUSTIFICATION + r"| \ [-\N{EN DASH}]\ ", re.IGNORECASE | re.VERBOSE)
_NAMED_LETTER = re.compile(
    r"""
    (?<![\w'])
    (?<![Nn]ot\ )                                       # not a letter that is ruled out,
    (?!I\b[\ '][a-z])                                   # nor the pronoun "I",
    (?!A\ (?!(?:is|n?or|and|because|since)\b)[a-z])     # nor the article "A"
    [A-Z] (?!\w)
    """,
    re.VERBOSE,
)
_IS_RIGHT = re.compile(r"\bis (?:right|correct)\b")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_LATEX_TEXT = re.compile(r"\\text\{([^{}]*)\}")
_WRAPPING = " *`\"'$"


def is_correct(reply: str, rule: MatchRule, expected: Sequence[str], choices: Sequence[str] = ()) -> bool:
    """Any one of `expected` is right. For the rule `choice` they are letters."""
    if rule == "regex":
        return any(re.search(pattern, reply) for pattern in expected)

    reply = _without_markup(reply).strip()
    final = _final_answer(reply)
    if rule == "exact":
        given = [reply, final] if final else [reply]
        return any(plain(text) == plain(answer) for text in given for answer in expected)

    if final.lower().startswith("not "):
        final = ""  # "The answer is not 5" gives no answer.
    if rule == "choice":
        return _chosen_letter(reply, final, choices) in expected
    value = _given_number(reply, final)
    return value is not None and any(value == parse_number(answer) for answer in expected)


def without_reasoning(text: str) -> str:
    """For engines that leave thinking in the answer. A template may have opened the block, and it may never close."""
    _, _, after_thinking = text.rpartition("</think>")
    answer, _, _ = after_thinking.partition("<think>")
    return answer.strip()


def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number."""
    text = _without_markup(text).strip().removeprefix("+").removesuffix("%").strip()
    return _value(text) if _NUMBER.fullmatch(text) else None


def plain(text: str) -> str:
    """A text without case, extra spaces, or the quotes, emphasis and full stop around it."""
    text = " ".join(_without_markup(text).casefold().split())
    unwrapped = text.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!")
    return unwrapped if unwrapped else text


def letters_of(choices: Sequence[str]) -> str:
    return LETTERS[: len(choices)] if choices else USUAL_LETTERS


def _without_markup(text: str) -> str:
    """Writes LaTeX and typographic signs as a keyboard would."""
    text = unicodedata.normalize("NFC", text).replace("\N{MINUS SIGN}", "-")
    text = _LATEX_FRACTION.sub(r"\1/\2", text)
    text = _LATEX_TEXT.sub(r"\1", text)
    return text.replace("{,}", ",")


def _final_answer(reply: str) -> str:
    """What the reply last put in a box, or else last announced as its answer. It is empty if there is neither."""
    for pattern in (_BOXED, _ANNOUNCED):
        found: list[str] = pattern.findall(reply)
        if found:
            return found[-1]
    return ""


def _value(number: str) -> Fraction:
    return Fraction(number.replace(",", "").replace("$", ""))


def _given_number(reply: str, final: str) -> Fraction | None:
    """The final answer's number, or else the last one in the reply."""
    stated = _stated_number(final)
    if stated is not None:
        return stated
    numbers = _NUMBER.findall(reply)
    return _value(numbers[-1]) if numbers else None


def _stated_number(final: str) -> Fraction | None:
    """The first number of a final answer, or the result of the sum that it starts."""
    first = _NUMBER.search(final)
    if first is None:
        return None
    if justification := _AFTER_NUMBER.search(final, first.end()):
        final = final[: justification.start()]
    _, _, result = final.rpartition("=")
    number = _NUMBER.search(result)
    return _value(number.group()) if number else None


def _chosen_letter(reply: str, final: str, choices: Sequence[str]) -> str | None:
    """Looks in the most telling part of the reply first."""
    endorsements = [sentence for sentence in re.split(r"[.\n]", reply) if _IS_RIGHT.search(sentence)]
    for text in (_stated_choice(final, choices), final, reply, " ".join(endorsements)):
        if letter := _letter_in(text, choices):
            return letter
    return None


def _stated_choice(final: str, choices: Sequence[str]) -> str:
    """A final answer without its justification. One that spells out a choice stays whole, whatever its words."""
    if any(plain(final) == plain(choice) for choice in choices):
        return final
    return _AFTER_CHOICE.split(final)[0].rstrip(", ")


def _letter_in(text: str, choices: Sequence[str]) -> str | None:
    """The letter that a text starts with, or whose choice it spells out, or the only one that it names."""
    letters = letters_of(choices)
    leading = re.match(rf"[*(\[\s]*(?P<letter>[{letters}{letters.lower()}])(?:[*)\]:]|\.(?!\w)|\s*\n|\s*$)", text)
    if leading:
        return leading["letter"].upper()
    candidates = {letter for letter, choice in zip(letters, choices, strict=False) if plain(choice) == plain(text)}
    if not candidates:
        candidates = set(_NAMED_LETTER.findall(text)) & set(letters)
    return candidates.pop() if len(candidates) == 1 else None
