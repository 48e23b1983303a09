"""Killed runs, and the files that let them go on."""

import os
import shutil
import signal
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from training import workers

from logicnet.training import checkpoints
from logicnet.training.job import started
from logicnet.training.loop import Settings, seeded, train

FOLDER = Path("model.logicnet-checkpoint")
OFTEN = ["--out", "model", "--checkpoint-every", "0"]
BIRDS = ["fit", "birds.csv", "--rules", "birds.rules", "--method", "plain", "--epochs", "2", "--batch-size", "8"]
BLEND = ["fit", "wide.csv", "--rules", "wide.rules", "--epochs", "2", "--batch-size", "13"]
WIDE = [*BLEND, "--model", "network"]
KBQA = [
    "kbqa",
    "fit",
    "--graph",
    "labs/graph.tsv",
    "--train",
    "labs/few.txt",
    "--valid",
    "labs/few.txt",
    "--steps",
    "9",
]


class Stop(Exception):
    pass


def attempt(call, steps):
    """Call, and interrupt it after so many steps. Gives its result, or None, and the steps that it took."""
    taken = []

    def step(_):
        if len(taken) == steps:
            raise Stop
        taken.append(None)

    with workers.on_each_step(step), suppress(Stop):
        return call(), len(taken)
    return None, steps


def take_steps():
    steps = len(Path("steps").read_text())
    Path("steps").unlink()
    return steps


@pytest.mark.parametrize(
    ("words", "stride", "folders"),
    [(WIDE, 7, ["."]), (BLEND, 7, ["."]), (KBQA, 7, ["."]), (BIRDS, 5, [".", "../other"])],
    ids=["fit", "fit a blend", "kbqa", "fit on two machines"],
)
def test_a_run_that_is_killed_again_and_again_ends_as_if_it_never_was(launch, saved, words, stride, folders):
    shutil.copytree(".", "../other")
    whole = launch(workers.command, [*words, "--out", "whole"], folders=folders)
    assert whole[0].status == 0, whole
    steps = take_steps()
    for kills in count():
        victim = kills % len(folders)
        processes = launch(workers.command, [*words, *OFTEN], stride, "kill", victim, folders=folders)
        assert ("Resuming from" in processes[0].err) == (kills > 0) and kills < steps, processes
        if processes[victim].status != -signal.SIGKILL:
            break
        for survivor in processes[:victim] + processes[victim + 1 :]:
            assert survivor.status == 1 and "Another process stopped" in survivor.err, survivor
        assert not Path("model").exists() and all(load_file(path) for path in FOLDER.iterdir())
        assert not (Path("../other") / FOLDER).exists()
    assert kills >= 1 and steps <= take_steps() <= steps + kills * (len(folders) - 1)
    assert saved("model") == saved("whole") and not FOLDER.exists()
    if words is WIDE:
        summary, network = (saved("model")[1]["config"][name] for name in ("summary", "network"))
        assert len(summary["curves"]) == 3 and summary["saved"]["refitted"] and network["peers"] == 4


@pytest.mark.parametrize("settings", [{"average": 0.9, "patience": 1}, {"decay": True, "steps": 7}], ids=str)
def test_the_loop_can_resume_after_any_step(settings):
    def work(every=0):
        with started("model", None, every) as job, seeded(0):
            job.identify(settings)
            x, found = torch.randn(10, 3), []
            for _ in range(2):  # the second starts from the random state that the first leaves
                model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
                history = train(
                    model,
                    lambda step, model=model: (model(x[step.rows]) - x[step.rows]).square().mean(),
                    10,
                    Settings(4, 4, 0.3, **settings),
                    lambda model=model: -(model(x) - x).square().mean(),
                    job=job,
                )
                found += [{n: t.tolist() for n, t in model.state_dict().items()}, vars(history) | {"seconds": 0}]
        return found

    expected, steps = attempt(lambda: work(None), None)
    for done in range(steps - 1):
        assert attempt(work, 1) == (None, 1), done
    assert attempt(work, None) == (expected, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda words, patch: words.extend(["--seed", "1"]),
        lambda words, patch: words.extend(["--strength", "2"]),
        lambda words, patch: words.extend(["--ignore", "y"]),
        lambda words, patch: Path("birds.csv").write_text(Path("birds.csv").read_text().replace("red", "blue", 1)),
        lambda words, patch: Path("birds.rules").write_text(Path("birds.rules").read_text().replace("@ 1", "@ 2")),
        lambda words, patch: patch.setattr("logicnet.training.job.__version__", "99"),
    ],
    ids=["seed", "strength", "columns", "data", "rules", "version"],
)
def test_a_checkpoint_serves_no_other_run(run, monkeypatch, change):
    words = [*BIRDS, *OFTEN, "--no-refit"]
    attempt(lambda: run(*words), 5)
    change(words, monkeypatch)
    (status, _, err), steps = attempt(lambda: run(*words), None)
    assert (status, steps) == (0, 6) and "starts afresh" in err and not FOLDER.exists()


def test_kbqa_does_not_resume_on_another_graph(run):
    attempt(lambda: run(*KBQA, *OFTEN), 2)
    lines = Path("labs/graph.tsv").read_text().splitlines(True)
    Path("labs/graph.tsv").write_text("".join(lines[:-1]))
    (status, _, err), steps = attempt(lambda: run(*KBQA, "--out", "model"), None)
    assert (status, steps) == (0, 18) and "starts afresh" in err


def test_moved_data_resumes_and_a_damaged_file_is_trained_again(run, saved):
    _, steps = attempt(lambda: run(*BIRDS, "--out", "whole"), None)
    attempt(lambda: run(*BIRDS, *OFTEN), 10)
    (second,) = FOLDER.glob("*-1.safetensors")
    second.write_bytes(second.read_bytes()[:-9])
    shutil.copy(second, FOLDER / f".0123abcd-{second.name}")  # the draft that a kill in the middle of a write leaves
    (status, _, err), again = attempt(lambda: run("fit", Path("birds.csv").resolve(), *BIRDS[2:], *OFTEN), None)
    assert (status, again) == (0, steps - 6) and "cannot be read" in err
    assert saved("model") == saved("whole") and not FOLDER.exists()


def test_checkpoints_go_by_the_clock_and_a_short_run_pays_nothing(run, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "LEAST_WAIT", 1e6)
        patch.setattr(checkpoints, "fingerprint", None)
        patch.setattr(checkpoints, "save", None)
        _, steps = attempt(lambda: run(*BIRDS, "--out", "whole"), None)
    seconds = []
    monkeypatch.setattr(checkpoints, "time", type("Clock", (), {"monotonic": lambda: len(seconds)}))
    with workers.on_each_step(seconds.append):
        attempt(lambda: run(*BIRDS, "--out", "model"), 9)
        assert not FOLDER.exists()
        attempt(lambda: run(*BIRDS, "--out", "model"), 11)
        assert attempt(lambda: run(*BIRDS, "--out", "model"), None)[1] == steps - 10
    assert saved("model") == saved("whole")


def test_models_and_other_files_are_left_alone(run, saved):
    run(*BIRDS, "--out", "model", "--seed", 1)
    earlier = saved("model")
    attempt(lambda: run(*BIRDS, *OFTEN), 3)
    assert saved("model") == earlier
    assert "not a saved model" in run("predict", FOLDER, "birds.csv", "--out", "a.csv")[2]
    assert "left alone" in run(*BIRDS, "--out", FOLDER)[2]
    (FOLDER / "mine.safetensors").write_text("mine")
    assert run(*BIRDS, *OFTEN)[0] == 0 and os.listdir(FOLDER) == ["mine.safetensors"]
    status, _, err = run(*BIRDS, *OFTEN)
    assert status == 2 and "holds something else" in err and os.listdir(FOLDER) == ["mine.safetensors"]


def test_a_full_disk_leaves_no_half_checkpoint_and_does_not_stop_training(run, monkeypatch):
    attempt(lambda: run(*BIRDS, *OFTEN), 2)
    before = {path: path.read_bytes() for path in FOLDER.iterdir()}

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert attempt(lambda: run(*BIRDS, *OFTEN), 4) == (None, 4)
    assert {path: path.read_bytes() for path in FOLDER.iterdir()} == before


@pytest.mark.parametrize("seconds", ["-1", "nan"])
def test_a_bad_interval_is_refused(run, seconds):
    status, _, err = run(*BIRDS, "--out", "model", "--checkpoint-every", seconds)
    assert status == 2 and "--checkpoint-every should be" in err
