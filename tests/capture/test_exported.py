"""An exported graph gives the eager answers at other sizes, in PyTorch and in ONNX Runtime alone."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch_versions import needs_export

import logicnet as ln

pytestmark = needs_export

TAGS = (
    "class tag[*]: O, B, I; given g[*]; forall t: tag[t] = I -> tag[t-1] in {B, I}\n@ 2: forall t: g[t] -> tag[t] = B"
)
RUNTIME = """
import sys, numpy, onnxruntime
outputs = onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
assert not {"torch", "logicnet"} & set(sys.modules)
numpy.savez(sys.argv[2], *outputs)
"""


class Calling(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x, g):
        return self.call(x, {"g": g})


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rules = ln.Rules(TAGS)
        self.crf = ln.CRF(self.rules)

    def forward(self, x, g, mask):
        return self.rules.teacher(x, {"g": g}, mask).marginals, self.crf.predict(x, mask, given={"g": g})


def sentences(rows, length):
    return torch.randn(rows, length, 3), torch.rand(rows, length), (torch.rand(rows, length) > 0.3).long()


def test_sequences_in_onnx_runtime(tmp_path):
    pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    model = Tagger().eval()
    torch.nn.init.normal_(model.crf.transitions)
    axes = {0: Dim("batch"), 1: Dim("length")}
    program = torch.export.export(model, sentences(2, 4), dynamic_shapes=[axes] * 3)
    x, g, mask = sentences(7, 9)
    x[0, :, 1] = -torch.inf
    x[1, 0] = torch.tensor([-1e9, -1e9, 0])  # the rules force a masked tag
    x[2, 3] = torch.nan
    mask[1, 0], mask[2, 3], mask[3] = 1, 0, 0
    expected = model(x, g, mask)
    assert_close(program.module()(x, g, mask), expected)
    torch.onnx.export(program, (), tmp_path / "model.onnx", verbose=False)
    np.savez(tmp_path / "data.npz", x=x.numpy(), g=g.numpy(), mask=mask.numpy())
    subprocess.run([sys.executable, "-c", RUNTIME, tmp_path / "model.onnx", tmp_path / "data.npz"], check=True)
    assert_close([torch.from_numpy(array) for array in np.load(tmp_path / "data.npz").values()], expected)


def test_a_row_with_no_valid_output_or_a_bad_value():
    rules = ln.Rules("label a, b; class c: x, y, z; given g; a -> b; g -> a; g -> not b; @ 1: a -> c = y")
    x = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))
    axes = [{0: Dim("batch")}] * 2
    graph = torch.export.export(Calling(rules.predict), (x[:2].clone(), torch.zeros(2)), dynamic_shapes=axes).module()
    x[2, 0] = torch.nan
    found = graph(x, torch.tensor([1, 0.5, 0, 0, 0, 0]))
    assert (found[:3] == -100).all()
    assert_close(found[3:], rules.predict(x[3:], {"g": 0}))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("label a, b; link g; @ 1: forall (i, j) in g: a[i] <-> a[j]", {}),
        ("label a, b; given g; a -> b; g -> a", {"budget": 0}),
    ],
)
def test_rules_that_cannot_be_exported_say_so(text, options):
    with pytest.raises(ln.RuleError, match="cannot be exported"):
        torch.export.export(Calling(ln.Rules(text, **options).predict), (torch.zeros(2, 2), torch.zeros(2).long()))
