"""Every example in the README and the docs runs and gives what it shows, each page in a folder of its own."""

import re
from pathlib import Path

import pytest
from doc_examples import BLOCK, run_page
from torch_versions import EXPORTS

import logicnet as ln

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_give_what_they_show(page, tmp_path, monkeypatch, run):
    text = page.read_text("utf-8")
    if "torch.export.Dim" in text and not EXPORTS:
        pytest.skip("exporting rules needs torch 2.9")
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    run_page(text, run)


@pytest.mark.parametrize(
    "page",
    [
        "```python\nprint(1 / 3)  # 0.34\n```",
        "```python\nprint([1, 2])  # 1\n```",
        "```python\nprint(0.7)  # about 0.8: the accuracy\n```",
        "```python\nprint(1 > 2)  # True\n```",
        "```pycon\n>>> 1 + 1\n3\n```",
        "```console\n$ logicnet --version\nlogicnet 99\n```",
    ],
)
def test_a_wrong_value_is_noticed(page, run):
    with pytest.raises(AssertionError):
        run_page(page, run)


def test_links_lead_somewhere():
    """The site's build checks its own pages, but not the README and the others beside it."""
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", BLOCK.sub("", linked.read_text("utf-8")), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, target, anchor)


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert set(re.findall(r"auto(?:class|function|exception):: (\w+)", text)) == set(ln.__all__)


def test_the_notebook_is_the_tutorial():
    jupytext = pytest.importorskip("jupytext")
    page, notebook = (jupytext.read(ROOT / "docs" / name) for name in ("tutorial.md", "tutorial.ipynb"))
    cells = [[(cell.cell_type, cell.source) for cell in source.cells] for source in (page, notebook)]
    assert cells[0] == cells[1], "run `make docs/tutorial.ipynb`"
