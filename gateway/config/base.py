"""What all sections of the config share."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def short_for(key: str) -> BeforeValidator:
    """Lets a bare value stand for a mapping with that one key."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


AnyCase = BeforeValidator(lower_case)
OneOrMany = BeforeValidator(_as_list)
Name = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, data: Any) -> Any:
        """A key with no value, or with a variable that expands to nothing, takes its default.

        An unknown key is kept even if it is empty, so that it is reported.
        """
        if not isinstance(data, dict):
            return data
        unset = {key for key in cls.model_fields if data.get(key) in (None, "")}
        return {key: value for key, value in data.items() if key not in unset}


class Timeouts(Section):
    connect_s: Seconds = 5
    first_token_s: Seconds = 600  # A stream's wait for its first output includes the engine's queue and a model load.
    stall_s: Seconds = 300  # This limits a silence in a stream that has begun.
    reply_s: Seconds = 3600  # This limits a plain call, which is silent until it is done.
    start_s: Seconds = 900  # A `command` has this long to get ready, which may include a first download.
    stop_s: Seconds = 10  # Its `stop_command` has this long, and then so has SIGTERM.


class HealthChecks(Section):
    interval_s: Seconds = 1
    timeout_s: Seconds = 10
    failures: PositiveInt = 3  # This many failed probes or requests in a row take a backend out.
    cooldown_s: Seconds = 2  # The breaker waits this long before a trial request, and doubles it while trials fail.


class BackendSection(Section):
    """The keys that every kind of backend has."""

    enabled: bool = True
    optional: bool = False
    role: Annotated[Literal["primary", "overflow", "manual"], AnyCase] = "primary"
    max_concurrency: PositiveInt | None = None
    timeouts: Timeouts = Timeouts()
    health: HealthChecks = HealthChecks()

    @property
    def is_managed(self) -> bool:
        """Whether routing decides when its engine runs."""
        return False
