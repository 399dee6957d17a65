"""An eval folder: `eval.json` says what is asked, and `answers.jsonl` grows by a line for each call."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import filelock
import msgspec
from msgspec import Struct

from gateway.stored.json_file import write_json
from loadtests.errors import UsageError
from loadtests.quality.task import Task
from loadtests.quality.variants import Variant
from loadtests.wording import READ_DIFFERENTLY

EVAL_FILE = "eval.json"
ANSWERS_FILE = "answers.jsonl"
SUMMARY_FILE = "summary.json"

_DIGEST_LENGTH = 12


class Evaluation(Struct, kw_only=True):
    version: Literal[1] = 1
    task: str
    questions: int
    settings: dict[str, Any]  # These request fields are the same for every variant.
    digest: str  # It covers the questions and the settings.

    @classmethod
    def of(cls, task: Task, settings: dict[str, Any]) -> Self:
        return cls.of_questions(task.name, task.questions, settings)

    @classmethod
    def of_questions(cls, name: str, questions: Sequence[Struct], settings: dict[str, Any]) -> Self:
        digest = hashlib.sha256(msgspec.json.encode([questions, settings], order="sorted")).hexdigest()
        return cls(task=name, questions=len(questions), settings=settings, digest=digest[:_DIGEST_LENGTH])

    @property
    def question_numbers(self) -> range:
        return range(1, self.questions + 1)


class Answer(Struct, kw_only=True, omit_defaults=True):
    pin: str
    checkpoint: str
    seed: int
    question: int  # Questions are counted from 1.
    correct: bool | None  # This is None if the call failed.
    error: str | None = None
    truncated: bool = False
    reply: str | None = None  # The text is kept only with `--keep-replies`.


class _Round(NamedTuple):
    """One pass over the questions. A variant whose checkpoint has changed starts afresh."""

    pin: str
    checkpoint: str
    seed: int


class EvalFolder:
    def __init__(self, path: Path, evaluation: Evaluation) -> None:
        self.path = path
        self.evaluation = evaluation
        self._latest: dict[_Round, dict[int, Answer]] = {}

    def opened(self) -> contextlib.AbstractContextManager[None]:
        return opened_folder(self.path, self.evaluation, self._read_answers)

    def add(self, answer: Answer) -> None:
        append_line(self.path / ANSWERS_FILE, answer)
        self._remember(answer)

    def answers(self, variant: Variant, seed: int) -> list[Answer]:
        """The latest answer to each question that was asked, in the task's order."""
        latest = self._latest.get(_Round(variant.pin, variant.checkpoint, seed), {})
        return [latest[number] for number in self.evaluation.question_numbers if number in latest]

    def open_questions(self, variant: Variant, seed: int) -> list[int]:
        """The numbers of the questions that were never asked, or whose call failed."""
        answered = {answer.question for answer in self.answers(variant, seed) if not answer.error}
        return [number for number in self.evaluation.question_numbers if number not in answered]

    def _remember(self, answer: Answer) -> None:
        latest = self._latest.setdefault(_Round(answer.pin, answer.checkpoint, answer.seed), {})
        latest[answer.question] = answer

    def _read_answers(self) -> None:
        for answer in read_lines(self.path / ANSWERS_FILE, Answer):
            self._remember(answer)


@contextlib.contextmanager
def opened_folder(path: Path, evaluation: Evaluation, read_earlier: Callable[[], None]) -> Iterator[None]:
    """Takes up what an earlier run left, and keeps other runs out."""
    with contextlib.ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            _claim(path, evaluation)
            read_earlier()
        except filelock.Timeout:
            raise UsageError(f"Another `paceline eval` is writing to {path}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write results to {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{path} is damaged, or was written by a newer Paceline: {error}") from None
        yield


def _claim(path: Path, evaluation: Evaluation) -> None:
    """Marks a new folder as this evaluation's, and refuses one that holds anything else."""
    description = path / EVAL_FILE
    if description.exists():
        earlier = msgspec.json.decode(description.read_bytes(), type=Evaluation)
        if earlier.digest != evaluation.digest:
            problem = f"{path} holds a run with other questions or settings; give --out another folder."
            has_same_settings = earlier.settings == evaluation.settings
            raise UsageError(f"{problem} {READ_DIFFERENTLY}" if has_same_settings else problem)
    elif (path / SUMMARY_FILE).exists() or (path / ANSWERS_FILE).exists():
        raise UsageError(f"{path} holds results of another kind; give --out another folder.")
    else:
        write_json(description, evaluation)


def append_line(path: Path, entry: Struct) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.encode(entry) + b"\n")


def read_lines(path: Path, entry_type: Any) -> list[Any]:
    """A kill may have cut the last line short. It is removed, so that the next entry starts a line."""
    with path.open("a+b") as file:
        file.seek(0)
        data = file.read()
        whole_lines = data[: data.rfind(b"\n") + 1]
        entries = msgspec.json.Decoder(entry_type).decode_lines(whole_lines)
        file.truncate(len(whole_lines))
    return entries
