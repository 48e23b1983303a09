"""Compiled kernels outlive a process where they can be written, and still run where they cannot."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import logicnet as ln

# Root may write anywhere, until it gives up its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if getattr(os, "getuid", lambda: 1)() == 0 else []
# Numba looks for a folder as soon as a module with kernels is imported.
OTHER_KERNELS = """
import logicnet.backends.cpu.kernel, logicnet.backends.cpu.topk, logicnet.teachers.approximate.estimator
import logicnet.losses.penalties.numba_backend, logicnet.projection.solver, logicnet.kbqa.kernels
import logicnet.stl.learning.search
"""
SMALL_KERNEL = """
import os, numpy as np, logicnet
from logicnet.stl.evaluation.kernels import window_sum
assert not os.access(os.path.dirname(logicnet.__file__), os.W_OK)
print(window_sum(np.arange(4.0)[None], 0, 2, 3).tolist(), sum(window_sum.stats.cache_hits.values()))
"""


def python(code, *arguments, before=(), **environment):
    command = [*before, sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.skipif(os.name != "posix" or bool(UNPRIVILEGED and not shutil.which("setpriv")), reason="needs file modes")
def test_a_read_only_install(tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    shutil.copytree(Path(ln.__file__).parent, site / "logicnet", ignore=shutil.ignore_patterns("__pycache__"))
    home.mkdir()
    folders = [home, *(path for path in site.rglob("*") if path.is_dir())]
    places = {"PYTHONPATH": str(site), "HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    try:
        for folder in folders:
            folder.chmod(0o555)
        assert python(OTHER_KERNELS + SMALL_KERNEL, before=UNPRIVILEGED, **places) == "[[1.0, 3.0, 5.0]] 0"
        assert not list(tmp_path.rglob("*.nbc"))
        home.chmod(0o755)
        runs = [python(SMALL_KERNEL, before=UNPRIVILEGED, **places) for _ in range(2)]
        assert runs == ["[[1.0, 3.0, 5.0]] 0", "[[1.0, 3.0, 5.0]] 1"]
    finally:
        for folder in folders:
            folder.chmod(0o755)


def test_a_second_process_compiles_nothing():
    call = "ln.Rules('label a, b\\na -> b').predict(torch.tensor([[2.0, -1.0]])).tolist()"
    assert ln.Rules("label a, b\na -> b").predict(torch.tensor([[2.0, -1.0]])).tolist() == [[1, 1]]
    code = f"""
import torch, logicnet as ln
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    print({call}, len(compiled.buffer))"""
    assert python(code) == "[[1, 1]] 0"


KERNEL = """
import part
from sizes import OFFSET
from logicnet._numba import kernel
@kernel()
def run():
    return part.value() + OFFSET
"""
# Forgetting the modules stands for a new process, which would take a second to start.
RERUNS = """
import pathlib, sys
folder = pathlib.Path(sys.argv[1])
sys.path.append(str(folder))
sys.dont_write_bytecode = True
def run():
    for name in "whole", "part", "deep", "sizes", "logicnet._numba":
        sys.modules.pop(name, None)
    import whole
    print(f"{whole.run()}/{sum(whole.run.stats.cache_hits.values())}", end=" ")
def edit(pattern, change):
    (path,) = folder.rglob(pattern)
    path.write_bytes(change(path.read_bytes()))
    run()
run(), run()
edit("deep.py", lambda text: text.replace(b"1", b"2"))
edit("sizes.py", lambda text: text.replace(b"10", b"30"))
edit("*.nbi", lambda content: content[:40])
edit("*.nbc", lambda content: content[: len(content) // 2])
edit("*.nbc", lambda content: content.replace(b"ELF", b"\\0\\0\\0").replace(b"text", b"\\0ext"))
run()
"""


def test_a_kernel_is_compiled_again_when_its_parts_change_or_its_files_are_damaged(tmp_path):
    helper = "from logicnet._numba import inner\n{}\n@inner\ndef {}():\n    return {}\n"
    (tmp_path / "whole.py").write_text(KERNEL)
    (tmp_path / "part.py").write_text(helper.format("from deep import leaf", "value", "leaf()"))
    (tmp_path / "deep.py").write_text(helper.format("", "leaf", 1))
    (tmp_path / "sizes.py").write_text("OFFSET = 10\n")
    values_and_hits = python(RERUNS, tmp_path, NUMBA_CACHE_DIR="").split()
    assert values_and_hits == ["11/0", "11/1", "12/0", "32/0", "32/0", "32/0", "32/0", "32/1"]
