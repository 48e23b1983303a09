"""The teacher q(y) = p(y) exp(-energy(y)) / Z, and every question that can be put to it."""

from collections.abc import Callable, Sequence
from functools import wraps
from math import inf, prod
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.backends.cpu import backend
from logicnet.errors import RuleError
from logicnet.teachers.engine import Engine
from logicnet.teachers.leaf_weights import Weights
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import UNKNOWN, BatchShape, Logits, read_assignment, read_logits, shaped_like

MAX_K = 10_000
Function = TypeVar("Function", bound=Callable[..., Any])


def no_compile(function: Function) -> Function:
    """Keep `torch.compile` out of a function. Unlike `torch.compiler.disable`, this costs nothing until then."""

    @wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():
            return torch.compiler.disable(function)(*args, **keywords)
        return function(*args, **keywords)

    return cast(Function, run)


def check_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise RuleError(f'reduction should be "mean", "sum" or "none"; got {reduction!r}.')
    return reduction


def reduce(losses: Tensor, reduction: str) -> Tensor:
    """The mean of an empty batch is zero."""
    if check_reduction(reduction) == "none":
        return losses
    return losses.sum() / (max(losses.numel(), 1) if reduction == "mean" else 1)


class TopK(NamedTuple):
    """`assignments` is [k, ...], best first. Where fewer than k are valid, the rest are -100 with log_probs -inf."""

    assignments: Tensor
    log_probs: Tensor


class Teacher:
    """A network's distribution p, reweighted by the rules (Hu et al., 2016, equation 4). Made by `Rules.teacher`.

    Each query is one pass over the circuit, made when it is asked for. A row whose givens or known outputs leave no
    valid output raises `Unsatisfiable`. A row with a NaN logit gives NaN values, and an error in place of an answer.
    """

    #: False where an approximation ran.
    exact = True

    def __init__(
        self,
        engine: Engine,
        logits: Logits,
        given: Given,
        mask: Any,
        known: Any,
        strength: Any,
        weights: Weights,
        use_kernel: bool,
    ) -> None:
        self._engine, self._logits, self._given = engine, logits, given
        self._strength, self._weights = strength, weights
        tensor = read_logits(engine.layout, logits)
        self._dtype = tensor.dtype
        tensor = tensor if tensor.itemsize >= 4 else tensor.float()
        self._frame = frame = BatchShape(engine.layout, tuple(tensor.shape)[:-1], tensor.device, mask)
        self._found_facts: dict[bool, Facts] = {}
        if given is not None or engine.givens.used:
            engine.givens.require_yes_or_no(frame, self._facts(True), engine.compiled.lowering.yes_or_no)
        extras = engine.pricing.log_weights(frame, lambda: self._facts(True), strength, weights, tensor.dtype)
        known = None if known is None else read_assignment(frame, known, "known")
        self._problem = CircuitInputs(engine.circuit, tensor, extras, frame.mask, known, frame.rows, frame.length)
        self._backend: Any = backend if use_kernel and backend.readable(tensor, extras) else pytorch

    @property
    @no_compile
    def log_partition(self) -> Tensor:
        """log E_p[exp(-energy)] for each row; with `known`, only outputs that agree with it count."""
        return self._checked(*self._log_z(self._problem)).reshape(self._frame.shape).to(self._dtype)

    @property
    @no_compile
    def marginals(self) -> Any:
        """q(label is true) and q(class has this value), shaped like the logits. Zero at masked positions."""
        return shaped_like(self._logits, self._engine.layout, self._marginals(refined=True).to(self._dtype))

    @property
    @no_compile
    def mode(self) -> Tensor:
        """The most probable assignment. Of tied ones it gives one, never a blend."""
        return self._shaped(self._assignments(None), ())

    @no_compile
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Independent assignments, [*sample_shape, ...], drawn with torch's random state."""
        shape = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        return self._shaped(self._assignments(prod(shape)), shape)

    @no_compile
    def topk(self, k: int) -> TopK:
        """The k most probable assignments of each row, and their log probabilities, which carry no gradient."""
        if not isinstance(k, int) or not 1 <= k <= MAX_K:
            raise RuleError(f"k should be a whole number from 1 to {MAX_K:,}; got {k!r}.")
        with torch.no_grad():
            log_z = self._answered(*self._log_z(self._wide_problem()))
            found, scores = self._top(k)
        found = found.masked_fill((scores == -inf)[..., None, None], UNKNOWN)
        log_probs = (scores - log_z).clamp(max=0).reshape(k, *self._frame.shape)
        return TopK(self._shaped(found, (k,)), log_probs.to(self._dtype))

    @no_compile
    def log_prob(self, assignment: Any) -> Tensor:
        """log q of assignments, which may have further leading axes; -inf for one that breaks a hard rule.

        Outputs that are -100 are summed over.
        """
        return self._log_prob(assignment, None).to(self._dtype)

    @no_compile
    def entropy(self) -> Tensor:
        """The entropy of q for each row, in nats."""
        entropy = self._entropy(self._wide_problem())
        return entropy.clamp(min=0).reshape(self._frame.shape).to(self._dtype)

    # What the losses use.

    def _semantic_loss(self, reduction: str) -> Tensor:
        if check_reduction(reduction) == "none":
            return 0 - self.log_partition
        loss = self._checked(*self._log_z(self._problem, -1 / (self._frame.rows or 1) if reduction == "mean" else -1.0))
        return loss if loss.dtype == self._dtype else loss.to(self._dtype)

    def _log_prob(self, assignment: Any, required: str | None) -> Tensor:
        """`required` names the argument, if an assignment that breaks a hard rule is an error."""
        frame, problem = self._frame, self._problem
        known = read_assignment(frame, assignment, required or "assignment", samples=not required)
        lead, clash = known.shape[:-3], None
        if problem.known is not None:
            clash = ((known != problem.known) & (known >= 0) & (problem.known >= 0)).flatten(-2).any(-1)
            known = torch.where(known >= 0, known, problem.known)
        log_z = self._checked(*self._log_z(problem))
        problem = problem._replace(known=known.flatten(0, -3), rows=lead.numel() * frame.rows)
        joint, suspect = self._log_z(problem)
        if required:
            self._checked(joint, suspect, problem=problem, known=required)
        result = joint.reshape(*lead, frame.rows) - log_z
        result = result - result.detach().clamp(min=0)
        return (result if clash is None else result.masked_fill(clash, -inf)).reshape((*lead, *frame.shape))

    # What an approximation replaces. Each works on flat rows.

    def _log_z(self, problem: CircuitInputs, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
        return self._backend.log_partition(problem, scale)

    def _marginals(self, refined: bool) -> Tensor:
        marginals, _, suspect = self._backend.marginals(self._problem)
        return self._checked(marginals, suspect)

    def _assignments(self, samples: int | None) -> Tensor:
        problem = self._problem if samples is None else self._problem._replace(rows=samples * self._frame.rows)
        return self._answered(*self._backend.assignment(problem, samples is not None))

    def _top(self, k: int) -> tuple[Tensor, Tensor]:
        return self._ranked(self._problem, k)

    def _ranked(self, problem: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        if self._backend is pytorch:
            return pytorch.top(problem, k)
        from logicnet.backends.cpu import topk

        return topk.top(problem, k)

    def _entropy(self, problem: CircuitInputs) -> Tensor:
        marginals, flows, suspect = self._backend.marginals(problem, True)
        self._checked(marginals, suspect)
        weights = pytorch.literal_weights(problem)
        shares = pytorch.literal_marginals(problem.circuit, marginals.reshape(*weights.shape[:2], marginals.shape[-1]))
        expected = expectation(shares * self._frame.kept()[..., None], weights) + expectation(flows, problem.extras)
        return self._backend.log_partition(problem)[0] - expected

    def _facts(self, packed: bool) -> Facts:
        if packed not in self._found_facts:
            self._found_facts[packed] = self._engine.givens.facts(
                self._frame, self._given, packed=packed, intervals=True
            )
        return self._found_facts[packed]

    def _pairs(self) -> dict[str, Tensor]:
        return {}

    def _shaped(self, assignments: Tensor, lead: tuple[int, ...]) -> Tensor:
        layout = self._engine.layout
        return assignments.reshape((*lead, *self._frame.grid, *[len(layout.outputs)] * (not layout.single_class)))

    def _wide_problem(self) -> CircuitInputs:
        """For results that are the small difference of two log weights, which are large when the logits are."""
        problem, wide = self._problem, self._frame.wide
        return problem._replace(logits=problem.logits.to(wide), extras=problem.extras.to(wide))

    def _answered(self, result: Tensor, suspect: Tensor | None) -> Tensor:
        """As `_checked`, but NaN logits are an error too."""
        if suspect is not None and suspect.isnan().any():
            row = int(suspect.isnan().nonzero()[0]) % self._frame.rows
            raise RuleError(f"The logits of {self._frame.item(row)} hold NaN, so it has no answer.")
        return self._checked(result, suspect)

    def _checked(
        self, result: Tensor, suspect: Tensor | None, problem: CircuitInputs | None = None, known: str = "known outputs"
    ) -> Tensor:
        """`result`, unless `suspect`, each row's log Z, shows that one has no valid output."""
        if suspect is None:
            return result
        frame, problem = self._frame, problem or self._problem
        if (suspect == -inf).any():
            from logicnet.teachers.conflicts import explain_row

            row = int((suspect == -inf).nonzero()[0]) % frame.rows
            cause = known if problem.known is not None and (problem.known[row] >= 0).any() else None
            raise explain_row(
                self._engine, frame, row, pytorch.literal_weights(problem), self._pairs(), self._facts, cause
            )
        return result


def expectation(shares: Tensor, log_weights: Tensor) -> Tensor:
    """The sum of share x log weight over all axes but the first. What is impossible has no share, and adds nothing."""
    return (shares * log_weights.masked_fill(log_weights == -inf, 0)).flatten(1).sum(1)
