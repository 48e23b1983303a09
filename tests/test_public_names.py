"""The lazy public names: a type checker sees each one, and importing the package loads none."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import logicnet as ln

PACKAGE = Path(ln.__file__).parent


def test_importing_loads_neither_torch_nor_numba():
    code = """
import sys, numpy, logicnet
from logicnet._compat import kernel_may_read
assert kernel_may_read(numpy.zeros(2)) and logicnet.RuleError and not {"torch", "numba"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_type_checker_sees_every_name(tmp_path):
    pytest.importorskip("mypy")
    names = [*ln.__all__, *(f"stl.{name}" for name in ln.stl.__all__), "diagnostics.circuit_cost", "cyfa.load"]
    lines = ["import logicnet as ln", *(f"reveal_type(ln.{name})" for name in names)]
    lines += ["reveal_type(ln.Rules('label a').teacher({}))", "ln.Rulse", "ln.Rules('label a').semantic_loss(logit=1)"]
    (tmp_path / "user.py").write_text("\n".join(lines))
    # Other packages are left unread, which saves a minute.
    settings = "[mypy]\nno_site_packages = True\nignore_missing_imports = True\nimplicit_reexport = False\n"
    (tmp_path / "mypy.ini").write_text(settings + "[mypy-logicnet.*]\nignore_errors = True\n")
    (tmp_path / "logicnet").symlink_to(PACKAGE)
    command = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "user.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    *revealed, teacher = re.findall(r'Revealed type is "(.*)"', report)
    assert not [name for name, kind in zip(names, revealed, strict=True) if kind == "Any"]
    assert teacher.endswith("Teacher")
    errors = {int(line) for line in re.findall(r"user.py:(\d+): error", report)}
    assert errors == {len(lines) - 1, len(lines)}, report
    assert all(getattr(ln, name).__name__ == name for name in ln.__all__)


def test_every_module_has_a_layer():
    """The import contract names the modules of two packages one by one, and cannot itself tell if one is left out."""
    settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
    (contract,) = settings["tool"]["importlinter"]["contracts"]
    placed = {name.strip() for layer in contract["layers"] for name in layer.split("|")}
    for package in contract["exhaustive_ignores"]:
        modules = {f"{package}.{path.stem}" for path in (PACKAGE / package).iterdir() if not path.name.startswith("__")}
        assert modules and modules <= placed
