"""Damaged rules, formulas, files and saved models give the product's own errors, and no others.

FUZZ=100 in the environment tries a hundred times as many.
"""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fuzzing import damage_model, damaged_bytes, damaged_text
from saved.make import CASES, HERE, answering
from scipy.io import savemat, wavfile

import logicnet as ln
from logicnet.errors import InputError
from logicnet.io.conll import read_conll
from logicnet.io.features import days, kind_of
from logicnet.io.table_files import read_table, write_table
from logicnet.io.vectors import read_vectors
from logicnet.kbqa.readers.questions import read_questions
from logicnet.kbqa.readers.triples import read_triples
from logicnet.language import presets
from logicnet.stl.readers.recordings import read_recordings

TIMES = int(os.environ.get("FUZZ", 1))
RULES = [
    'label a, b, "c d"\nclass size: small, large\ngiven g, age\nr @ 2.5: g and age < 30 -> a or not b\n'
    'size != large <-> "c d"',
    "label e[4]\ngiven k\nat_most(2, e)\n@ 1: exactly(k, e[i] for i in 0..3 if i != 2)\nany(e[0], all([e[1], e[2]]))",
    "class c[2, 2]: 1..2\nforall r in 0..1, v in {1, 2}: exactly(1, c[r, j] = v for j in 0..1)\n"
    "sum(c) / 2 >= abs(c[0, 0] - 3)",
    'class tag[*]: O, B, "I"\ngiven w[*]\nforall t: tag[t] = I -> tag[t-1] in {B, I}\n'
    "@ 1: at_least(1, tag[t] = B and w[t] for t)",
    "number low, high\nlabel a, b\ngiven g\n2 * low + 1 <= high\na -> max(low, 0) < g\n"
    "@ 1: p(a and b) <= 0.5 * norm(low, high)",
    "label a[3]\nlink same\nforall (i, j) in same: a[i, 0] <-> a[j, 0]\n@ 3: mean(a[0], a[1])\n"
    "exists i: 1 <= count(a) * a[i] < 4",
    'label a\ngiven c: x, "y z", 3\ngiven n[2]?: text\ngiven d?: date\ngiven k?\nc in {x, 3} and k % 2 = 1 -> a\n'
    '@ 1: contains(n[0], "big dog", cat) xor matches(n[1], "^a+[bc]") or n[0] = n[last] or missing(k)\n'
    'd - date("2023-06-01") > 3 and year(d) < 2030 -> a',
    "let n = 3\nlet w = [2, 1, 4]\nlet near(i, j) = abs(i - j) < 2\nlet hues = {red, blue}\nclass q[n]: 0..n\n"
    "class h: hues\nhidden label z\nforall i, j if i < j and near(i, j): q[i] != q[j]\n"
    "z <-> sum(w[i] * q[i] for i) % 4 = 1\nall_different(q[i] + i for i) or (h, q[0]) in {(red, 1), (blue, n)}",
    'class intent: play, book\nclass slot[*]: O, B\ngiven w[*]: text\nmatches(slot, "O* B+ O?") or slot[last] = B\n'
    'forall t if w[t] = "a": (intent, slot[t]) in table("t")\ntable "t" = [["i", "s"], ["play", "O"], ["book", "B"]]',
    "label e[4]\ngiven s: 0..3\nlet ways = {(0, 1), (1, 2), (0, 2), (2, 3)}\npath(e, ways, s, 3)\n"
    "@ 1: path(e, grid(2, 2), 0, 3)\nforall (u, v) in ways: e[u] or not e[v]",
    'label a\ngiven s?, t: datetime\nlet late = max(s, t) > date("2024-02-01 12:00") + 0.5\nlate or hour(t) < 6 -> a',
    "c note\np cnf 3 2\n1 -2 0\n2 3 0\n",
]
FORMULAS = [
    "always[0,5](x - 2 * y + 1 > 0) and not eventually[1:inf](abs(x) <= 0.5)",
    'out = G[0,2s] (x >= 1 -> F[1, 500ms] "y" == 2) # note',
    "(x > 0 until[1,3] y < 1) xor rise(x > y) <-> historically(pow(x, 2) / sqrt(y) != exp(-1))",
    "and{1, 2}(x > 0, once[0,2]{1, 0.5, 2}(y > 0)) or (prev x < 3 since[0,4] true) /* a */ ;",
    "next (x > 0) W[0,3] s_prev (ln(y) < 1) | X fall(y)",
]


def use_rules(text):
    rules = ln.Rules(presets.dimacs(text) if presets.is_dimacs(text, "") else text, budget=20_000)
    assert ln.Rules(str(rules), budget=20_000) == rules


def use_formula(text):
    formula = ln.stl.parse(text)
    assert ln.stl.parse(str(formula)) == formula
    formula.robustness({name: np.linspace(1, 2, 12) for name in formula.signals}, period=0.5)


@pytest.mark.parametrize(("texts", "use"), [(RULES, use_rules), (FORMULAS, use_formula)], ids=["rules", "formulas"])
def test_damaged_text(texts, use):
    rng, accepted = random.Random(0), 0
    for _ in range(600 * TIMES):
        with suppress(InputError):
            use(damaged_text(texts, rng))
            accepted += 1
    assert 0.05 < accepted / (600 * TIMES) < 0.7


@pytest.mark.parametrize("name", CASES)
def test_damaged_models(name, run, tmp_path, monkeypatch):
    """The entry point lets every error but the product's own through."""
    monkeypatch.chdir(shutil.copytree(HERE / name, tmp_path / name))
    command, rng, statuses = answering(name, tmp_path)[0], random.Random(name), set()
    for _ in range(12 * TIMES):
        shutil.copytree(HERE / name / "model", "model", dirs_exist_ok=True)
        damage_model(Path("model"), rng)
        statuses.add(run(*command)[0])
    assert 2 in statuses and statuses <= {0, 2}


def use_table(path):
    table = read_table(path, ["n"])
    for column in table.columns:
        if kind_of(table, column) == "date":
            days(table, column, None)
    for extension in ".csv", ".jsonl", ".parquet":
        write_table(table.frame, path.with_name(f"out{extension}"))


def samples(folder):
    """Small sound files of every format, each with its reader."""
    frame = pd.DataFrame({"n": [1.5, None, -3], "k": ["a", 'b, "c"', "é"], "d": pd.date_range("2024-01-30", periods=3)})
    for name in "t.csv", "t.tsv.gz", "t.csv.zst", "t.xlsx":
        write_table(frame, folder / name)
        yield folder / name, use_table
    frame["e"] = [[{"x": 1}], [], [{"x": 2}, {"x": None}]]
    frame.astype({"k": "category"}).to_parquet(folder / "t.parquet", compression=None)
    yield folder / "t.parquet", use_table
    texts = {
        "t.json": (frame.to_json(orient="records", date_format="iso", indent=1), use_table),
        "t.jsonl": (frame.to_json(orient="records", date_format="iso", lines=True), use_table),
        "t.arff": (
            "@attribute 'a b' real\n@attribute k {x, 'y z'}\n@attribute c hierarchical 1,1/2\n@data\n1,x,1/2\n"
            "{1 'y z', 2 1}",
            use_table,
        ),
        "t.conll": ("-DOCSTART- O\n\n# a note\nAnn B-PER\nsings O\n", read_conll),
        "vectors.txt": ("2 2\nthe 0.5 1\ndog -1 2e-3\n", lambda path: read_vectors(path, ())),
        "graph.txt": ('head|relation|tail\na|r|"b|c"\n', read_triples),
        "graph.nt": ('<a> <r> "b\\u00e9"@en .\n_:x <r> <a> .\n', read_triples),
        "questions.txt": ("who is [a]?\tb|c\tr\n", read_questions),
        "questions.jsonl": ('{"question": "who?", "answers": ["b", 1], "path": "r|s"}\n', read_questions),
        "signal.csv": ("time,id,x,label\n2024-01-01 10:00,a,1,ok\n2024-01-01 10:01,a,2,ok\n", read_recordings),
        "signal.tsv": ("1\t0.5\t2\t3\n2\t1\t4\tNaN\n", read_recordings),
        "signal.ts": ("@classLabel true a b\n@data\n1,2:3,4:a\n5,6:7,8:b\n", read_recordings),
    }
    for name, (text, use) in texts.items():
        (folder / name).write_text(text, "utf-8")
        yield folder / name, use
    np.savez(folder / "signal.npz", X=np.ones((2, 1, 4)), y=[0, 1], fs=10)
    np.save(folder / "signal.npy", np.ones(4))
    savemat(folder / "signal.mat", {"x": np.ones(4), "about": {"fs": 10}})
    wavfile.write(folder / "signal.wav", 8000, np.ones(8, np.int16))
    yield from ((folder / f"signal.{extension}", read_recordings) for extension in ("npz", "npy", "mat", "wav"))


def test_damaged_files(tmp_path):
    rng, refused = random.Random(0), set()
    for path, use in (every := list(samples(tmp_path))):
        use(path)
        content = path.read_bytes()
        for _ in range(25 * TIMES):
            path.write_bytes(damaged_bytes(content, rng))
            try:
                use(path)
            except InputError:
                refused.add(path)
    assert len(refused) == len(every)
