"""The things that the gateway may change in a request so that it can be served.

Whatever makes a change adds its name to a set: `Request.adjusted` if it holds for every target, and otherwise
`Call.adjusted`. The last attempt's set goes into `x-paceline-adjusted` and into the request's record.
"""

from typing import Literal

Adjustment = Literal[
    "max_tokens",
    "media",
    "tool_arguments",
    "hosted_tools",
    "hosted_history",
    "thinking",
    "fields",
    "priority",
]

DESCRIPTIONS: dict[Adjustment, str] = {
    "max_tokens": "The output limit became the room that the model had left.",
    "media": "Pictures or files from earlier in the conversation were replaced by a note.",
    "tool_arguments": "The arguments of an earlier tool call were not a JSON object, and were wrapped in one.",
    "hosted_tools": "Tools that only a hosted provider has were not offered to the model.",
    "hosted_history": "What a hosted provider's own tools had done was restated as text.",
    "thinking": "Thinking was cut to a budget that the provider takes, or turned off.",
    "fields": "Fields that the engine would refuse were left out.",
    "priority": "The priority was lowered to the key's `max_priority`.",
}
