"""The manual's commands and flags exist, and it leaves none out."""

import argparse
import importlib
import re
import shlex
from functools import cache

import pytest

from gateway.cli import COMMANDS
from gateway.cli.init import USUAL_PORTS
from loadtests.workload.profile_files import built_in
from testbed.servers import ROOT
from tests.docs.pages import MANUAL, blocks, code_spans, page

ENGINES_FLAGS = {
    "--enable-cache-report",
    "--enable-prompt-tokens-details",
    "--metrics",
    "--parallel",
    "--reranking",
}
SPANS = code_spans(MANUAL)
SCRIPTS = "".join(blocks(MANUAL, "sh")).replace("\\\n", " ")
EXAMPLES = "".join(path.read_text() for path in sorted(ROOT.glob("examples/*.yaml")))
LAUNCH_LINES = "\n".join(re.findall(r"(?m)^#   (.*)", EXAMPLES))
COMMAND_LINES = re.findall(r"\bpaceline ([a-z][^#>\n]*)", f"{SCRIPTS}\n{LAUNCH_LINES}")


@cache
def parser_of(command):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(COMMANDS[command].module).configure(parser)
    return parser


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def flags_of(*commands):
    return {"--help"}.union(*(flags_in(parser_of(command).format_usage()) for command in commands))


@pytest.mark.parametrize("line", sorted(set(COMMAND_LINES)))
def test_each_command_line_parses(line):
    command, *words = shlex.split(line)
    parser_of(command).parse_args(words)


def test_a_command_in_the_prose_has_the_flags_that_it_is_given():
    for span in SPANS:
        command, _, rest = span.removeprefix("paceline ").partition(" ")
        if command in COMMANDS or (span.startswith("paceline ") and command != "COMMAND"):
            assert flags_in(rest) <= flags_of(command), span


def test_each_flag_that_stands_alone_exists():
    named = flags_in(" ".join(span for span in SPANS if span.startswith("--")))
    assert named - flags_of(*COMMANDS) == ENGINES_FLAGS


def test_every_command_flag_and_profile_is_named():
    assert [name for name in COMMANDS if f"`paceline {name}" not in page("commands")] == []
    assert flags_of(*COMMANDS) - flags_in(MANUAL) == set()
    assert set(built_in()) - set(code_spans(page("benchmarking"))) == {"default"}


def test_each_make_target_exists():
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make ([\w-]+)", "\n".join([SCRIPTS, *SPANS]))) <= set(targets)


def test_each_file_that_a_command_is_given_exists():
    paths = re.findall(r"\b(?:examples|deploy|loadtests|tests)/[\w./-]+", "\n".join([SCRIPTS, *SPANS]))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_it_names_the_ports_that_init_looks_at():
    [sentence] = re.findall(r"this machine's ports ([^.]*)\.", page("commands"))
    assert tuple(map(int, re.findall(r"\d+", sentence))) == USUAL_PORTS
