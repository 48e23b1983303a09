"""Training on a device that is not the CPU."""

from pathlib import Path

import pytest
import torch
from automl.test_text import tiny_encoder
from safetensors.torch import load_file
from standin_device import device  # noqa: F401
from training import workers

from logicnet.errors import InputError
from logicnet.models.byte_dropout import ByteDropout
from logicnet.training.job import Job
from logicnet.training.launch import Launch

TEXT = ["fit", "but.csv", "--rules", "but.rules", "--text", "review", "--method", "distill", "--no-refit"]
TEXT += ["--given", "has_but=has:but", "--given", "s=after:but:positive", "--epochs", "1"]
COMMANDS = {
    "table": ["fit", "birds.csv", "--rules", "birds.rules", "--epochs", "1"],
    "bag": TEXT,
    "vectors": [*TEXT, "--vectors", "glove.txt"],
    "encoder": [*TEXT, "--encoder", "bert"],
    "tags": ["fit", "tags.conll", "--scheme", "bio", "--method", "conditional", "--epochs", "1"],
    "kbqa": ["kbqa", "fit", "--graph", "labs/graph.tsv", "--train", "labs/few.txt", "--steps", "1", "--width", "8"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_device_gets_the_gradients_of_the_cpu_and_saves_a_model_for_it(run, monkeypatch, device, name):  # noqa: F811
    monkeypatch.setattr(ByteDropout, "forward", lambda self, x: x)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *_, **__: x)
    if name == "encoder":
        tiny_encoder()
    firsts = []
    for place in "cpu", device.type:
        steps = []
        with workers.on_each_step(lambda some, steps=steps: steps.append([p.grad for p in some if p.grad is not None])):
            status, _, err = run(*COMMANDS[name], "--device", place, "--out", place)
        assert status == 0, err
        assert {gradient.device.type for step in steps for gradient in step} == {place}
        firsts.append([gradient.cpu() for gradient in steps[0]])
    torch.testing.assert_close(*firsts, rtol=1e-2, atol=1e-4)
    assert load_file(Path(device.type, "weights.safetensors")).keys() == load_file("cpu/weights.safetensors").keys()
    if name == "kbqa":
        assert run("kbqa", "eval", device.type, "labs/few.txt")[0] == 0
    else:
        data = COMMANDS[name][1]
        assert run("predict", device.type, data, "--out", f"answers{Path(data).suffix}")[0] == 0


def test_a_device_resumes(run, saved, device):  # noqa: F811
    words = [*COMMANDS["table"], "--method", "plain", "--no-refit", "--batch-size", 9, "--device", device.type]
    assert run(*words, "--out", "whole")[0] == 0
    steps = iter(range(2))
    with workers.on_each_step(lambda _: next(steps)), pytest.raises(StopIteration):
        run(*words, "--out", "model", "--checkpoint-every", 0)
    assert "Resuming" in run(*words, "--out", "model")[2] and saved("model") == saved("whole")


def test_each_launched_process_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(Job(name, Launch.read()).device) for name in (None, "GPU", "cuda:1")] == ["cpu", "cuda:0", "cuda:1"]
    variables = {"WORLD_SIZE": "6", "RANK": "4", "LOCAL_RANK": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert [str(Job(name, Launch.read()).device) for name in (None, "cuda", "cpu")] == ["cuda:1", "cuda:1", "cpu"]
    with pytest.raises(InputError, match="its own GPU"):
        Job("cuda:0", Launch.read())
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match='no device "cuda:2".*one process for each'):
        Job(None, Launch.read())
    monkeypatch.setenv("ACCELERATE_USE_CPU", "True")
    assert Job(None, Launch.read()).device.type == "cpu"


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "no device"), ("meta", "no device"), ("x", "not a device")])
def test_a_device_that_is_not_there_is_refused(run, name, message):
    status, _, err = run(*COMMANDS["table"], "--device", name, "--out", "model")
    assert status == 2 and message in err
