"""The teacher for batches that the circuit does not cover. What it does cover stays exact."""

from functools import cached_property
from math import inf
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.errors import Intractable
from logicnet.teachers.approximate.approximation import Approximation, Remainder
from logicnet.teachers.approximate.derivatives import LogPartition, as_array
from logicnet.teachers.approximate.factor_batch import FactorBatch, index_array
from logicnet.teachers.best_answer.solver import BestAnswers
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher
from logicnet.tensors.batch import Batch
from logicnet.tensors.layout_index import on_device
from logicnet.tensors.plain import UNKNOWN

_APPROXIMATIONS: WeakKeyDictionary[Engine, Approximation] = WeakKeyDictionary()


def _approximation_of(engine: Engine) -> Approximation:
    """What serves the rows that the circuit does not cover. It is made once, and lives as long as the engine."""
    if engine in _APPROXIMATIONS:
        return _APPROXIMATIONS[engine]
    made = Approximation(engine.layout, engine.rules, engine.groundings, engine.compiled, engine.links)
    return _APPROXIMATIONS.setdefault(engine, made)


class ApproximateTeacher(Teacher):
    """Linked rows go to a factor graph whole. Other rows send it only their parts past the budget.

    Linked rows have one joint distribution. Its log Z, log probabilities and entropy are split evenly among them.
    A query that cannot be answered within the rules' tolerance raises `Intractable`.
    """

    def __init__(self, engine: Engine, batch: Batch, use_kernel: bool) -> None:
        super().__init__(engine, batch, use_kernel)
        self._approximation = approximation = _approximation_of(engine)
        self._links = {name: batch.pairs(name) for name in engine.links}
        self._is_linked = np.zeros(batch.rows, bool)
        for ends in self._links.values():
            self._is_linked[index_array(ends) // max(batch.length, 1)] = True
        self._rows: dict[Remainder, np.ndarray] = {}
        covered = np.zeros((batch.rows, 1, len(engine.layout.outputs)), bool)
        for remainder, wanted in (approximation.linked, self._is_linked), (approximation.oversized, ~self._is_linked):
            if remainder is not None and wanted.any():
                self._rows[remainder] = np.flatnonzero(wanted)
                covered[self._rows[remainder][:, None], 0, remainder.outputs] = True
        self._covered = on_device(covered, batch.logits)  # the outputs that the circuit does not answer for
        self._factor_batches: dict[Remainder, FactorBatch] = {}

    @cached_property
    def exact(self) -> bool:  # type: ignore[override]
        """True if no part is past the budget, and the links form only small groups, chains, trees or the like."""
        if self._approximation.oversized is not None:
            return False
        return all(factors and not len(factors.inexact_rows) for factors in map(self._factors_if_possible, self._rows))

    def _factors_if_possible(self, remainder: Remainder) -> FactorBatch | None:
        try:
            return self._factors(remainder)
        except Intractable:
            return None

    def _factors(self, remainder: Remainder) -> FactorBatch:
        if remainder not in self._factor_batches:
            links = [self._links[name] for name in remainder.links]
            factors = FactorBatch(remainder, self.batch, self._rows[remainder], links, self.engine.tolerance)
            self._factor_batches[remainder] = factors
        return self._factor_batches[remainder]

    def _weighed(self, inputs: CircuitInputs) -> list[tuple[FactorBatch, Tensor]]:
        """Each factor batch with its weights, [copies, weights]. Every approximate query but the mode starts here."""
        if not self._rows:
            return []
        literals = pytorch.literal_weights(inputs)
        found = [(factors, factors.weights(literals)) for factors in map(self._factors, self._rows)]
        if not self.exact:
            remainder = self._approximation.oversized or next(iter(self._rows))
            reason = "these links form too many loops" if remainder.links else "these rules are past the budget"
            self._approximation.warn(
                f"The teacher approximates {remainder.subject}, since {reason}. `q.error` is each row's estimated "
                f"error, and one above the tolerance of {self.engine.tolerance:g} raises Intractable."
            )
        return found

    def _rest(self, inputs: CircuitInputs, value: int = UNKNOWN) -> CircuitInputs:
        """The circuit's share: the covered outputs left open, so that they weigh one together, or held at `value`.

        What the circuit says of a linked row is never used, so that row is left wholly open.
        """
        if not self._rows or (inputs.known is None and value == UNKNOWN):
            return inputs
        known = inputs.known
        if known is None:
            known = torch.full_like(self._covered, UNKNOWN, dtype=torch.long).expand(-1, inputs.length, -1)
        known = known.unflatten(0, (-1, self.batch.rows)).masked_fill(self._covered, value)
        known = known.masked_fill(on_device(self._is_linked, known)[:, None, None], UNKNOWN)
        return inputs._replace(known=known.flatten(0, 1))

    def _joined(self, of_circuit: Tensor, of_factors: list[Tensor]) -> Tensor:
        """Add up the circuit's values [copies x rows] and each factor batch's [copies, rows]."""
        if not of_factors:
            return of_circuit
        total = of_circuit.reshape(-1, self.batch.rows).masked_fill(on_device(self._is_linked, of_circuit), 0)
        return (total + torch.stack(of_factors).sum(0).to(total)).flatten()

    # The hooks.

    def _log_z(self, inputs: CircuitInputs, scale: float | None = None) -> Answer:
        if not self._rows:
            return super()._log_z(inputs, scale)
        weighed = self._weighed(inputs)
        of_factors = [factors.by_row(LogPartition.apply(weights, factors)[0]) for factors, weights in weighed]
        log_z = self._joined(super()._log_z(self._rest(inputs))[0], of_factors)
        log_z = pytorch.capped(log_z, inputs.extras, *(weights for _, weights in weighed))
        return (log_z if scale is None else log_z.sum() * scale), _if_unusual(log_z)

    def _marginals(self, inputs: CircuitInputs) -> Answer:
        batch, index = self.batch, self.batch.index
        marginals, unusual = super()._marginals(self._rest(inputs))
        if not self._rows:
            return marginals, unusual
        log_zs = []
        literals = []
        for factors, weights in self._weighed(inputs):
            log_z, flows = LogPartition.apply(weights, factors)
            log_zs.append(factors.by_row(log_z.detach()))
            literals.append(factors.literals(flows)[0])
        columns = index.literals_to_columns(torch.stack(literals).sum(0)).to(marginals)
        columns = columns - (columns.detach() - 1).clamp(min=0)  # rounding must not take one above 1
        merged = torch.where(index.spread(self._covered), columns, marginals.reshape(columns.shape))
        of_circuit = marginals.new_zeros(batch.rows) if unusual is None else unusual
        return merged.reshape(marginals.shape), _if_unusual(self._joined(of_circuit, log_zs))

    def _entropy(self, inputs: CircuitInputs) -> Tensor:
        of_factors = []
        for factors, weights in self._weighed(inputs):
            log_z, flows = LogPartition.apply(weights, factors)
            of_factors.append(factors.by_row(log_z - factors.by_group(flows * weights.masked_fill(weights == -inf, 0))))
        # The circuit leaves the outputs of a part past the budget free. Holding them takes their entropy out.
        return self._joined(super()._entropy(self._rest(inputs, 0)), of_factors)

    def _error(self) -> Tensor:
        errors = super()._error()
        log_zs = []
        for factors, weights in self._weighed(self.inputs):
            found = factors.estimates(as_array(weights), strict=False)
            errors = errors + factors.by_row(torch.from_numpy(found.errors).to(errors), shared=False)[0]
            log_zs.append(factors.by_row(torch.from_numpy(found.log_z).to(errors)))
        return self._checked(errors, self._joined(torch.zeros_like(errors), log_zs))

    def _samples(self, inputs: CircuitInputs, count: int) -> Answer:
        samples, unusual = super()._samples(self._rest(inputs), count)
        if not (self._rows and count):
            return samples, unusual
        self._answered(samples, unusual)
        samples = samples.reshape(count, self.batch.rows, inputs.length, self._covered.shape[2])
        for factors, weights in self._weighed(inputs):
            samples = self._with_answers(samples, factors, *factors.samples(as_array(weights), count))
        return samples.flatten(0, 1), None

    def _mode(self, inputs: CircuitInputs) -> Answer:
        mode, unusual = super()._mode(self._rest(inputs))
        if not self._rows:
            return mode, unusual
        self._answered(mode, unusual)
        mode = mode.reshape(1, self.batch.rows, inputs.length, self._covered.shape[2])
        with torch.no_grad():
            literals = pytorch.literal_weights(inputs)
            for remainder, rows in self._rows.items():
                # Past the budget, building the factors would take longer than the solver does.
                if self._approximation.oversized is None and (factors := self._factors_if_possible(remainder)):
                    mode = self._with_answers(mode, factors, *factors.best(as_array(factors.weights(literals))))
                    rows = factors.inexact_rows
                if len(rows):
                    best = self._solved(remainder, literals, 1, rows).assignments
                    mode = torch.where(best == UNKNOWN, mode, best)
        return mode[0], None

    def _top(self, inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        """The k best of the covered outputs, and the k best of the others, paired up."""
        if not self._rows:
            return super()._top(inputs, k)
        batch = self.batch
        rest, rest_scores = super()._top(self._rest(inputs, 0), k)
        # With the other outputs held, no two of the solver's answers differ in those alone.
        known = UNKNOWN if inputs.known is None else inputs.known
        literals = pytorch.literal_weights(inputs._replace(known=torch.where(self._covered, known, rest[0])))
        ranked = [self._solved(remainder, literals, k, rows) for remainder, rows in self._rows.items()]
        found = torch.stack([answers.assignments for answers in ranked]).amax(0)
        scores = torch.stack([answers.log_weights for answers in ranked]).amax(0)
        scores[0] = scores[0].masked_fill(~self._covered.any(2)[:, 0], 0)  # a row with none has one way to assign them
        # Each ranking is right up to an offset, which the true log weight of the two best together settles.
        best = torch.where(self._covered, found[0], rest[0])
        best_score = self._log_z(inputs._replace(known=best))[0]
        rest_scores = rest_scores - rest_scores[0]
        rest_scores[1:, on_device(self._is_linked, scores)] = -inf
        pairs = pytorch.rank_pairs(k, batch.device)
        totals = (scores - scores[0])[pairs[:, 0]] + rest_scores[pairs[:, 1]] + best_score
        totals, order = totals.sort(dim=0, descending=True, stable=True)
        mine, theirs = (ranks[..., None, None] for ranks in pairs[order[:k]].unbind(-1))
        return torch.where(self._covered, found.take_along_dim(mine, 0), rest.take_along_dim(theirs, 0)), totals[:k]

    def _solved(self, remainder: Remainder, literals: Tensor, k: int, rows: np.ndarray) -> BestAnswers:
        answers = remainder.solver.top(self.batch, literals, k, rows)
        if not answers.proved.all():
            self._approximation.warn(
                f"Under {remainder.subject}, the solver reached its limit of work. Its answers obey the hard rules, "
                "but may not be the most probable ones."
            )
        return answers

    def _with_answers(self, assignments: Tensor, factors: FactorBatch, used: np.ndarray, log_z: np.ndarray) -> Tensor:
        """`assignments` [count, rows, length, outputs], with the values whose weights are `used` in their place."""
        batch, index = self.batch, self.batch.index
        self._answered(assignments, factors.by_row(torch.from_numpy(log_z)[None].to(batch.device, batch.wide))[0])
        chosen = factors.literals(on_device(used, assignments))
        # One more than the value, so that zero is left where an output is another's to answer for.
        values = chosen * on_device(index.literal_value + 1, assignments)
        found = torch.zeros_like(assignments).index_add(3, on_device(index.literal_output, assignments), values)
        return torch.where(found > 0, found - 1, assignments)


def _if_unusual(log_z: Tensor) -> Tensor | None:
    """The second half of an `Answer`."""
    return None if log_z.isfinite().all() else log_z.detach()
