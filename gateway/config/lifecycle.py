"""Settings of the backends that the gateway starts and stops itself."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from gateway.config.base import AnyCase, BackendSection, Name, Seconds

PORT = "{port}"  # A free port takes its place at each start.


def _as_words(command: Any) -> Any:
    """A string is split at spaces, with a shell's quotes and continued lines. Nothing else in it is special."""
    if isinstance(command, str):
        try:
            return shlex.split(command.replace("\\\n", " "))
        except ValueError as error:
            raise ValueError(f"{str(error).lower()}; write the command as a list of words") from None
    return command


def _begins_with_a_program(words: list[str]) -> list[str]:
    """A failure names the program to clients, and a variable in its place may hold a key."""
    if re.match(r"\w+=", words[0]):
        raise ValueError("it must begin with a program, since no shell reads it; put variables under `env`")
    return words


def _port_as_text(value: Any) -> Any:
    """Without quotes, YAML reads `{port}` as a mapping."""
    return PORT if value == {"port": None} else value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a program cannot be given a NUL character")
    return text


Word = Annotated[str, BeforeValidator(_port_as_text), AfterValidator(_without_nul)]
Command = Annotated[list[Word], Field(min_length=1), BeforeValidator(_as_words), AfterValidator(_begins_with_a_program)]
VariableName = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]


class LifecycleSection(BackendSection):
    """The keys that say when an engine runs."""

    start: Annotated[Literal["on-demand", "always"], AnyCase] | None = None
    idle_stop_s: Seconds | None = None
    group: Name | None = None  # The backends of a group take turns.

    @model_validator(mode="after")
    def _can_stop_when_idle(self) -> Self:
        if self.start == "always" and self.idle_stop_s:
            raise ValueError("`start: always` would undo `idle_stop_s`; remove one of them")
        return self

    @property
    def has_lifecycle_keys(self) -> bool:
        return bool(self.start or self.idle_stop_s or self.group)
