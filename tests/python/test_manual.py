"""Runs the manual's Python examples and `halfwise` commands, page by page."""

import re
import shlex
from pathlib import Path

import pytest

from halfwise import _native

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tests have no network and no GPU, and take no timings.
OUT_OF_REACH = re.compile(r"hf:|cuda|halfwise bench")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    names = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "python" and not OUT_OF_REACH.search(block):
            exec(block, names)
        for line in block.splitlines():
            if language == "sh" and line.startswith("halfwise ") and not OUT_OF_REACH.search(line):
                status = re.search(r"# exits with (\d)", line)
                assert _native.main(shlex.split(line, comments=True)) == int(status[1] if status else 0), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
