"""An eval folder: `eval.json` says what is asked, and `answers.jsonl` grows by a line for each call."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock
import msgspec
from msgspec import Struct

from gateway.stored.json_file import write_json
from loadtests.errors import UsageError
from loadtests.quality.task import Task

EVAL_FILE, ANSWERS_FILE = "eval.json", "answers.jsonl"


class Evaluation(Struct, kw_only=True):
    version: Literal[1] = 1
    task: str
    questions: int
    settings: dict[str, Any]  # request fields, the same for every variant
    digest: str  # of the questions and the settings

    @classmethod
    def of(cls, task: Task, settings: dict[str, Any]) -> "Evaluation":
        digest = hashlib.sha256(msgspec.json.encode([task.questions, settings], order="sorted")).hexdigest()
        return cls(task=task.name, questions=len(task.questions), settings=settings, digest=digest[:12])


class Answer(Struct, kw_only=True, omit_defaults=True):
    pin: str
    checkpoint: str
    seed: int
    question: int  # counted from 1
    correct: bool | None  # None if the call failed
    error: str | None = None
    truncated: bool = False
    reply: str | None = None  # only when asked for


class Folder:
    def __init__(self, path: Path, evaluation: Evaluation) -> None:
        self.path, self.evaluation = path, evaluation
        self._answers: dict[tuple[str, str, int, int], Answer] = {}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Takes up what an earlier run left, and keeps other runs out."""
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                self._resume()
            except filelock.Timeout:
                raise UsageError(f"Another `paceline eval` is writing to {self.path}.") from None
            except OSError as error:
                raise UsageError(f"Cannot write results to {self.path}: {error.strerror}.") from None
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise UsageError(f"{self.path} is damaged, or was written by a newer Paceline: {error}") from None
            yield

    def answer(self, pin: str, checkpoint: str, seed: int, question: int) -> Answer | None:
        """The latest."""
        return self._answers.get((pin, checkpoint, seed, question))

    def add(self, answer: Answer) -> None:
        with (self.path / ANSWERS_FILE).open("ab") as file:
            file.write(msgspec.json.encode(answer) + b"\n")
        self._note(answer)

    def _note(self, answer: Answer) -> None:
        self._answers[answer.pin, answer.checkpoint, answer.seed, answer.question] = answer

    def _resume(self) -> None:
        described = self.path / EVAL_FILE
        if not described.exists():
            if (self.path / "summary.json").exists() or (self.path / ANSWERS_FILE).exists():
                raise UsageError(f"{self.path} holds results of another kind; give --out another folder.")
            write_json(described, self.evaluation)
        elif msgspec.json.decode(described.read_bytes(), type=Evaluation).digest != self.evaluation.digest:
            raise UsageError(f"{self.path} holds a run with other questions or settings; give --out another folder.")
        with (self.path / ANSWERS_FILE).open("a+b") as file:
            file.seek(0)
            data = file.read()
            whole = data[: data.rfind(b"\n") + 1]  # a kill may have cut the last line short
            for answer in msgspec.json.Decoder(Answer).decode_lines(whole):
                self._note(answer)
            file.truncate(len(whole))
