"""The geometric teacher for distances that do not factor along a circuit, on parts whose states can be listed."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, product
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.compiler.formulas import connected
from logicnet.errors import RuleError, listing
from logicnet.evaluation.checker import Scope
from logicnet.evaluation.evaluator import NEARLY_ONE
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher
from logicnet.teachers.geometric import TOLERANCE, fixed_point, squared_costs
from logicnet.tensors.facts import Facts

MAX_STATES = {"euclidean": 4096, "wasserstein": 256}
CHUNK_CELLS = 2_000_000
# Transport is solved at falling temperatures. The last leaves an error of about its own size.
TEMPERATURES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)


@dataclass(frozen=True)
class _Part:
    """Outputs that rules tie together, all their joint `states` [states, outputs], and those rules' groundings.

    `scope` numbers the rules by their place in `rules`.
    """

    outputs: list[int]
    states: Tensor
    literals: Tensor
    rules: list[int]
    scope: Scope | None


@lru_cache(maxsize=8)
def _parts(engine: Engine, geometry: str) -> list[_Part]:
    outputs, groundings = engine.layout.outputs, engine.groundings
    if engine.layout.sequence or engine.links:
        raise RuleError(f'geometry="{geometry}" lists states, so it serves no sequence or link. Use geometry="kl".')
    reads = [set(grounding.outputs) for grounding in groundings]
    tied = connected([i for i, read in enumerate(reads) if read], reads.__getitem__)
    found = [(sorted(members), [groundings[i] for i in indices]) for indices, members in tied]
    free: list[Any] = [([output], []) for output in sorted(set(range(len(outputs))).difference(*reads))]
    first, parts = torch.tensor(list(accumulate((output.size for output in outputs), initial=0))), []
    for members, own in found + free:
        if own and prod(outputs[i].size for i in members) > MAX_STATES[geometry]:
            raise RuleError(
                f"The rules tie {listing([outputs[i].name for i in members], 3)} together, with more than the "
                f'{MAX_STATES[geometry]:,} joint states that geometry="{geometry}" can list. Use geometry="kl".'
            )
        states = torch.tensor(list(product(*(range(outputs[i].size) for i in members))))
        places = {rule: place for place, rule in enumerate(sorted({grounding.rule for grounding in own}))}
        scope = Scope([replace(grounding, rule=places[grounding.rule]) for grounding in own]) if own else None
        parts.append(_Part(members, states, states + first[members], list(places), scope))
    if engine.compiled.oversized:  # the circuit has to find the rows that have no valid output
        raise RuleError(f'geometry="{geometry}" needs an exact circuit, and these rules are past the budget.')
    return parts


def _nearest(p: Tensor, allowed: Tensor, violations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The least of |q - p|² + weights x violations, and its q: a projection onto the simplex."""
    energy = (violations * weights[:, None]).sum(2)
    wanted = (p - energy / 2).masked_fill(~allowed, -inf)
    ranks = torch.arange(1, p.shape[1] + 1, device=p.device)
    level = ((wanted.sort(1, descending=True)[0].cumsum(1) - 1) / ranks).amax(1, True)
    q = (wanted - level).clamp(min=0)
    return ((q - p).square() + q * energy).sum(1), q


def _transported(
    distances: Tensor, temperature: float, p: Tensor, allowed: Tensor, violations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for the cost of moving p to q: each state sends its mass to where distance plus energy is least."""
    energy = (violations * weights[:, None]).sum(2).masked_fill(~allowed, inf)
    prices = distances + energy[:, None]
    least = prices.amin(2, True)
    # The floor keeps exp off its slow path for numbers that underflow.
    moves = prices.sub_(least).div_(-temperature).clamp_(min=-50).exp_()
    totals = moves.sum(2)
    return (p * (least[..., 0] - temperature * totals.log())).sum(1), ((p / totals)[:, None] @ moves)[:, 0] * allowed


class EnumeratedTeacher(Teacher):
    """For each part on its own, the q nearest to p in squared Euclidean distance, or in Wasserstein distance with a
    cost of one for each output that changes. It is held constant, so no query has a gradient.
    """

    def __init__(self, geometry: str, *arguments: Any) -> None:
        self._parts = _parts(arguments[0], geometry)
        super().__init__(*arguments)
        with torch.no_grad():
            problem = self._problem
            # An empty or NaN row is the same for every geometry, so the circuit finds it and explains it.
            self._suspect = super()._log_z(problem)[1]
            self._checked(problem.logits, self._suspect)
            self._literals = pytorch.literal_weights(problem._replace(known=None))[:, 0]
            costs = squared_costs(self)
            self._q = [self._solved(part, geometry, costs) for part in self._parts]

    def _agrees(self, part: _Part, known: Tensor | None) -> Tensor:
        """[rows or 1, states]."""
        if known is None:
            return torch.ones(1, len(part.states), dtype=torch.bool, device=self._frame.device)
        known = known[:, :, part.outputs]
        return ((known < 0) | (known == part.states.to(known.device))).all(2)

    def _solved(self, part: _Part, geometry: str, costs: Tensor) -> Tensor:
        logs = self._literals[:, part.literals.to(costs.device)].sum(2)
        allowed = self._agrees(part, self._problem.known).expand_as(logs)
        if part.scope is None or not len(logs):
            return logs.masked_fill(~allowed, -inf).softmax(1)
        count, states = len(part.states), part.states.to(costs.device)
        distances = (states[:, None] != states).sum(2).to(logs) if geometry == "wasserstein" else None
        size = max(CHUNK_CELLS // (count * max(part.scope.plan.size, count * (distances is not None))), 1)
        rules, found = part.rules, []
        hard = torch.tensor([self._engine.rules[rule].weight is None for rule in rules], device=costs.device)
        for rows in (slice(start, start + size) for start in range(0, len(logs), size)):
            violations, weights = self._violations(part, rows), None
            valid = allowed[rows] & (violations[..., hard] <= 1 - NEARLY_ONE).all(2)
            for temperature in (TOLERANCE,) if distances is None else TEMPERATURES:
                solver = _nearest if distances is None else partial(_transported, distances, temperature)
                solve = partial(solver, logs[rows].exp(), valid, violations)
                weights = fixed_point(partial(_inner, solve, violations), costs[rows][:, rules], weights, temperature)
            found.append(solve(weights)[1])
        return torch.cat(found)

    def _violations(self, part: _Part, rows: slice) -> Tensor:
        """[rows, states, the part's rules]."""
        assert part.scope
        facts, count = self._facts(True).some(rows), len(part.states)
        shared = not self._engine.givens.used
        facts = facts.some(slice(1)) if shared else facts
        size = len(facts.alive)
        outputs = torch.zeros(len(self._engine.layout.outputs), size * count, 1, dtype=torch.int16)
        outputs[part.outputs, :, 0] = part.states.T.repeat(1, size).to(outputs)
        low, high = (None if end is None else end.repeat_interleave(count, 1) for end in (facts.givens, facts.upper))
        assert low is not None
        listed = Facts(low, facts.alive.repeat_interleave(count, 0), facts.single, outputs.to(low.device), upper=high)
        return part.scope.shortfall(listed, len(part.rules), None, False).unflatten(0, (size, count))

    @property
    def log_partition(self) -> Tensor:
        raise RuleError('Only the usual teacher and geometry="kl" have a partition function.')

    def _log_z(self, problem: CircuitInputs, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
        """log q of the problem's known outputs."""
        copies = problem.rows // max(self._frame.rows, 1)
        pairs = zip(self._parts, self._q, strict=True)
        logs = [(q.repeat(copies, 1) * self._agrees(part, problem.known)).sum(1).log() for part, q in pairs]
        return torch.stack(logs).sum(0), self._suspect

    def _marginals(self, refined: bool) -> Tensor:
        literals = torch.zeros_like(self._literals)
        for part, q in zip(self._parts, self._q, strict=True):
            literals.index_add_(1, part.literals.flatten().to(q.device), q.repeat_interleave(len(part.outputs), 1))
        logits = self._problem.logits
        return pytorch.column_literals(self._problem.circuit, literals).clamp(max=1).reshape(logits.shape).to(logits)

    def _joined(self, picks: list[Tensor]) -> Tensor:
        """From each part's states [...] to assignments [..., 1, outputs]."""
        pieces = [part.states.to(pick.device)[pick] for part, pick in zip(self._parts, picks, strict=True)]
        order = torch.tensor([output for part in self._parts for output in part.outputs]).argsort()
        return torch.cat(pieces, -1)[..., None, order.to(self._frame.device)]

    def _assignments(self, samples: int | None) -> Tensor:
        self._answered(self._literals, self._suspect)
        if samples is None:
            return self._joined([q.argmax(1) for q in self._q])
        draws = [(q / q.new_empty(samples, *q.shape).exponential_().clamp(min=1e-30)).argmax(2) for q in self._q]
        return self._joined(draws)

    def _top(self, k: int) -> tuple[Tensor, Tensor]:
        pairs = pytorch.rank_pairs(k, self._frame.device)
        scores, steps = self._literals.new_full((self._frame.rows, k), -inf), []
        scores[:, 0] = 0
        for q in self._q:
            logs, states = torch.nn.functional.pad(q, (0, k)).log().topk(k)
            scores, index = (scores[:, pairs[:, 0]] + logs[:, pairs[:, 1]]).topk(k)
            steps.append((pairs[index, 0], states.gather(1, pairs[index, 1]).clamp(max=q.shape[1] - 1)))
        rank, picks = torch.arange(k, device=scores.device).expand_as(scores), []
        for earlier, states in reversed(steps):
            picks.append(states.gather(1, rank).T)
            rank = earlier.gather(1, rank)
        return self._joined(picks[::-1]), scores.T

    def _entropy(self, problem: CircuitInputs) -> Tensor:
        return torch.stack([torch.special.entr(q).sum(1) for q in self._q]).sum(0)


def _inner(solve: Any, violations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    least, q = solve(weights)
    return least, (q[..., None] * violations).sum(1)
