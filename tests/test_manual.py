"""The Python blocks of each page of the manual run as they are, in order, as one script."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TOO_MUCH_TO_SIMULATE = ("README.md", "host.md")
WITH_CODE = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]


def script_of(text):
    """The blocks, each at its line of the page."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.mark.filterwarnings("ignore:vkasync found no usable GPU")
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_blocks_run(page, tmp_path, monkeypatch, needs_vulkan, needs_glslang):
    if page.name == "arrow.md":
        pytest.importorskip("pyarrow")
    script = tmp_path / f"{page.stem}.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    monkeypatch.chdir(tmp_path)
    if page.name not in TOO_MUCH_TO_SIMULATE:  # a driver takes seconds to compile each program
        monkeypatch.setenv("VKASYNC_DEVICE", "simulator")
        monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "4")
    runpy.run_path(str(script), run_name="__main__")


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = HEADING.findall(target.read_text("utf-8"))
    return anchor in (re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)


def test_every_link_leads_to_a_file_and_its_heading():
    links = [
        (page, link)
        for page in PAGES
        for link in LINK.findall(re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8")))
    ]
    assert links
    assert not [(page.name, link) for page, link in links if not leads_somewhere(page, link)]
