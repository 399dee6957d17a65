"""What all sections of the config share."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Name = Annotated[str, Field(min_length=1)]


def short_for(key: str) -> BeforeValidator:
    """Lets a bare value stand for a mapping with that one key."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, data: Any) -> Any:
        """A key with no value, or with a variable that expands to nothing, takes its default."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, "") or key not in cls.model_fields}


class Timeouts(Section):
    connect_s: Seconds = 5
    first_token_s: Seconds = 600  # a streamed call's wait for its first output, engine queue and model load included
    stall_s: Seconds = 300  # silence in a stream that has begun
    reply_s: Seconds = 3600  # a plain call, which is silent until it is done


class Health(Section):
    interval_s: Seconds = 1
    timeout_s: Seconds = 10
    failures: PositiveInt = 3  # in a row, of probes or of requests, that take a backend out
    cooldown_s: Seconds = 2  # until the breaker's first trial request; it doubles while trials fail


class BackendSection(Section):
    """The keys of every kind of backend."""

    enabled: bool = True
    optional: bool = False
    role: Annotated[Literal["primary", "overflow", "manual"], AnyCase] = "primary"
    max_concurrency: PositiveInt | None = None
    timeouts: Timeouts = Timeouts()
    health: Health = Health()
