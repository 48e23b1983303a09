"""The nearest probabilities that agree with the rules.

A teacher treats logits as independent evidence, and conditions it on the rules. That is wrong for a model that has
learned from data which obey them: its probabilities reflect the rules already, and would be moved a second time.

Here the model's probabilities p are taken for marginals. Among the distributions q over valid outputs, with marginals
m, we minimise KL(m || p) + the expected weight of the soft rules that q breaks, where KL is summed over the outputs.
So p stays if some valid distribution has those marginals. Under hard rules this is a Bregman projection onto a convex
set that holds every valid output, so it raises the log loss of none.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet.language import ir
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.rule_weights import Weights

MOST_STEPS = 200
SETTLED = 1e-7  # the largest change of a probability in one step
UNCHANGED = 1e-6  # a row that ends this near to its own probabilities keeps them
SUREST = 1e-13  # a marginal nearer to 0 or 1 has too few digits for its logit
LARGEST_LOGIT = 27.0  # whose sigmoid is within SUREST
LONGEST_MOVE = 8.0  # of any logit in one step
GROWTH = 4.0  # of the step size from one step to the next
LARGEST_RISE = 0.1  # of the objective in one step; a step that loses more is taken back


def nearest_marginals(
    rules: Rules, logits: Tensor, given: dict[str, Tensor], strength: float = 1.0, weights: Weights = None
) -> Tensor:
    """The probabilities [rows, width] that agree with the rules and are nearest to those of `logits` [rows, width].

    With one output that is the teacher's marginals. Those also stand in where inference is approximate.

    Args:
        rules: Rules about the labels and classes of a table.
        logits: On the CPU.
        given: The givens, each with one leading axis of rows.
        strength: Multiplies the weight of every soft rule.
        weights: Replaces the weights of some soft rules, each with a value for each row.

    >>> rules = Rules("label bird, animal; bird -> animal")
    >>> nearest_marginals(rules, torch.tensor([[0.55, 0.6], [0.8, 0.2]]).logit(), {})
    tensor([[0.5500, 0.6000],
            [0.5000, 0.5000]])
    """
    if len(rules.layout.outputs) == 1 or not rules.exact:
        return rules.teacher(logits, given, strength=strength, weights=weights).marginals
    index = layout_index_of(rules.layout)
    edges = implications(rules)
    if edges is None:
        return _MirrorDescent(rules, logits, given, strength, weights).solve().to(logits.dtype)
    # Labels that pool meet at the mean of their logits, so the projection is least squares on those.
    from logicnet.automl.nearest.isotonic import lower_children

    ordered = logits.to(torch.float64, copy=True).contiguous()
    lower_children(ordered.numpy(), edges)
    return index.log_probs(ordered).exp().to(logits.dtype)


@lru_cache(maxsize=16)
def implications(rules: Rules) -> np.ndarray | None:
    """[n, 2]: the columns of a and b in each `a -> b`, if the rules are all hard implications between two labels."""
    outputs = rules.layout.outputs
    if not all(rules.hard):
        return None
    edges = []
    for grounding in rules.groundings:
        if not isinstance(grounding.node, ir.Implies):
            return None
        for end in grounding.node.args:
            is_visible = isinstance(end, ir.Atom) and end.output < len(outputs)
            if not (isinstance(end, ir.Atom) and is_visible and outputs[end.output].kind == "label"):
                return None
            if list(end.values) != [1]:
                return None
            edges.append(outputs[end.output].column)
    return np.array(edges, np.int64).reshape(-1, 2)


class _Goals(NamedTuple):
    """What stays the same for some rows from step to step."""

    rows: Tensor  # their places in the batch
    wanted: Tensor  # the logits of the model's own probabilities
    free: Tensor  # 1, or 0 for a column that the rules decide and no logit moves


class _Iterate(NamedTuple):
    """A teacher for each of some rows, with what a step needs to know about it."""

    logits: Tensor
    elapsed: Tensor  # the sum of the steps, which multiplies the strength
    marginals: Tensor
    energy: Tensor  # the expected weight of the soft rules that it breaks
    direction: Tensor  # from the logits of its marginals to the model's own
    value: Tensor  # the objective, up to a constant of the row


class _MirrorDescent:
    """Exponentiated gradient on q, with Barzilai and Borwein's step sizes for each row.

    Every iterate is a teacher, at other logits and another strength. So a step only asks the circuit for marginals and
    an energy, and the marginals agree with the rules wherever it stops. Much of a step's time goes to passes over
    [rows, width], which is why rows are picked by their places and not by masks, and why some operators work in place.
    """

    def __init__(
        self, rules: Rules, logits: Tensor, given: dict[str, Tensor], strength: float, weights: Weights
    ) -> None:
        self.rules = rules
        self.given = given
        self.strength = strength
        self.weights = weights
        index = layout_index_of(rules.layout)
        self.is_label = torch.from_numpy(index.is_label).double()
        self.own = index.log_probs(logits.double()).exp()

    def solve(self) -> Tensor:
        """The marginals of each row's best iterate."""
        goals = self._goals()
        best = self._descend(goals)
        unchanged = ((best - self.own).abs() < UNCHANGED).all(1, keepdim=True)
        return torch.where(unchanged & goals.free.bool(), self.own, best)

    def _goals(self) -> _Goals:
        rows = torch.arange(len(self.own))
        wanted, _ = self._link(self.own)
        neutral = self._teacher(rows, torch.zeros_like(wanted), 0.0).marginals
        is_free = (neutral > 0) & ((neutral < 1 - SUREST) | (self.is_label == 0))
        return _Goals(rows, wanted.clamp(-LARGEST_LOGIT, LARGEST_LOGIT), is_free.double())

    def _descend(self, goals: _Goals) -> Tensor:
        size = torch.full((len(goals.rows),), 0.5, dtype=torch.float64)
        now = self._evaluate(goals, goals.wanted, torch.ones_like(size))
        best = now.marginals.clone()
        lowest = now.value.clone()
        for _ in range(MOST_STEPS):
            before = now
            size = torch.minimum(size, LONGEST_MOVE / before.direction.abs().amax(1).clamp(min=1e-3))
            logits = before.logits.addcmul(size[:, None], before.direction)
            now = self._evaluate(goals, logits, before.elapsed + size)

            better = _places(now.value <= lowest[goals.rows])
            best.index_copy_(0, goals.rows[better], now.marginals.index_select(0, better))
            lowest[goals.rows[better]] = now.value[better]

            change = now.marginals - before.marginals
            unsettled = _places(change.abs().amax(1) > SETTLED * size.clamp(max=1))
            if not len(unsettled):
                break
            size = size * _size_factor(before, now, change)
            _take_back_leaps(before, now)
            if len(unsettled) < len(size):
                size = size[unsettled]
                goals = _Goals(*(values.index_select(0, unsettled) for values in goals))
                now = _Iterate(*(values.index_select(0, unsettled) for values in now))
        return best

    def _teacher(self, rows: Tensor, logits: Tensor, strength: Tensor | float) -> Teacher:
        given = {name: values[rows] for name, values in self.given.items()}
        weights = self.weights and {name: torch.as_tensor(values)[rows] for name, values in self.weights.items()}
        return self.rules.teacher(logits, given, strength=strength, weights=weights)

    def _evaluate(self, goals: _Goals, logits: Tensor, elapsed: Tensor) -> _Iterate:
        marginals, energy = self._marginals_and_energy(goals.rows, logits, elapsed)
        link, log_false = self._link(marginals)
        direction = (goals.wanted - link).mul_(goals.free)
        # KL(m || p) is m * (link(m) - link(p)) + log(1 - m) for a label, so the direction's logarithms serve it too.
        divergence = torch.linalg.vecdot(log_false, goals.free) - torch.linalg.vecdot(marginals, direction)
        return _Iterate(logits, elapsed, marginals, energy, direction, divergence + energy)

    def _marginals_and_energy(self, rows: Tensor, logits: Tensor, elapsed: Tensor) -> tuple[Tensor, Tensor]:
        if all(self.rules.hard):
            return self._teacher(rows, logits, 1.0).marginals, torch.zeros_like(elapsed)
        with torch.inference_mode(False), torch.enable_grad():
            elapsed = elapsed.clone().requires_grad_()
            teacher = self._teacher(rows, logits.clone(), self.strength * elapsed)
            log_partition = teacher.log_partition.sum()
            if not log_partition.requires_grad:  # no grounding of a soft rule depends on an output
                return teacher.marginals, torch.zeros_like(elapsed)
            (gradient,) = torch.autograd.grad(log_partition, elapsed)
        return teacher.marginals.detach(), -gradient

    def _link(self, marginals: Tensor) -> tuple[Tensor, Tensor]:
        """For a label, the logit of m and log(1 - m). For a class's value, log(m) and 0."""
        inside = marginals.clamp(SUREST, 1 - SUREST)
        log_false = (1 - inside).log_().mul_(self.is_label)
        return inside.log_().sub_(log_false), log_false


def _places(chosen: Tensor) -> Tensor:
    return chosen.nonzero()[:, 0]


def _size_factor(before: _Iterate, now: _Iterate, change: Tensor) -> Tensor:
    """Barzilai and Borwein's next step size over the last one, from the `change` of the marginals."""
    slope = torch.linalg.vecdot(before.direction, change)
    descent = slope - (now.energy - before.energy)
    curvature = slope - torch.linalg.vecdot(now.direction, change)
    return (descent / curvature.clamp(min=1e-300)).clamp(1 / GROWTH**2, GROWTH)


def _take_back_leaps(before: _Iterate, now: _Iterate) -> None:
    """In place. These step sizes gain by going uphill at times, but a row that leaps far may never come back."""
    leapt = _places(now.value > before.value + LARGEST_RISE)
    for values, earlier in zip(now, before, strict=True):
        values[leapt] = earlier[leapt]
