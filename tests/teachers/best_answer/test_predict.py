"""`predict` on rules that do not compile: the best answer in silence, or a valid one with the warning."""

import warnings

import pytest
import torch

import logicnet as ln
from logicnet.teachers.best_answer import integer_program


def test_an_agreement_grid_gets_the_answer_of_its_circuit():
    text = """label x[8, 8]
        across @ 1: forall r in 0..7, c in 0..6: x[r, c] <-> x[r, c + 1]
        down @ 0.5: forall r in 0..6, c in 0..7: x[r, c] <-> x[r + 1, c]"""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(6, 64, generator=generator, dtype=torch.float64)
    logits[0, :5] = -torch.inf
    known = torch.full((6, 64), -100)
    known[1, [0, 9]] = torch.tensor([1, 0])
    options = {"known": known, "weights": {"across": 2 * torch.rand(6, generator=generator)}}
    compiled, solved = ln.Rules(text), ln.Rules(text, budget=0)
    assert compiled.exact and not solved.exact
    with warnings.catch_warnings():
        warnings.simplefilter("error", ln.ApproximationWarning)
        assert torch.equal(solved.predict(logits, **options), compiled.predict(logits, **options))


def test_an_answer_that_is_not_proved_is_valid_and_warns(monkeypatch):
    monkeypatch.setattr(integer_program, "PIVOTS", 1)
    rules = ln.Rules(
        """class cell[6, 6]: 1..6
        forall i in 0..5, v in 1..6: exactly(1, cell[i, j] = v for j in 0..5) and exactly(1, cell[j, i] = v for j)""",
        budget=0,
    )
    with pytest.warns(ln.ApproximationWarning, match="limit of work"):
        answer = rules.predict(torch.randn(216, generator=torch.Generator().manual_seed(0)))
    assert rules.check(answer).all()
