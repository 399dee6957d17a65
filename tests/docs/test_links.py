"""Links lead somewhere: those in the pages, and those to the pages from everywhere else."""

import re

import pytest

from testbed.servers import ROOT
from tests.docs.pages import PAGES, prose

FOLDERS = ("benchmarks", "dashboards", "deploy", "examples", "gateway", "loadtests", "planner", "testbed", "tests")
TEXT_SUFFIXES = {".py", ".sh", ".js", ".html", ".jinja", ".json", ".yaml", ".yml", ".conf"}
TOP_FILES = ("Makefile", "Dockerfile", "compose.yaml", "pyproject.toml", ".env.example")


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(path.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, source):
    name, _, anchor = link.partition("#")
    path = source.parent / name if name else source
    return path.exists() and (not anchor or anchor in anchors(path))


def links_in(path):
    links = re.findall(r'(?:\]\(|src=")([^)"]+)', prose(path.read_text()))
    return [link for link in links if not link.startswith("https://")]


def source_files():
    yield from (ROOT / name for name in TOP_FILES)
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in TEXT_SUFFIXES and not {"fixtures", "node_modules"} & set(path.relative_to(ROOT).parts):
                yield path


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_link_in_a_page_resolves(path):
    assert [link for link in links_in(path) if not resolves(link, path)] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_in(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_each_mention_of_a_page_in_the_source_resolves():
    mention = re.compile(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")
    mentions = [(path, link) for path in source_files() for link in mention.findall(path.read_text())]
    assert mentions
    assert [(path, link) for path, link in mentions if not resolves(link, ROOT / "README.md")] == []
