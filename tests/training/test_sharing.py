"""Two processes against one, and what each of them writes and prints."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from training import workers

import logicnet
from logicnet.training.ddp import shard

BIRDS = ["fit", "birds.csv", "--rules", "birds.rules"]
SHORT = [*BIRDS, "--epochs", "2", "--batch-size", "8", "--out", "model"]
KBQA = ["kbqa", "fit", "--graph", "labs/graph.tsv", "--train", "labs/few.txt", "--steps", "4", "--out", "model"]
ONE_MACHINE, TWO_MACHINES = (".", "."), (".", "../other")


def contents(folder):
    return sorted(Path(folder).rglob("*"))


@pytest.mark.parametrize("count", [2, 3, 8])
def test_shards_hold_each_row_once_and_keep_groups_whole(count):
    random = torch.Generator().manual_seed(count)
    for size in range(1, 30):
        rows, groups = torch.randperm(40, generator=random)[:size], torch.randint(12, (40,), generator=random)
        for linked in None, groups:
            parts = [shard(rows, linked, rank, count) for rank in range(count)]
            assert sorted(torch.cat(parts).tolist()) == sorted(rows.tolist())
            assert max(map(len, parts)) <= size / count + (1 if linked is None else groups[rows].bincount().max())
        assert sum(len(groups[part].unique()) for part in parts) == len(groups[rows].unique())


def test_gradients_and_adaptive_weights_equal_those_of_one_process(launch):
    (alone, losses), pair = workers.adaptive(), launch(workers.adaptive, folders=ONE_MACHINE)
    assert [process.status for process in pair] == [0, 0], pair
    assert [[step["rows"] for step in process.result[0][:3]] for process in pair] == [[3, 3, 1], [2, 2, 0]]
    assert {step["gradients"]["rare.weight"] is None for step in alone} == {True, False}
    assert 0 < alone[-1]["opened"] < 6 and alone[-1]["state"]["dual.weights"].min() > 1.5
    for process in pair:
        steps, shared_losses = process.result
        for found, expected in zip(steps, alone, strict=True):
            assert_close(found | {"rows": 0}, expected | {"rows": 0}, rtol=1e-9, atol=1e-12)
        assert_close(shared_losses, losses, rtol=1e-6, atol=0)


def test_every_network_and_method_gets_the_gradients_of_one_process(launch):
    text = ["--text", "review", "--given", "has_but=has:but", "--given", "s=after:but:positive", "--batch-size", "7"]
    commands = {
        "table": [*BIRDS, "--method", "plain,distill,conditional,semantic,fuzzy,dl2", "--batch-size", "8"],
        "numbers": ["fit", "numbers.csv", "--rules", "numbers.rules", "--batch-size", "8"],
        "text": ["fit", "but.csv", "--rules", "but.rules", *text, "--vectors", "glove.txt", "--method", "distill"],
        "tags": ["fit", "tags.conll", "--scheme", "bio", "--method", "distill,semantic", "--batch-size", "9"],
        "links": ["fit", "tags.conll", "--scheme", "bio", "--link-repeats", "2", "--method", "distill"],
        "kbqa": ["labs/graph.tsv", "labs/few.txt"],
    }
    (alone,), pair = (launch(workers.gradients, commands, folders=folders) for folders in ([""], ONE_MACHINE))
    assert [process.status for process in (alone, *pair)] == [0, 0, 0], (alone.err, pair)
    assert all(alone.result.values()) and len(alone.result["kbqa"]) == 8
    assert_close(pair[0].result, pair[1].result, rtol=0, atol=0)
    assert_close(pair[0].result, alone.result, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("words", "names"), [(SHORT, ("PMI_SIZE", "PMI_RANK")), (KBQA, ("WORLD_SIZE", "RANK"))], ids=["fit", "kbqa"]
)
def test_only_the_first_process_writes_and_prints(launch, words, names):
    shutil.copytree(".", "../other")
    Path("../other/model").mkdir()
    Path("../other/model/mine.txt").write_text("only the first machine's --out counts")
    before = contents("../other")
    words = [*words, "--json", "--checkpoint-every", "0"]
    first, second = launch(workers.command, words, folders=TWO_MACHINES, names=names, reports=True)
    assert (first.status, second.status, second.out, second.err) == (0, 0, "", ""), (first, second)
    assert json.loads(first.out) and first.err.startswith("Training in 2 processes on cpu. Only the first")
    assert [path for path in contents("../other") if path.name != "steps"] == before
    assert [path.name for path in Path().glob("*model*")] == ["model"] and Path("model/report.html").exists()


def test_machines_with_other_data_or_none_are_refused(launch):
    shutil.copytree(".", "../other")
    Path("../other/birds.csv").write_text(Path("birds.csv").read_text().replace("red", "blue", 1))
    for message in "Process 1 has other data", "birds.csv: cannot be read":
        for process in launch(workers.command, SHORT, folders=TWO_MACHINES):
            assert process.status == 2 and process.err.count("error: ") == 1 and message in process.err, process
            assert "Traceback" not in process.err and not Path("model").exists()
        Path("../other/birds.csv").unlink(missing_ok=True)


def test_bad_input_is_reported_once_for_a_machine(launch):
    for words, message in ([*SHORT, "--method", "magic"], "not a method"), ([*BIRDS, "--out", "labs"], "left alone"):
        pair = launch(workers.command, words, folders=ONE_MACHINE)
        printed = "".join(process.err for process in pair)
        assert [process.status for process in pair] == [2, 2] and printed.count("error: ") == 1 and message in printed


def test_a_fault_in_one_process_stops_the_other(launch):
    shutil.copytree(".", "../other")
    first, second = launch(workers.command, SHORT, 3, "raise", 1, folders=TWO_MACHINES)
    assert (first.status, second.status) == (1, 1) and "Traceback" in second.err
    assert "error: Process 1 failed with ZeroDivisionError('a fault')" in first.err and "Traceback" not in first.err


@pytest.mark.parametrize(
    ("module", "options", "words"),
    [
        ("torch.distributed.run", "--nproc-per-node 2 --master-addr 127.0.0.1 --master-port", SHORT),
        (
            "accelerate.commands.launch",
            "--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port",
            KBQA,
        ),
    ],
    ids=["torchrun", "accelerate"],
)
def test_launchers(launch, ports, module, options, words):
    pytest.importorskip(module.split(".")[0])
    script = str(Path(logicnet.__file__).with_name("__main__.py"))
    (process,) = launch(
        workers.launcher, module, [*options.split(), *ports(), script, *words, "--device", "cpu", "--json"]
    )
    assert process.status == 0 and process.err.count("Training in 2 processes") == 1, process
    assert json.loads(process.out) and Path("model/weights.safetensors").exists()


@pytest.mark.parametrize(
    "words", [["demo"], ["stl", "fit", "birds.csv", "--out", "model"], ["cyfa", "fit", "labs", "--out", "model"]]
)
def test_commands_that_cannot_share_their_work_refuse_once(run, monkeypatch, words):
    before = contents(".")
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}.items():
        monkeypatch.setenv(name, value)
    status, _, err = run(*words)
    assert status == 2 and "runs in one process, and 2 were started" in err
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert run(*words) == (0, "", "") and contents(".") == before
