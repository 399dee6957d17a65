"""The overlays' commands, through the engines' own argument parsers. `make test-engines` runs this."""

import os
from pathlib import Path

import pytest

from tests.stack.support import ROOT, compose, run

ENGINES_HOME = Path(os.environ.get("ENGINES_HOME") or Path.home() / ".cache/engines")
PARSE = {
    "vllm": """
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser")).allow_abbrev = False
args = parser.parse_args()
serve.validate(args)
ReasoningParserManager.get_reasoning_parser(args.reasoning_parser)
ToolParserManager.get_tool_parser(args.tool_call_parser)
""",
    "sglang": """
import argparse
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.server_args import ServerArgs

parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser.add_subparsers().add_parser("serve", allow_abbrev=False))
args = parser.parse_args()
assert args.reasoning_parser in ReasoningParser.DetectorMap
assert args.tool_call_parser in FunctionCallParser.ToolCallParserEnum
""",
}


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", PARSE)
def test_the_engine_accepts_every_flag(name):
    if name not in os.environ.get("REAL_ENGINES", "").split():
        pytest.skip(f"`make test-engines` checks this against the real {name}")
    service = compose(name)["services"][name]
    program, *words = service["entrypoint"] + service["command"]
    run(ROOT / "tests/engines/engines.sh", "install", name)
    assert (ENGINES_HOME / name / "bin" / program).exists()
    offline = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "SGLANG_HOST_IP": "127.0.0.1"}
    on_cpu = {"PYTHONPATH": str(ROOT / "tests/engines/shims" / name), "SGLANG_USE_CPU_ENGINE": "1"}
    run(ENGINES_HOME / name / "bin/python", "-c", PARSE[name], *words, env=os.environ | offline | on_cpu)
