"""Small data, and processes that meet on 127.0.0.1."""

import json
import multiprocessing
import os
import pickle
import random
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from training import workers

from logicnet.kbqa import write_example

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["training.warming"])
LOOPBACK = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": next(n for _, n in socket.if_nameindex() if n[:2] == "lo"),
}


@pytest.fixture
def ports():
    """A function that gives some free ports."""

    def ports(count=1):
        with ExitStack() as stack:
            servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
            return [str(server.getsockname()[1]) for server in servers]

    return ports


@pytest.fixture
def launch(tmp_path_factory, monkeypatch, ports):
    """launch(work, *arguments, folders=...) runs a process in each folder, as on so many machines, and waits.

    Nothing ends a process when another fails, so one that hangs fails the test.
    """
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def launch(work, *arguments, folders=(".",), names=("WORLD_SIZE", "RANK"), reports=False):
        logs, free = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())), ports(12)
        running = []
        for rank, folder in enumerate(folders):
            variables = {names[0]: str(len(folders)), names[1]: str(rank), "GROUP_RANK": str(folders.index(folder))}
            variables |= {"MASTER_PORT": free[0], "PORTS": " ".join(free), "ACCELERATE_USE_CPU": "true"}
            variables = LOOPBACK | (variables if len(folders) > 1 else {})
            place = Path(folder).resolve(), variables, logs / str(rank)
            running.append(CONTEXT.Process(target=workers.enter, args=(work, arguments, reports, *place)))
            running[-1].start()
        try:
            for process in running:
                process.join(180)
                assert process.exitcode is not None, "a process hangs"
        finally:
            for process in running:
                process.kill()
        return [
            SimpleNamespace(
                status=process.exitcode,
                **{kind: (logs / f"{rank}.{kind}").read_text() for kind in ("out", "err")},
                result=pickle.loads(path.read_bytes()) if (path := logs / f"{rank}.result").exists() else None,
            )
            for rank, process in enumerate(running)
        ]

    return launch


@pytest.fixture
def saved():
    """A function that gives a model's weights and its JSON, less the timings."""

    def saved(folder):
        def timeless(pairs):
            return {name: value for name, value in pairs if name != "seconds"}

        manifest = json.loads(Path(folder, "model.json").read_text(), object_pairs_hook=timeless, parse_constant=str)
        return Path(folder, "weights.safetensors").read_bytes(), manifest

    return saved


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """The working folder is "data", which holds a file of each kind."""
    workers.skip_reports(monkeypatch)
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")
    rng, choose = np.random.default_rng(0), random.Random(0).choice
    x = rng.normal(size=(29, 2))
    bird = x[:, 0] > 0.3
    table = pd.DataFrame({"x": x[:, 0], "y": x[:, 1], "colour": rng.choice(["red", "blue"], 29)})
    table.assign(bird=bird * 1, animal=(bird | (x[:, 1] > 0)) * 1).to_csv("birds.csv", index=False)
    Path("birds.rules").write_text("label bird, animal\nbird -> animal\nmostly @ 1: animal -> bird")
    table.assign(low=x[:, 0], high=x[:, 0] + abs(x[:, 1])).to_csv("numbers.csv", index=False)
    Path("numbers.rules").write_text("number low, high\nlow <= high")
    labels = {f"l{i}": (x[:, i % 2] > i / 40) * 1 for i in range(34)}
    table.assign(**labels).to_csv("wide.csv", index=False)
    Path("wide.rules").write_text(f"label {', '.join(labels)}\nl2 -> l0\nmostly @ 2: l0 -> l1")
    reviews = [f"the film is {choose(['good', 'bad'])}{choose(['', ' but good', ' but bad'])}" for _ in range(21)]
    pd.DataFrame({"review": reviews, "positive": [r.endswith("good") for r in reviews]}).to_csv("but.csv", index=False)
    Path("but.rules").write_text("label positive\ngiven has_but, s\n@ 6: has_but -> mean(positive -> s, s -> positive)")
    Path("glove.txt").write_text("".join(f"{w} {i / 4} {1 - i / 3}\n" for i, w in enumerate(["good", "bad", "but"])))
    names = ["York B-PLACE", "Ann B-PER\nLee I-PER", "Ann B-PER"]
    Path("tags.conll").write_text(
        "".join(
            "-DOCSTART- O\n\n" * (n % 5 in (0, 2)) + f"we O\nsaw O\n{choose(names)}\nin O\n{choose(names)}\n\n"
            for n in range(20)
        )
    )
    write_example("labs")
    Path("labs/few.txt").write_text("".join(Path("labs/train.txt").read_text().splitlines(True)[:41]))
