"""One small saved model of each kind. Every name and cell that can be is one that a page or a sheet might run."""

import numpy as np
import pandas as pd
import pytest

from logicnet.cli.main import main
from logicnet.kbqa import QuestionAnswerer

SCRIPT, SUM, IMAGE = "<script>document.title='ran'</script>", "=1+1", "'><img src=x onerror=alert(1)>"
ANIMALS = f"""
label bird, fish, animal, flies, "{SUM}"
class size: small, "{SCRIPT}", "@SUM(1)"
given age
taxonomy: bird -> animal
"{IMAGE}" @ 2: bird -> flies
planted @ 2: fish -> flies
again: not animal -> not bird
ancient @ 1: age > 100 -> not flies
young: animal -> age < 59
"{SCRIPT}": "{SUM}" -> size != small
"""


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert not stop.value.code


@pytest.fixture(scope="session")
def hostile():
    return SCRIPT, SUM, IMAGE


@pytest.fixture(scope="session")
def animals(tmp_path_factory):
    """A folder with train.csv, valid.csv, rules.txt and model."""
    folder, random = tmp_path_factory.mktemp("animals"), np.random.default_rng(0)
    for name, rows in ("train", 400), ("valid", 120):
        x, noise = random.normal(size=(2, 4, rows))
        bird = x[0] + noise[0] > 0.5
        fish, size = ~bird & (x[1] + noise[1] > 0.3), (x[3] > -0.5) * 1 + (x[3] > 0.5)
        frame = {f"x{i}": column.round(5) for i, column in enumerate(x)}
        frame |= {IMAGE: random.choice([f"secret {SCRIPT}", "=secret()"], rows), "age": random.integers(1, 60, rows)}
        frame |= {"bird": bird, "fish": fish, "animal": bird | fish | (x[2] + noise[2] > 0.5)}
        frame |= {"flies": random.random(rows) < np.where(bird, 0.95, 0.05), SUM: (size > 0) & (noise[3] > -1)}
        frame |= {"size": np.array(["small", SCRIPT, "@SUM(1)"])[size]}
        pd.DataFrame(frame).to_csv(folder / f"{name}.csv", index=False)
    (folder / "rules.txt").write_text(ANIMALS)
    files = folder / "train.csv", "--valid", folder / "valid.csv", "--rules", folder / "rules.txt"
    command("fit", *files, "--model", "network", "--epochs", 6, "--no-refit", "--out", folder / "model")
    return folder


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    """A model of 500 rules: a tree, and last a wrong soft rule."""
    folder, random = tmp_path_factory.mktemp("topics"), np.random.default_rng(0)
    x = random.normal(size=(150, 8))
    labels = x @ random.normal(size=(8, 500)) + random.normal(size=(150, 500)) > -0.5
    for child in range(1, 500):
        labels[:, child] &= labels[:, (child - 1) // 3]
    columns = pd.DataFrame(x).add_prefix("x"), pd.DataFrame(labels * 1).add_prefix("t")
    pd.concat(columns, axis=1).to_csv(folder / "train.csv", index=False)
    lines = ["label " + ", ".join(columns[1]), *(f"t{i} -> t{(i - 1) // 3}" for i in range(1, 500))]
    (folder / "rules.txt").write_text("\n".join([*lines, "planted @ 2: t4 -> not t1"]))
    options = "--epochs", 2, "--no-refit", "--method", "conditional", "--weights", "written"
    command("fit", folder / "train.csv", "--rules", folder / "rules.txt", *options, "--out", folder / "model")
    return folder


@pytest.fixture(scope="session")
def signals(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("signals"), np.random.default_rng(0)
    rows = [
        {"recording": f"={i}+1", "time": t, "x": random.normal() + 5 * (i % 2), "label": (SUM, SCRIPT)[i % 2]}
        for i in range(12)
        for t in range(6)
    ]
    pd.DataFrame(rows).to_csv(folder / "train.csv", index=False)
    command("stl", "fit", folder / "train.csv", "--method", "search", "--out", folder / "model")
    return folder


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("nodes"), np.random.default_rng(0)
    ids, kind = np.array([f"={i}+1" for i in range(40)]), np.arange(40) % 2
    frame = {"id": ids, "u": kind + random.normal(size=40), "v": random.normal(size=40)}
    pd.DataFrame(frame | {"label": np.array([SUM, SCRIPT])[kind]}).to_csv(folder / "nodes.csv", index=False)
    pd.DataFrame({"source": ids[2:], "target": ids[:-2]}).to_csv(folder / "edges.csv", index=False)
    command("cyfa", "fit", folder / "nodes.csv", "--edges", folder / "edges.csv", "--out", folder / "model")
    return folder


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    facts = [(f"p{i}", IMAGE, f"{SCRIPT} {i % 3}") for i in range(12)] + [(f"p{i}", SUM, "p0") for i in range(1, 5)]
    asked = [(f"secretly where is [p{i}]", [f"{SCRIPT} {i % 3}"]) for i in range(12)]
    QuestionAnswerer(steps=30, width=16).fit(facts, asked[:8], asked[8:]).save(folder / "model")
    command("report", folder / "model")
    return folder
