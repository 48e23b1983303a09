"""What `Unsatisfiable` names, for rules alone and for one row. Generated rules are in best_answer/."""

import pytest
import torch

import logicnet as ln
from logicnet.compiler.analysis import feasibility


def conflict_in(text, **options):
    with pytest.raises(ln.Unsatisfiable) as raised:
        ln.Rules(text, **options)
    assert raised.value.row is None
    return list(raised.value.rules)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("label a; number x; a; not a", ["a", "not a"]),
        ("label a, b; number x; b; x > 0 and a; x < 9 -> b; not a", ["x > 0 and a", "not a"]),
        ("class c: u, v; label a; p(a) < 0.9; one: c = u; two: c = v", ["one", "two"]),
        ("label a[*], b[*]; number x[*]; one: exists t: a[t]; b[0]; two: forall t: not a[t]", ["one", "two"]),
        ("label a[*], b[*]; one: exists t: a[t]; b[0]; two: forall t: not a[t]", ["one", "two"]),
        ("label a, b, c; half: mean(a, b) <-> not mean(a, b); c; same: a <-> b", ["half", "same"]),
    ],
)
def test_rules_that_contradict_each_other(text, named):
    assert conflict_in(text) == named


@pytest.mark.parametrize(
    "text", ["label a; number x; a or x > 0; not a", "label a; number x; given g; g -> a; not g -> not a; @ 1: a"]
)
def test_numbers_and_givens_get_the_benefit_of_the_doubt(text):
    assert ln.Rules(text).columns == ["a", "x"]


def test_the_shorter_of_two_contradictions_past_the_budget():
    chain = "\n".join(f"x[{i}] -> x[{i + 1}]" for i in range(5))
    text = f"label x[6]\nstart: x[0]\n{chain}\nend: not x[5]\njump: x[0] -> x[5]"
    assert conflict_in(text, budget=0) == ["start", "end", "jump"]


def test_a_path_in_a_taxonomy_is_found_without_encoding_the_rest(monkeypatch):
    rules = ln.Rules.hierarchy([(f"n{i}", f"n{i // 4}") for i in range(1, 2000)], [f"n{i}" for i in range(2000)])
    encoded = []
    add_root = feasibility._Encoding.add_root
    monkeypatch.setattr(feasibility._Encoding, "add_root", lambda self, root: encoded.append(add_root(self, root)))
    known = torch.full((2, 2000), -100)
    known[1, [1999, 7]] = torch.tensor([1, 0])
    with pytest.raises(ln.Unsatisfiable, match="batch item 1, with its known outputs") as raised:
        rules.predict(torch.zeros(2, 2000), known=known)
    assert set(raised.value.rules) == {"n1999 -> n499", "n499 -> n124", "n124 -> n31", "n31 -> n7"}
    assert len(encoded) < 50


def test_a_sum_that_cannot_be_reached_is_named_alone():
    rules = ln.Rules("class d[30]: 0..9\ngiven s\nd[0] != 3\ntotal: sum(d) = s\nd[1] > d[2]")
    with pytest.raises(ln.Unsatisfiable, match='"total" for batch item 1, with its givens') as raised:
        rules.semantic_loss(torch.zeros(2, 300), {"s": [99, 271]})
    assert raised.value.rules == ("total",)


def test_a_class_with_no_candidate():
    rules = ln.Rules("class y: 0..1999\ngiven ok[2000]\ny != 5\nmask: forall k in 0..1999: y = k -> ok[k]")
    ok = torch.zeros(2000)
    for named in ("mask",), ("y != 5", "mask"):
        with pytest.raises(ln.Unsatisfiable) as raised:
            rules.predict(torch.zeros(2000), {"ok": ok})
        assert raised.value.rules == named
        ok[5] = 1
