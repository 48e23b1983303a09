"""Hierarchies and tag sets in the forms that people have them."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import logicnet as ln
from logicnet.language import presets

TAGS = ["O", *(f"{prefix}-T{kind}" for kind in range(6) for prefix in "BI")]


@pytest.mark.parametrize(
    "edges",
    [
        {"cat": ["pet", "wild"], "pet": None},
        {"cat": {"wild", "pet"}, "pet": [], "wild": ""},
        {"cat": np.array(["pet", "wild"]), "pet": float("nan")},
        [("cat", ("pet", "wild")), ("wild", pd.NA)],
        pd.Series(["pet", "wild", None], index=["cat", "cat", "pet"]),
        np.array([["cat", "pet"], ["cat", "wild"]]),
    ],
)
def test_a_hierarchy_takes_several_parents_and_roots(edges):
    assert ln.Rules.hierarchy(edges) == ln.Rules("label cat, pet, wild; cat -> pet; cat -> wild")


def test_a_root_alone_is_a_label_and_ids_stay_whole():
    assert ln.Rules.hierarchy({"cat": "pet", "rock": None}).columns == ["cat", "pet", "rock"]
    assert ln.Rules.hierarchy(pd.Series([None, 1, 1], index=[1, 2, 3])).columns == ["1", "2", "3"]


@pytest.mark.parametrize(
    "edges",
    [{"pet": {"cat": {}}}, [(None, "pet")], [(["a", "b"], "c")], {"a": [["b"]]}, [1, 2], pd.DataFrame({"a": []})],
)
def test_other_shapes_of_hierarchy_are_refused(edges):
    with pytest.raises(ln.RuleError, match="hierarchy|should be names"):
        ln.Rules.hierarchy(edges)


def test_tags_are_ordered_by_their_numbers_however_those_are_held():
    id2label = dict(reversed(list(enumerate(TAGS))))
    for tags in id2label, json.loads(json.dumps(id2label)), {tag: i for i, tag in id2label.items()}:
        assert presets.tagging(tags, "bio") == presets.tagging(TAGS, "bio")
    with pytest.raises(ln.RuleError, match="none has the number 1"):
        presets.tagging({"0": "O", "2": "B-X"}, "bio")
    with pytest.raises(ln.RuleError, match="in the order of the logit columns"):
        presets.tagging(set(TAGS), "bio")


def test_tags_that_are_never_predicted():
    tags = ["[PAD]", "O", "B-X", "I-X", "X"]
    with pytest.raises(ln.RuleError, match=r'"\[PAD\]" is outside .* `never`'):
        presets.tagging(tags, "bio")
    with pytest.raises(ln.RuleError, match=r'Did you mean "\[PAD\]"'):
        presets.tagging(tags, "bio", never=["[pad]"])
    rules = ln.Rules(presets.tagging(tags, "bio", never=["[PAD]", "X"]))
    logits = torch.tensor([[[9.0, 1, 0, 0, 0], [0, 0, 1, 0, 9], [0, 0, 0, 5, 0]]])
    assert rules.predict(logits).tolist() == [[1, 2, 3]]
    assert not rules.teacher(logits).marginals[..., [0, 4]].any()
