"""Every example in the README and the docs runs, each page in a folder of its own."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    text, namespace = page.read_text("utf-8"), {"__name__": "docs"}
    for language, name, code in BLOCK.findall(text):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for command in re.findall(r"^\$ logicnet (.*)", code.replace("\\\n", " "), re.MULTILINE):
                words = shlex.split(command, comments=True)
                status, _, err = run(*words)
                assert status == 0 or (status == 1 and "check" in words[:2]), f"{command}\n{err}"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", linked.read_text("utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (target, anchor)
