"""Rules in the files of torch, Lightning and PyYAML."""

import pickle
import subprocess
import sys

import pytest
import torch

import logicnet as ln

TEXT = "label cat, pet; given purrs; cat -> pet; sound @ 2: purrs -> cat"
# What 0.2.0 wrote for `pickle.dumps(Rules("label a, b; a -> b"), 0)`.
RELEASED = (
    b"ccopy_reg\n_reconstructor\np0\n(clogicnet.rules\nRules\np1\nc__builtin__\nobject\np2\nNtp"
    b"3\nRp4\n(Vlabel a\\u000alabel b\\u000aa -> b\\u000a\np5\n(dp6\nVbudget\np7\nI3000000\nsVbac"
    b"kend\np8\nVauto\np9\nstp10\nb."
)


class OwnRules(ln.Rules):
    pass


@pytest.mark.parametrize(
    "text", [TEXT, "class tag[*]: O, B, I; forall t: tag[t] = I -> tag[t-1] != O", "number x; @ 1: x > 0"]
)
@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_torch_loads_rules_with_weights_only_and_does_not_compile_them(text, place, tmp_path, monkeypatch):
    rules = ln.Rules(text, tolerance=float("inf"))
    torch.save({"rules": rules}, tmp_path / "rules.pt")
    if not rules.continuous:
        monkeypatch.setattr("logicnet.teachers.engine.compile_rules", None)
    loaded = torch.load(tmp_path / "rules.pt", map_location=place, weights_only=True)["rules"]
    assert loaded == rules and loaded.options == rules.options


def test_importing_logicnet_before_torch_is_enough(tmp_path):
    torch.save(ln.Rules(TEXT), tmp_path / "rules.pt")
    code = """
import importlib.util, sys, logicnet
assert importlib.util.find_spec("torch") and not {"torch", "yaml"} & set(sys.modules)
import torch
rules = torch.load("rules.pt", weights_only=True)
import yaml
assert yaml.safe_load(yaml.dump(rules)) == str(rules) and rules.names == ["cat -> pet", "sound"]"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_released_pickles_and_subclasses_open():
    assert pickle.loads(RELEASED) == ln.Rules("label a, b; a -> b")
    loaded = pickle.loads(pickle.dumps(OwnRules(TEXT)))
    assert type(loaded) is OwnRules and loaded == ln.Rules(TEXT)


@pytest.mark.filterwarnings("ignore")
def test_lightning_saves_and_loads_rules_among_the_hyperparameters(tmp_path):
    lightning = pytest.importorskip("lightning")
    yaml = pytest.importorskip("yaml")

    class Pets(lightning.LightningModule):
        def __init__(self, rules):
            super().__init__()
            self.save_hyperparameters()
            self.network = torch.nn.Linear(3, rules.width)
            self.loss = ln.ConditionalLoss(rules)

        def training_step(self, batch):
            return self.loss(self.network(batch), [[1, 1]], {"purrs": 1})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    model = Pets(ln.Rules(TEXT))
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    trainer = lightning.Trainer(max_epochs=1, logger=logger, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(1, 3)))
    (path,) = tmp_path.rglob("*.ckpt")
    assert torch.load(path, weights_only=True)["hyper_parameters"]["rules"] == ln.Rules(TEXT)
    loaded = Pets.load_from_checkpoint(path, weights_only=True)
    assert torch.equal(loaded.training_step(torch.ones(1, 3)), model.training_step(torch.ones(1, 3)))
    (written,) = tmp_path.rglob("hparams.yaml")
    assert ln.Rules(yaml.safe_load(written.read_text())["rules"]) == ln.Rules(TEXT)
    assert "\n  cat -> pet\n" in written.read_text()
