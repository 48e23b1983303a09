"""Rules of the package's own layout that no linter checks."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

import logicnet

PACKAGE = Path(logicnet.__file__).parent
FLAG = re.compile(r"(?<![\w\]-])--(?:[a-z]|$)")  # the text may end there, with the name in an f-string's field


@pytest.fixture(scope="module")
def modules():
    return {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in sorted(PACKAGE.rglob("*.py"))}


def test_only_the_commands_name_their_flags(modules):
    """Elsewhere a message has an `Option`, which Python users see as an argument and a command prints as its flag."""
    naming = [
        (path.parts[0], f"{path}:{node.lineno}")
        for path, tree in modules.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and FLAG.search(node.value)
    ]
    assert any(folder == "cli" for folder, _ in naming)
    # The docstring of `Option` shows what becomes of one.
    outside = [place for folder, place in naming if folder not in ("cli", "errors.py")]
    assert not outside, " ".join(outside)


def test_no_class_name_means_two_things(modules):
    places = defaultdict(list)
    for path, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path))
    assert "Rules" in places
    twice = [f"{name} ({', '.join(paths)})" for name, paths in places.items() if len(paths) > 1]
    assert not twice, "; ".join(twice)


def test_every_method_of_fit_can_be_saved():
    from logicnet.automl.methods import METHODS
    from logicnet.automl.saved import MethodName

    assert set(METHODS) == set(MethodName.__args__)
