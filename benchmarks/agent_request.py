"""A request such as a coding agent sends late in a session: about 300 kB, with 20 tools and 75 calls to them."""

import json
from typing import Any

TOOLS = 20
CALLS = 75
_PARAMETERS_PER_TOOL = 5
_FUNCTIONS_PER_FILE = 17

# One character beyond Latin-1, as nearly every real session has, makes Python store and scan the whole text as wide.
_INSTRUCTIONS = "You are a coding agent — read the files, then make the smallest change that works.\n" * 150
_FUNCTION = '''def total_{number}(orders: list[Order], rates: dict[str, float]) -> float:
    """The sum of the orders, in our currency."""
    return sum(order.price * rates[order.currency] for order in orders)

'''


def agent_fields() -> dict[str, Any]:
    """The `messages` and `tools` of the request."""
    messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": "Make the tests pass."}]
    for number in range(CALLS):
        messages += _call_and_result(number)
    return {"messages": messages, "tools": [_tool(number) for number in range(TOOLS)]}


def _tool(number: int) -> dict[str, Any]:
    parameter = {"type": "string", "description": "A path, relative to the root of the project."}
    properties = {f"path_{index}": parameter for index in range(_PARAMETERS_PER_TOOL)}
    function = {
        "name": f"tool_{number}",
        "description": "Reads a file, and returns its lines. " * 15,
        "parameters": {"type": "object", "properties": properties, "required": ["path_0"]},
    }
    return {"type": "function", "function": function}


def _call_and_result(number: int) -> list[dict[str, Any]]:
    call_id = f"call_{number}"
    function = {"name": "tool_0", "arguments": json.dumps({"path_0": f"shop/orders_{number}.py"})}
    call = {"id": call_id, "type": "function", "function": function}
    source = _FUNCTION.format(number=number) * _FUNCTIONS_PER_FILE
    return [
        {"role": "assistant", "content": "I will read the next file.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": source},
    ]
