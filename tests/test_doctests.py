"""Every example in a docstring runs and prints what it shows, each module's in a folder of its own."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import logicnet

PACKAGE = Path(logicnet.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name), verbose=False)
    assert attempted and not failed
