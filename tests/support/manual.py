"""Reading the manual's code blocks."""

import re
import shlex
import sys

from tests.support.runs import ROOT


def pages():
    return ["../README.md", *(path.name for path in (ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each as its language, the file that it goes into or '', and its text."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', text, re.DOTALL)


def commands(page):
    """The Python commands in its shell blocks."""
    text = "".join(text for language, _, text in blocks(page) if language == "sh")
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [[sys.executable, *words[1:]] for words in lines if words[:1] == ["python"]]


def write_files(page, folder):
    for _, name, text in blocks(page):
        if name:
            with (folder / name).open("a") as file:
                print(text, file=file)
