"""The prompts on which builds are compared."""

from pathlib import Path

from jsonschema import SchemaError

from loadtests.errors import UsageError
from loadtests.quality.fidelity.tool_calls import check_schemas
from loadtests.workload.prompts import PromptFile, read_prompts

BUILT_IN = Path(__file__).with_name("prompts.jsonl")
REPLY_TOKENS = 32  # So much of each reply is compared, unless the run sets a limit.


def load_prompts(path: Path) -> PromptFile:
    file = read_prompts(path)
    for number, prompt in enumerate(file.prompts, 1):
        try:
            check_schemas(prompt.tools)
        except SchemaError as error:
            raise UsageError(f"{path}, prompt {number}: a tool's `parameters` are no schema: {error.message}") from None
    if any(prompt.follow_ups for prompt in file.prompts):
        file.notices.append(f"{path.name}: only the first of each prompt's `turns` is sent.")
    return file
