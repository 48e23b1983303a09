"""What the loop asks of torch's devices and groups, and what it trusts of a checkpoint."""

import pytest
import torch
from torch import distributed

from logicnet._distributed import all_reduce_sum
from logicnet.training.checkpoints import Checkpoints
from logicnet.training.loop import seeded


def test_seeding_does_not_start_cuda(monkeypatch):
    def start(*_):
        raise AssertionError("CUDA was started")

    seeds = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", start)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    torch.manual_seed(5)
    before = torch.get_rng_state()
    with seeded(1):
        assert torch.initial_seed() == seeds[-1] == 1
    assert torch.equal(torch.get_rng_state(), before) and seeds[-1] == 5


@pytest.mark.parametrize(("config", "expected"), [("cuda:nccl", "cuda"), ("cpu:gloo,cuda:nccl", "cpu")])
def test_a_sum_moves_to_a_device_that_the_group_serves(monkeypatch, config, expected):
    asked = []

    class Watched(torch.Tensor):
        def to(self, device, copy=False):
            asked.append(str(device))
            return self.clone()

    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_backend", lambda: "undefined")
    monkeypatch.setattr(distributed, "get_backend_config", lambda: config)
    monkeypatch.setattr(distributed, "all_reduce", lambda tensor: tensor.mul_(2))
    assert all_reduce_sum(torch.ones(1).as_subclass(Watched)).item() == 2 and asked == [expected, "cpu"]


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_a_checkpoint_with_a_hole_is_not_resumed(tmp_path, capsys, share):
    snapshot = {"model/w": torch.rand(5000), "model/half": torch.rand(9).bfloat16(), "loop/rows": torch.zeros(0)}
    checkpoints = Checkpoints(tmp_path / "m", 0)
    checkpoints.subject = "a training"
    assert checkpoints.read(0) is None
    checkpoints.offer(0, lambda: snapshot, finished=False)
    torch.testing.assert_close(checkpoints.read(0), snapshot)
    assert "Resuming" in capsys.readouterr().err
    (path,) = checkpoints.folder.iterdir()
    content = bytearray(path.read_bytes())
    start = int(share * len(content))
    content[start : start + 16] = bytes(16)
    path.write_bytes(content)
    assert checkpoints.read(0) is None
    said = capsys.readouterr().err
    assert "trained again" in said and "Resuming" not in said
