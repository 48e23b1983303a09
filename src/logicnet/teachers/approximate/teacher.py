"""The teacher for batches that the circuit does not cover. What it does cover stays exact."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
import torch
from torch import Tensor

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.errors import RuleError
from logicnet.teachers.approximate import belief_propagation
from logicnet.teachers.approximate.graph import Graph, Job
from logicnet.teachers.approximate.sat import GaveUp
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher, expectation
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import unpacked
from logicnet.tensors.plain import UNKNOWN


@dataclass(frozen=True)
class _Share:
    """A graph, and the jobs in which it covers its rows."""

    graph: Graph
    rows: np.ndarray
    pairs: dict[str, Tensor]
    jobs: list[Job]


class ApproximateTeacher(Teacher):
    """Rows that are linked go to the network whole. Other rows send it only their parts past the budget.

    Linked rows have one joint distribution. Its log Z, log probabilities and entropy are split evenly among them.
    """

    def __init__(self, engine: Engine, batch: Batch, use_kernel: bool) -> None:
        super().__init__(engine, batch, use_kernel)
        frame = batch
        self._links = {name: frame.pairs(name) for name in engine.links}
        ends = [pairs.flatten().cpu().numpy() // max(frame.length, 1) for pairs in self._links.values()]
        self._linked = np.unique(np.concatenate([np.empty(0, np.int64), *ends]))
        self.exact = not (len(self._linked) or engine.compiled.oversized)

    def _pairs(self) -> dict[str, Tensor]:
        return self._links

    @cached_property
    def _shares(self) -> list[_Share]:
        engine, frame = self.engine, self.batch
        others = np.setdiff1d(np.arange(frame.rows), self._linked)
        found = [(engine.linked, self._linked, self._links)] if len(self._linked) else []
        found += [(engine.oversized, others, {})] if engine.compiled.oversized and len(others) else []
        return [_Share(graph, rows, pairs, graph.jobs(frame, rows, pairs)) for graph, rows, pairs in found]

    @cached_property
    def _covered(self) -> Tensor:
        """[rows, 1, outputs]: what the network answers for."""
        covered = np.zeros((self.batch.rows, 1, len(self.engine.layout.outputs)), bool)
        for share in self._shares:
            covered[share.rows[:, None], 0, share.graph.outputs] = True
        return torch.tensor(covered, device=self.batch.device)

    def _rest(self, problem: CircuitInputs) -> CircuitInputs:
        """The problem with the network's outputs left unknown, so that their weight counts once."""
        if problem.known is None or not self.batch.rows:
            return problem
        known = problem.known.unflatten(0, (-1, self.batch.rows)).masked_fill(self._covered, UNKNOWN)
        return problem._replace(known=known.flatten(0, 1))

    def _weights_of(self, share: _Share, problem: CircuitInputs) -> Tensor:
        """[copies, weights]. NaN rows are given neutral weights here; the circuit's results carry their NaN."""
        literals = pytorch.literal_weights(problem).nan_to_num(0.0, neginf=-inf)
        return share.graph.weights(
            self.batch, literals, share.pairs, self.batch.facts, self.batch.strength, self.batch.weights
        )

    def _each_job(self, problem: CircuitInputs) -> Iterator[tuple[Job, Tensor]]:
        """Each job with its weights, [copies x instances, weights]."""
        for share in self._shares:
            weights = self._weights_of(share, problem)
            index = torch.from_numpy(np.concatenate([job.index.ravel() for job in share.jobs])).to(weights.device)
            pieces = weights[:, index].split([job.index.size for job in share.jobs], 1)
            for job, piece in zip(share.jobs, pieces, strict=True):
                yield job, piece.reshape(-1, job.index.shape[1])

    def _add_to_rows(self, exact: Tensor, results: list[tuple[Job, Tensor]]) -> Tensor:
        """Join the circuit's values [copies x rows] with each job's [copies x instances]."""
        if not results:
            return exact
        total = exact.reshape(-1, self.batch.rows)
        linked = torch.from_numpy(self._linked).to(total.device)
        total = total.index_copy(1, linked, torch.where(total[:, linked].isnan(), total[:, linked], 0))
        rows = torch.from_numpy(np.concatenate([job.rows.ravel() for job, _ in results])).to(total.device)
        sizes = [job.rows.shape[1] for job, _ in results]
        parts = [
            (v.reshape(len(total), -1) / n).repeat_interleave(n, 1) for (_, v), n in zip(results, sizes, strict=True)
        ]
        return total.index_add(1, rows, torch.cat(parts, 1).to(total)).flatten()

    def _log_z(self, problem: CircuitInputs, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
        jobs = list(self._each_job(problem))
        results = [(job, belief_propagation.estimate(job.network, weights)[0]) for job, weights in jobs]
        log_z = self._add_to_rows(super()._log_z(self._rest(problem))[0], results)
        log_z = pytorch.capped(log_z, problem.extras, *(weights for _, weights in jobs))
        return log_z if scale is None else log_z.sum() * scale, None if log_z.isfinite().all() else log_z.detach()

    def _entropy(self, problem: CircuitInputs) -> Tensor:
        results = []
        for job, weights in self._each_job(problem):
            log_z, flows = belief_propagation.estimate(job.network, weights)
            results.append((job, log_z - expectation(flows, weights)))
        self._checked(*self._log_z(problem))
        # The circuit leaves the outputs of an oversized part free. Fixing them takes their entropy out.
        known = torch.full_like(self._covered, UNKNOWN, dtype=torch.long).expand(-1, problem.length, -1)
        known = known if problem.known is None else problem.known
        unlinked = ~self._covered.all(2, keepdim=True) if len(self._linked) else True
        known = known.masked_fill(self._covered & unlinked, 0)
        return self._add_to_rows(super()._entropy(problem._replace(known=known)), results)

    def _marginals(self, problem: CircuitInputs) -> Answer:
        frame = self.batch
        exact, _, suspect = self.backend.marginals(self._rest(problem))
        self._checked(exact, suspect)
        if self.exact or not self._shares:
            return exact, None
        literals, results = int(np.sum(self.engine.layout.sizes)), []
        packed = exact.new_zeros(frame.rows * frame.length * literals)
        places, values = [], []
        for job, weights in self._each_job(problem):
            log_z, flows = belief_propagation.estimate(job.network, weights)
            flows = belief_propagation.refine(job.network, weights, flows)
            results.append((job, log_z.detach()))
            source, target = _literal_places(job, np.asarray(self.engine.layout.sizes))
            places.append(target.ravel())
            values.append(flows[:, torch.from_numpy(source).to(flows.device)].flatten())
        self._checked(exact, self._add_to_rows(exact.new_zeros(frame.rows), results))
        packed = packed.index_copy(
            0, torch.from_numpy(np.concatenate(places)).to(packed.device), torch.cat(values).to(packed)
        )
        found = unpacked(packed.view(frame.rows, frame.length, literals), *frame.packing(), 0)
        covered = self._covered.repeat_interleave(torch.tensor(self.engine.layout.sizes, device=frame.device), 2)
        found, covered = (frame.index.literals_to_columns(tensor) for tensor in (found, covered))
        exact = exact.reshape(found.shape)
        return torch.where(covered & ~exact.isnan(), found, exact).reshape(problem.logits.shape), None

    def _decode(self, count: int, best: bool) -> tuple[Tensor, Tensor]:
        """The network's `count` best assignments or samples [count, rows, time, outputs], and their log weights."""
        frame = self.batch
        found = np.zeros((count, frame.rows * frame.length * len(self.engine.layout.outputs)), np.int64)
        scores = np.zeros((count, frame.rows))
        with torch.no_grad():
            for job, weights in self._each_job(self.inputs):
                try:
                    values, weighed = belief_propagation.decode(job.network, weights, count, best)
                except GaveUp:
                    raise RuleError(
                        "The solver could neither find an output that obeys the hard rules nor prove that none does. "
                        "Make some of them soft."
                    ) from None
                found[:, job.cells] = values[..., job.sites]
                scores[:, job.rows] = weighed[..., None] / job.rows.shape[1]
        packed = (
            torch.from_numpy(found).to(frame.device).unflatten(1, (frame.rows, frame.length, self._covered.shape[2]))
        )
        totals = torch.from_numpy(scores).to(frame.device, frame.wide)
        return self._checked(unpacked(packed, *frame.packing(), UNKNOWN), totals[:1].flatten()), totals

    def _mode(self, inputs: CircuitInputs) -> Answer:
        return self._assignments(self._answered(*super()._mode(inputs)), None), None

    def _samples(self, inputs: CircuitInputs, count: int) -> Answer:
        return self._assignments(self._answered(*super()._samples(inputs, count)), count), None

    def _assignments(self, exact: Tensor, samples: int | None) -> Tensor:
        if self.exact or not exact.numel():
            return exact
        found = self._decode(1 if samples is None else samples, samples is None)[0]
        return torch.where(self._covered, found, exact.view_as(found)).flatten(0, 1)

    def _top(self, problem: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        if self.exact or not self.batch.rows:
            return super()._top(problem, k)
        found, scores = self._decode(k, True)
        # The circuit ranks the rest with the network's outputs held at their best, whose log p is then taken out.
        frame = self.batch
        fixed = found[0].masked_fill(~self._covered, UNKNOWN)
        known = fixed if problem.known is None else torch.where(self._covered, fixed, problem.known)
        rest, rest_scores = self.backend.top(problem._replace(known=known), k)
        sizes = torch.tensor(self.engine.layout.sizes, device=frame.device)
        chosen = pytorch.literal_weights(problem).gather(2, sizes.cumsum(0) - sizes + fixed.clamp(min=0))
        counted = chosen.masked_fill(fixed < 0, 0).sum((1, 2))
        counted[self._linked] = rest_scores[0, self._linked]
        pairs = pytorch.rank_pairs(k, frame.device)
        scores, index = (scores[pairs[:, 0]] + (rest_scores - counted)[pairs[:, 1]]).sort(
            dim=0, descending=True, stable=True
        )
        mine, theirs = (ranks[..., None, None] for ranks in pairs[index[:k]].unbind(-1))
        return torch.where(self._covered, found.take_along_dim(mine, 0), rest.take_along_dim(theirs, 0)), scores[:k]


def _literal_places(job: Job, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each value of a job's real sites, its place among the weights and in packed rows x time x literals."""
    position, output = np.divmod(job.cells, len(sizes))
    counts = sizes[output[0]]
    site = np.repeat(np.arange(len(counts)), counts)
    value = np.arange(len(site)) - (counts.cumsum() - counts)[site]
    first = position * sizes.sum() + (sizes.cumsum() - sizes)[output]
    return job.network.site_offset[job.sites][site] + value, first[:, site] + value
