"""Run the examples of a Markdown page, and compare what they give with what the page shows.

| Fence | What is checked |
| --- | --- |
| `python` | In `print(x)  # 0.5, True: why`, the values before the colon are those of x, to the digits shown |
| `pycon` | As a doctest, with `...` for any text |
| `console` | Each `$ logicnet` line succeeds, and prints the lines below it, in that order |
| `text file=NAME` | Nothing. It is written to that file, for the examples after it |

With "about" before them, numbers may be off by a twentieth: they come from training.
"""

import doctest
import re
import shlex
import sys
from decimal import Decimal
from pathlib import Path

BLOCK = re.compile(r"^```([\w{}-]*)(?: file=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)
VALUE = re.compile(r"(?<![\w.])(?:True|False|-?inf|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?!\w)")
SHOWN = re.compile(r"  # (about )?(.*?)(?:: .*)?$")


def as_plain(value):
    """Tensors and arrays as lists, whose text has all the digits and no dtype."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [as_plain(item) for item in value]
    return value


def same_value(shown, found, roughly):
    if shown == found:
        return True
    if not (shown[-1].isdigit() and found[-1].isdigit()):
        return False
    if roughly:
        allowed = max(abs(float(shown)) / 20, 0.02)
    elif "." in shown:
        allowed = 0.51 * 10.0 ** Decimal(shown).as_tuple().exponent
    else:
        allowed = 1e-4
    return abs(float(shown) - float(found)) <= allowed


def check_printed(line, values):
    comment = SHOWN.search(line)
    if not comment:
        return
    shown = VALUE.findall(comment[2])
    found = VALUE.findall(str(as_plain(values)))
    if not shown:  # a remark
        return
    roughly = bool(comment[1])
    assert len(shown) == len(found), f"{line.strip()}\ngave {values}"
    assert all(same_value(*pair, roughly) for pair in zip(shown, found, strict=True)), f"{line.strip()}\ngave {values}"


def run_python(code, namespace):
    lines = code.splitlines()

    def checked_print(*values, **options):
        caller = sys._getframe(1)
        if caller.f_code.co_name == "<module>":
            check_printed(lines[caller.f_lineno - 1], values)

    namespace["print"] = checked_print
    try:
        exec(compile(code, "example", "exec"), namespace)
    finally:
        del namespace["print"]


def run_pycon(code, namespace):
    test = doctest.DocTestParser().get_doctest(code, namespace, "example", None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failures = []
    runner.run(test, out=failures.append, clear_globs=False)
    namespace.update(test.globs)
    assert not failures, "".join(failures)


def run_console(code, run):
    for entry in re.split(r"^\$ ", code.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        program, *words = shlex.split(command, comments=True)
        assert program == "logicnet", f"{command}: other programs belong in an `sh` block"
        status, out, err = run(*words)
        if any(line.startswith("error:") for line in shown):
            assert status == 2, f"{command} did not fail"
        else:
            assert status == 0 or (status == 1 and "check" in words[:2]), f"{command}\n{err}"
        # The order between the two streams is lost, so each is followed on its own.
        streams = [" ".join(out.split()), " ".join(err.split())]
        for piece in (" ".join(part.split()) for line in shown for part in line.split("...")):
            holder = next((number for number, stream in enumerate(streams) if piece in stream), None)
            assert holder is not None, f"{command}\ndid not print: {piece}\nbut:\n{err}{out}"
            streams[holder] = streams[holder][streams[holder].index(piece) + len(piece) :]


def run_page(text, run):
    """Run a page's examples in the current folder. `run` is the fixture that runs a command."""
    namespace = {"__name__": "docs"}
    for language, name, code in BLOCK.findall(text):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code, "utf-8")
        elif language == "python":
            run_python(code, namespace)
        elif language == "pycon":
            run_pycon(code, namespace)
        elif language == "console":
            run_console(code, run)
