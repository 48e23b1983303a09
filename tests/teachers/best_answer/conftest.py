import math

import pytest
import torch

from logicnet.teachers.best_answer import integer_program
from logicnet.teachers.best_answer.solver import BestAnswerSolver


@pytest.fixture
def solve():
    """The solver's own answers to a call, whether or not the rules compile."""
    solvers = {}

    def ask(rules, logits, k=1, outputs=None, **options):
        key = (rules, outputs)
        if key not in solvers:
            solvers[key] = BestAnswerSolver(rules.layout, rules.document.rules, rules.groundings, outputs)
        batch = rules.batch(logits, **options)
        index = batch.index
        literals = index.literal_log_probs(batch.columns().double())
        if batch.known is not None:
            known = batch.known[..., index.literal_output]
            literals = literals.masked_fill((known >= 0) & (known != torch.from_numpy(index.literal_value)), -math.inf)
        if k == 0:
            return solvers[key].require_possible(batch, literals)
        return solvers[key].top(batch, literals, k)

    return ask


@pytest.fixture
def no_integer_program(monkeypatch):
    """Fails a test that reaches the general method."""
    monkeypatch.setattr(integer_program.IntegerProgram, "solve", lambda *_: pytest.fail("It took the general method."))
