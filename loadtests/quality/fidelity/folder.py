"""What the comparisons have found so far. Only a folder that the user names gets any of it.

`reference.jsonl` holds the references' side, with the text of their replies. `targets.jsonl` holds no text.
"""

import contextlib
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from loadtests.quality.fidelity.agreement import Verdict
from loadtests.quality.fidelity.pairs import Build, Pair
from loadtests.quality.fidelity.replies import Reply
from loadtests.quality.fidelity.tool_calls import CallVerdict
from loadtests.quality.fidelity.traits import Traits
from loadtests.quality.folder import Evaluation, append_line, opened_folder, read_lines
from loadtests.records.fidelity import Method

REFERENCE_FILE = "reference.jsonl"
TARGETS_FILE = "targets.jsonl"

_OWNER_ONLY = 0o600


class Probed(Struct, tag="probed", kw_only=True):
    pair: Pair
    traits: Traits  # These are the target's.


class Written(Struct, tag="written", kw_only=True):
    pair: Pair
    prompt: int  # Prompts are counted from 1.
    reply: Reply


class Compared(Struct, tag="compared", kw_only=True, omit_defaults=True):
    pair: Pair
    prompt: int
    prompt_tokens: int | None
    verdicts: list[Verdict] = []
    calls: CallVerdict | None = None  # A prompt with tools has this in place of the verdicts.


Entry = Probed | Written | Compared


class FidelityFolder:
    def __init__(self, path: Path | None, evaluation: Evaluation) -> None:
        self.path = path
        self.evaluation = evaluation
        self.traits: dict[Pair, Traits] = {}
        self.replies: defaultdict[Build, dict[int, Reply]] = defaultdict(dict)  # The inner keys are prompts' numbers.
        self.compared: defaultdict[Pair, dict[int, Compared]] = defaultdict(dict)

    def opened(self) -> contextlib.AbstractContextManager[None]:
        if path := self.path:
            return opened_folder(path, self.evaluation, lambda: self._read(path))
        return contextlib.nullcontext()

    @property
    def references(self) -> list[Build]:
        return [build for build, replies in self.replies.items() if replies]

    def is_complete(self, pair: Pair) -> bool:
        return len(self.compared[pair]) == self.evaluation.questions

    def method(self, pair: Pair) -> Method:
        """The reference must continue a reply too, or there would be no noise floor by the same method."""
        both_continue = self.traits[pair].continues and self.traits[pair.floor].continues
        return "teacher_forced" if both_continue else "first_difference"

    def add(self, entry: Entry) -> None:
        if self.path:
            append_line(self.path / (REFERENCE_FILE if entry.pair.is_floor else TARGETS_FILE), entry)
        self._remember(entry)

    def _read(self, path: Path) -> None:
        if not (path / REFERENCE_FILE).exists():
            (path / TARGETS_FILE).unlink(missing_ok=True)  # Its verdicts are about replies that have been deleted.
            (path / REFERENCE_FILE).touch(_OWNER_ONLY)
        for name in (REFERENCE_FILE, TARGETS_FILE):
            for entry in read_lines(path / name, Entry):
                self._remember(entry)

    def _remember(self, entry: Entry) -> None:
        match entry:
            case Probed():
                self.traits[entry.pair] = entry.traits
            case Written():
                self.replies[entry.pair.reference][entry.prompt] = entry.reply
            case Compared():
                self.compared[entry.pair][entry.prompt] = entry
