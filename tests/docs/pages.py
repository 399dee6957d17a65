"""The manual's pages, as the tests read them."""

import re

from testbed.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(path.read_text() for path in PAGES)
_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def section(name, heading):
    """The text under a heading, up to the next one."""
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#+ |\Z)", page(name))[1]


def blocks(text, language):
    return [body for marked, body in _FENCED.findall(text) if marked == language]


def prose(text):
    return _FENCED.sub("", text)


def code_spans(text):
    return re.findall(r"`([^`]+)`", prose(text))
