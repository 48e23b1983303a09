"""The geometric teacher for distances that do not factor along a circuit, on parts whose states can be listed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, product
from math import inf, prod

import torch
from torch import Tensor

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.compiler.components import connected
from logicnet.errors import RuleError, listing
from logicnet.evaluation.checker import Scope
from logicnet.evaluation.evaluator import NEARLY_ONE
from logicnet.language.ir import Grounding
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher
from logicnet.teachers.geometric import TOLERANCE, fixed_point, squared_costs
from logicnet.tensors.batch import Batch
from logicnet.tensors.facts import Facts

MAX_STATES = {"euclidean": 4096, "wasserstein": 256}
CHUNK_CELLS = 2_000_000  # numbers held at a time
# Transport is solved at falling temperatures. The last leaves an error of about its own size.
TEMPERATURES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
# From the rules' weights [rows, rules] to the least of distance + energy [rows], and its q [rows, states].
Nearest = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class _ListedPart:
    """Outputs that rules tie together, or one that no rule reads.

    Attributes:
        states: All their joint values, [states, outputs].
        literals: The same, as places among all literals.
        rules: The rules that read them.
        scope: Those rules' groundings, with each rule numbered by its place in `rules`.
    """

    outputs: list[int]
    states: Tensor
    literals: Tensor
    rules: list[int]
    scope: Scope | None


def _tied_outputs(engine: Engine) -> list[tuple[list[int], list[Grounding]]]:
    """Each set of outputs that the rules connect, with its groundings."""
    groundings = engine.groundings
    reads = [set(grounding.outputs) for grounding in groundings]
    tied = connected([i for i, outputs in enumerate(reads) if outputs], reads.__getitem__)
    found = [(sorted(outputs), [groundings[i] for i in members]) for members, outputs in tied]
    unread = set(range(len(engine.layout.outputs))).difference(*reads)
    return found + [([output], []) for output in sorted(unread)]


@lru_cache(maxsize=8)
def _listed_parts(engine: Engine, geometry: str) -> list[_ListedPart]:
    outputs = engine.layout.outputs
    if engine.layout.sequence or engine.links:
        raise RuleError(
            f'geometry="{geometry}" lists states, so it serves no sequence or link.', hint='Use geometry="kl".'
        )
    first_literal = torch.tensor(list(accumulate((output.size for output in outputs), initial=0)))
    parts = []
    for members, groundings in _tied_outputs(engine):
        if groundings and prod(outputs[i].size for i in members) > MAX_STATES[geometry]:
            raise RuleError(
                f"The rules tie {listing([outputs[i].name for i in members], 3)} together, with more than the "
                f'{MAX_STATES[geometry]:,} joint states that geometry="{geometry}" can list.',
                hint='Use geometry="kl".',
            )
        states = torch.tensor(list(product(*(range(outputs[i].size) for i in members))))
        places = {rule: place for place, rule in enumerate(sorted({grounding.rule for grounding in groundings}))}
        renumbered = [replace(grounding, rule=places[grounding.rule]) for grounding in groundings]
        scope = Scope(renumbered) if renumbered else None
        parts.append(_ListedPart(members, states, states + first_literal[members], list(places), scope))
    if not engine.exact:  # the circuit has to find the rows that have no valid output
        raise RuleError(f'geometry="{geometry}" needs an exact circuit, and these rules are past the budget.')
    return parts


def _projected(p: Tensor, allowed: Tensor, violations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The least of |q - p|² + weights x violations, and its q: a projection onto the simplex.

    `p` and `allowed` are [rows, states], and `violations` is [rows, states, rules].
    """
    energy = (violations * weights[:, None]).sum(2)
    wanted = (p - energy / 2).masked_fill(~allowed, -inf)
    ranks = torch.arange(1, p.shape[1] + 1, device=p.device)
    level = ((wanted.sort(1, descending=True).values.cumsum(1) - 1) / ranks).amax(1, True)
    q = (wanted - level).clamp(min=0)
    return ((q - p).square() + q * energy).sum(1), q


def _transported(
    distances: Tensor, temperature: float, p: Tensor, allowed: Tensor, violations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for the cost of moving p to q: each state sends its mass to where distance plus energy is least."""
    energy = (violations * weights[:, None]).sum(2).masked_fill(~allowed, inf)
    costs = distances + energy[:, None]  # [rows, from, to]
    least = costs.amin(2, True)
    # The floor keeps exp off its slow path for numbers that underflow.
    moves = costs.sub_(least).div_(-temperature).clamp_(min=-50).exp_()
    totals = moves.sum(2)
    soft_least = least[..., 0] - temperature * totals.log()
    q = ((p / totals)[:, None] @ moves)[:, 0] * allowed
    return (p * soft_least).sum(1), q


def _with_violations(nearest: Nearest, violations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """`nearest` as the inner problem of `fixed_point`."""
    least, q = nearest(weights)
    return least, (q[..., None] * violations).sum(1)


class EnumeratedTeacher(Teacher):
    """For each part on its own, the q that is nearest to p. It is held constant, so no query has a gradient.

    Args:
        geometry: "euclidean" for the squared distance, or "wasserstein" with a cost of one for each changed output.

    >>> import logicnet as ln
    >>> ln.Rules("label a, b; a -> b").teacher(torch.zeros(2), geometry="euclidean").marginals
    tensor([0.3333, 0.6667])
    """

    def __init__(self, engine: Engine, batch: Batch, use_kernel: bool, geometry: str) -> None:
        self._parts = _listed_parts(engine, geometry)
        super().__init__(engine, batch, use_kernel)
        with torch.no_grad():
            inputs = self.precise_inputs()
            inputs = inputs._replace(logits=inputs.logits.detach())
            # An empty or NaN row is the same for every geometry, so the circuit finds it and explains it.
            log_z, self._unusual = super()._log_z(inputs)
            self._checked(log_z, self._unusual)
            self._literals = pytorch.literal_weights(inputs._replace(known=None))[:, 0]
            costs = squared_costs(batch)
            self._q = [self._solved(part, geometry, costs) for part in self._parts]

    def _agrees(self, part: _ListedPart, known: Tensor | None) -> Tensor:
        """Which states agree with the known outputs, [rows or 1, states]."""
        if known is None:
            return torch.ones(1, len(part.states), dtype=torch.bool, device=self.batch.device)
        known = known[:, :, part.outputs]
        return ((known < 0) | (known == part.states.to(known.device))).all(2)

    def _solved(self, part: _ListedPart, geometry: str, costs: Tensor) -> Tensor:
        """The part's q, [rows, states]."""
        device = self.batch.device
        log_p = self._literals[:, part.literals.to(device)].sum(2)
        agrees = self._agrees(part, self.batch.known).expand_as(log_p)
        if part.scope is None or not len(log_p):
            return log_p.masked_fill(~agrees, -inf).softmax(1)

        cells_per_state = part.scope.plan.size
        stages: list[tuple[Callable[..., tuple[Tensor, Tensor]], float]] = [(_projected, TOLERANCE)]
        if geometry == "wasserstein":
            states = part.states.to(device)
            distances = (states[:, None] != states).sum(2).to(log_p)
            stages = [(partial(_transported, distances, temperature), temperature) for temperature in TEMPERATURES]
            cells_per_state = max(cells_per_state, len(states))
        chunk = max(CHUNK_CELLS // (len(part.states) * cells_per_state), 1)
        hard = torch.tensor([self.engine.rules[rule].weight is None for rule in part.rules], device=device)
        found = []
        for start in range(0, len(log_p), chunk):
            rows = slice(start, start + chunk)
            violations = self._violations(part, rows)
            allowed = agrees[rows] & (violations[..., hard] <= 1 - NEARLY_ONE).all(2)
            weights = None
            for solver, tolerance in stages:
                nearest = partial(solver, log_p[rows].exp(), allowed, violations)
                inner = partial(_with_violations, nearest, violations)
                weights = fixed_point(inner, costs[rows][:, part.rules], weights, tolerance)
            found.append(nearest(weights)[1])
        return torch.cat(found)

    def _violations(self, part: _ListedPart, rows: slice) -> Tensor:
        """[rows or 1, states, the part's rules], by checking every state of every row as a row of its own."""
        assert part.scope
        facts = self.batch.facts().some(rows)
        if not self.engine.givens.used:
            facts = facts.some(slice(1))
        row_count = len(facts.alive)
        state_count = len(part.states)
        outputs = torch.zeros(len(self.engine.layout.outputs), row_count * state_count, 1, dtype=torch.int16)
        outputs[part.outputs, :, 0] = part.states.T.repeat(1, row_count).to(outputs)
        listed = Facts(
            facts.givens.repeat_interleave(state_count, 1),
            facts.alive.repeat_interleave(state_count, 0),
            facts.single,
            outputs.to(self.batch.device),
            upper=None if facts.upper is None else facts.upper.repeat_interleave(state_count, 1),
        )
        return part.scope.shortfall(listed, len(part.rules), None, False).unflatten(0, (row_count, state_count))

    @property
    def log_partition(self) -> Tensor:
        """Raises `RuleError`: this q is not p times a weight."""
        raise RuleError('Only the usual teacher and geometry="kl" have a partition function.')

    def _log_z(self, inputs: CircuitInputs, scale: float | None = None) -> Answer:
        """log q of the known outputs."""
        copies = inputs.rows // max(self.batch.rows, 1)
        by_part = [
            (q.repeat(copies, 1) * self._agrees(part, inputs.known)).sum(1).log()
            for part, q in zip(self._parts, self._q, strict=True)
        ]
        return torch.stack(by_part).sum(0), self._unusual

    def _marginals(self, inputs: CircuitInputs) -> Answer:
        literals = torch.zeros_like(self._literals)
        for part, q in zip(self._parts, self._q, strict=True):
            literals.index_add_(1, part.literals.flatten().to(q.device), q.repeat_interleave(len(part.outputs), 1))
        columns = self.batch.index.literals_to_columns(literals).clamp(max=1)
        return columns.reshape(inputs.logits.shape).to(inputs.logits), None

    def _joined(self, picks: list[Tensor]) -> Tensor:
        """From each part's state [...] to assignments [..., 1, outputs]."""
        pieces = [part.states.to(pick.device)[pick] for part, pick in zip(self._parts, picks, strict=True)]
        order = torch.tensor([output for part in self._parts for output in part.outputs]).argsort()
        return torch.cat(pieces, -1)[..., None, order.to(self.batch.device)]

    def _mode(self, inputs: CircuitInputs) -> Answer:
        return self._joined([q.argmax(1) for q in self._q]), self._unusual

    def _samples(self, inputs: CircuitInputs, count: int) -> Answer:
        # The largest ratio of a probability to an exponential variate is a sample.
        draws = [(q / q.new_empty(count, *q.shape).exponential_().clamp(min=1e-30)).argmax(2) for q in self._q]
        return self._joined(draws), self._unusual

    def _top(self, inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        """Merge the parts' k best in turn, and then follow the back-pointers."""
        pairs = pytorch.rank_pairs(k, self.batch.device)
        log_weights = self._literals.new_full((self.batch.rows, k), -inf)
        log_weights[:, 0] = 0
        pointers = []
        for q in self._q:
            log_q, states = torch.nn.functional.pad(q, (0, k)).log().topk(k)
            log_weights, pair = (log_weights[:, pairs[:, 0]] + log_q[:, pairs[:, 1]]).topk(k)
            pointers.append((pairs[pair, 0], states.gather(1, pairs[pair, 1]).clamp(max=q.shape[1] - 1)))
        rank = torch.arange(k, device=log_weights.device).expand_as(log_weights)
        picks = []
        for earlier_rank, states in reversed(pointers):
            picks.append(states.gather(1, rank).T)
            rank = earlier_rank.gather(1, rank)
        return self._joined(picks[::-1]), log_weights.T

    def _entropy(self, inputs: CircuitInputs) -> Tensor:
        return torch.stack([torch.special.entr(q).sum(1) for q in self._q]).sum(0)
