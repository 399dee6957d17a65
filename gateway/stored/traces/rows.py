"""What every layout of trace is read into."""

from typing import NamedTuple

from gateway.stored.request_log import LoggedArrival


class TraceRow(NamedTuple):
    """One request. The first `shared` tokens of its prompt are those of the row `back` rows earlier.

    With `back` 0, they come from a preamble that all rows have in common. A size of 0 tokens was not recorded, as
    when the request failed.
    """

    prompt: int
    output: int
    back: int = 0
    shared: int = 0
    at_ms: float = 0  # Only a trace of arrivals sets this. Its clock may start anywhere.
    session: int = 0  # Only a trace of sessions sets this.
    think_s: float = 0  # The client pauses this long before this turn of its session.
    model: str | None = None
    logged: LoggedArrival | None = None  # Only a request log sets this.
