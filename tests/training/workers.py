"""What the tests run in other processes."""

import os
import pickle
import signal
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

import logicnet as ln
from logicnet.cli.main import main
from logicnet.kbqa import QuestionAnswerer
from logicnet.models.byte_dropout import ByteDropout
from logicnet.training.job import started
from logicnet.training.loop import Settings, seeded, train


def skip_reports(patch):
    """The page and what is gathered for it take longer than these tiny trainings."""
    patch.setattr("logicnet.report.write_report", lambda *_: None)
    patch.setattr("logicnet.automl.fit.findings", lambda *_: {})


def enter(work, arguments, reports, folder, variables, log):
    """Run `work` as a process of its own would, and leave what it prints and returns in files that start with `log`."""
    os.chdir(folder)
    os.environ.update(variables)
    torch.set_num_threads(1)
    if not reports:
        skip_reports(pytest.MonkeyPatch())
    for number, kind in (1, "out"), (2, "err"):
        os.dup2(os.open(f"{log}.{kind}", os.O_WRONLY | os.O_CREAT), number)
    Path(f"{log}.result").write_bytes(pickle.dumps(work(*arguments)))


def on_each_step(action):
    """Call `action` with the parameters, once their gradients are final."""

    def hook(optimizer, *_):
        if isinstance(optimizer, torch.optim.AdamW):
            action([parameter for group in optimizer.param_groups for parameter in group["params"]])

    return register_optimizer_step_pre_hook(hook)


def command(words, fail_at=None, how="kill", rank=0):
    """Run the command line. Each step adds a byte to the file "steps"; in step `fail_at` process `rank` fails."""
    own, taken = int(os.environ.get("RANK", 0)), []

    def step(_):
        if len(taken) == fail_at and own == rank:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ZeroDivisionError("a fault")
        taken.append(None)
        if own == 0:
            with open("steps", "a") as stream:
                stream.write(".")

    on_each_step(step)
    main(words)


def launcher(module, words):
    """The launcher forks its processes, which saves the ten seconds that two new ones take to load torch."""
    os.environ.update(PET_START_METHOD="fork", PET_RUN_PATH="1")
    sys.argv = [module, *words]
    import_module(module).main()


def gradients(commands):
    """For each command, the gradients of every step, with no dropout and with weights that stay where they start."""
    ByteDropout.forward = lambda self, x: x
    nn.functional.dropout = lambda x, *_, **__: x
    torch.randint = lambda *_: 0  # which of a hub's edges are followed
    steps, found = [], {}
    on_each_step(lambda parameters: steps.append([p.grad if p.grad is None else p.grad.clone() for p in parameters]))
    port = os.environ.get("PORTS", "").split()
    for name, words in commands.items():
        os.environ |= {"MASTER_PORT": port.pop()} if port else {}
        if name == "kbqa":
            with started("model") as job:
                options = {"steps": 4, "batch_size": 2, "learning_rate": 1e-30, "width": 8}
                QuestionAnswerer(**options).fit(*words, job=job)
        else:
            try:
                main([*words, "--learning-rate", "1e-30", "--epochs", "1", "--no-refit", "--out", "model"])
            except SystemExit as stop:
                assert not stop.code
        found[name], steps[:] = steps[:], []
    return found


def adaptive():
    """The gradients and the state after each step of a model with adaptive weights and seldom used parameters."""
    rules, seen = ln.Rules("label a, b, c\nfirst @ 2: a -> b\nsecond @ 1: b -> not c"), []
    with started("model") as job, seeded(0):
        x, y = torch.randn(11, 4, dtype=torch.float64), torch.randint(2, (11, 3))
        parts = {name: nn.Linear(4, 3) for name in ("usual", "rare", "unused")}
        parts |= {"dual": ln.DualAscent(rules, rate=0.5), "softmax": ln.SoftmaxWeights(rules, 0.1, momentum=0.5)}
        model, gate = nn.ModuleDict(parts).double(), ln.GatedImitation(confidence=0.0, drift=0.06)
        distillation = ln.DistillationLoss(rules, imitation=gate)

        def loss(step):
            rows = step.rows
            logits = model["usual"](x[rows])
            if 0 in rows:
                logits = logits + model["rare"](x[rows]) * (rows == 0)[:, None]
            penalties = rules.fuzzy_loss(logits, "product", by_rule=True, reduction="none")
            taught = distillation(logits, y[rows], epoch=step.epoch)
            return taught + model["dual"](penalties) + model["softmax"](penalties)

        def record(step):
            state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            slopes = {name: p.grad if p.grad is None else p.grad.clone() for name, p in model.named_parameters()}
            seen.append({"rows": len(step.rows), "state": state, "gradients": slopes, "opened": gate.opened})

        settings = Settings(epochs=8, batch_size=5, learning_rate=0.1, weight_decay=0.1, clip=1.0)
        losses = train(model, loss, 11, settings, after_step=record, job=job).losses
    return seen, losses
