"""A task: questions with their answers."""

from msgspec import Struct

from loadtests.quality.matching import MatchRule
from loadtests.workload.messages import Message

MAX_QUESTIONS = 100_000


class Question(Struct):
    """An eval folder's digest covers these fields and their names. After a change, no older folder would resume."""

    messages: list[Message]
    match: MatchRule
    expected: list[str]  # Any one of these is right.
    choices: list[str] = []


class Task(Struct):
    name: str
    questions: list[Question]
    max_tokens: int = 1024  # This holds unless the run sets a limit, or asks for thinking.
    private: bool = True  # The text of a user's own task must not be stored.
    notices: list[str] = []  # These say how its file was read.
