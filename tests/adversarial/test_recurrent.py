"""Searches through recurrent layers, which cuDNN differentiates only in training mode."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode

import logicnet as ln
from logicnet.training.loop import seeded

RULES = ln.Rules("number y\ngiven x[3, 2]\ny <= -5")
LAYERS = {"lstm": nn.LSTM, "gru": nn.GRU, "tanh": nn.RNN, "relu": lambda *a, **k: nn.RNN(*a, nonlinearity="relu", **k)}


class Recurrent(nn.Module):
    def __init__(self, layer, packed):
        super().__init__()
        self.layer, self.packed = LAYERS[layer](2, 4, 2, batch_first=True, dropout=0.5), packed

    def forward(self, x):
        if self.packed:
            states, _ = self.layer(pack_padded_sequence(x, [x.shape[1]] * len(x), batch_first=True))
            return pad_packed_sequence(states, batch_first=True)[0].sum((1, 2))[:, None]
        return self.layer(x)[0].sum((1, 2))[:, None]


class Watch(TorchFunctionMode):
    """Records the dropout and the training flag that reach the operator behind a recurrent layer."""

    def __init__(self):
        super().__init__()
        self.calls = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            dropout = next(at for at, value in enumerate(args) if isinstance(value, float))
            self.calls.add(args[dropout : dropout + 2])
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_they_run_in_training_mode_without_dropout(layer, packed):
    with seeded(0):
        model, box = Recurrent(layer, packed), ln.Box.around(torch.zeros(2, 3, 2), 1.0)
    given = {"x": torch.zeros(2, 3, 2)}
    with Watch() as watch:
        with seeded(1):
            found = ln.worst_input(RULES, model, box, given, steps=3)
        ln.find_input(RULES, model, "x", restarts=1, time_limit=1e-9)
    assert watch.calls == {(0.0, True)}
    assert model.layer.training and model.layer.dropout == 0.5
    model.eval()
    with seeded(1):
        torch.testing.assert_close(found, ln.worst_input(RULES, lambda x: model(x), box, given, steps=3))


def test_so_do_those_inside_a_function_once_there_is_a_gpu(monkeypatch):
    model = Recurrent("lstm", False).eval()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with Watch() as watch:
        ln.find_input(RULES, lambda x: model(x), "x", restarts=1, time_limit=1e-9)
    assert watch.calls == {(0.0, True)}
