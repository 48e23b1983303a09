"""The teacher q(y) = p(y) exp(-energy(y)) / Z, and every question that can be put to it."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from logicnet._compat import kernel_may_read, no_compile, refuse_tracing
from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, Backend, CircuitInputs
from logicnet.backends.cpu import backend as cpu
from logicnet.errors import RuleError, Unsatisfiable
from logicnet.teachers.engine import Engine
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import Assignment, read_assignment
from logicnet.tensors.masked_logits import EXTREME, FLOOR, LEAST_SHRUNK, has_extreme, shrunken
from logicnet.tensors.plain import UNKNOWN
from logicnet.tensors.reduction import check_reduction, reduce

MAX_K = 10_000
Query = Callable[[CircuitInputs], Answer]


class TopK(NamedTuple):
    """The result of `Teacher.topk`, best first. Where fewer than k are valid, the rest are -100 with log_probs -inf.

    Attributes:
        assignments: [k, ...], each shaped like the mode.
        log_probs: [k, *batch].
    """

    assignments: Any
    log_probs: Tensor


class Teacher:
    """A network's distribution p, reweighted by the rules (Hu et al., 2016, equation 4). Made by `Rules.teacher`.

    Each query is one pass over the circuit, made when it is asked for. A row whose givens or known outputs leave no
    valid output raises `Unsatisfiable`. A row with a NaN logit gives NaN values, and an error in place of an answer.

    Another kind of teacher overrides the hooks, from `_log_z` to `_error`, and inherits the queries.

    Attributes:
        exact: False where an approximation runs.
        engine: The compiled rules.
        batch: The checked arguments. Those of another device are on the CPU, unless the rules' `backend` is "torch".
        inputs: The same, as the circuit reads them.
        backend: What walks the circuit.

    >>> import logicnet as ln
    >>> q = ln.Rules("label bird, animal; bird -> animal").teacher(torch.zeros(2))
    >>> q.marginals, q.log_partition.exp()
    (tensor([0.3333, 0.6667]), tensor(0.7500))
    """

    exact = True
    # Whether log Z is the circuit's alone, so that the kernel may take a whole loss in one step.
    _log_z_is_circuits = True

    def __init_subclass__(cls) -> None:
        cls._log_z_is_circuits = cls._log_z is Teacher._log_z

    def __init__(self, engine: Engine, batch: Batch, use_kernel: bool) -> None:
        self.engine = engine
        self.batch = batch
        logits = batch.logits
        readable = kernel_may_read(logits)
        if not readable:
            refuse_tracing("The teacher")
        extras = engine.leaf_weigher.log_weights(batch, use_kernel)
        has_givens = batch.given is not None or engine.givens.used
        if has_givens and (engine.compiled.yes_or_no or not batch.givens_checked):
            engine.givens.require_yes_or_no(batch, batch.given_table(), engine.compiled.yes_or_no)
        if engine.circuit.extras:
            readable = readable and kernel_may_read(extras)
        self.backend: Backend = cpu if use_kernel and readable else pytorch
        fields = (engine.circuit, logits, extras, batch.mask, batch.known, batch.rows, batch.length)
        self.inputs = self._raw_inputs = tuple.__new__(CircuitInputs, fields)  # the constructor takes twice as long
        # Only a circuit can tell afterwards whether a row had to take a masked value.
        if not engine.exact:
            self.inputs = self._with_masks_shrunk()

    @property
    def batch_shape(self) -> torch.Size:
        """The leading axes of the logits, without time: the shape of `log_partition`."""
        return torch.Size(self.batch.shape)

    @property
    def event_shape(self) -> torch.Size:
        """The shape of one row's assignment: time for a sequence, and then the outputs, unless there is one class."""
        layout = self.batch.layout
        time = self.batch.grid[len(self.batch.shape) :]
        return torch.Size(time if layout.single_class else (*time, len(layout.outputs)))

    @property
    @no_compile
    def log_partition(self) -> Tensor:
        """log E_p[exp(-energy)] for each row, [*batch]. With `known`, only outputs that agree with it count."""
        return self.batch.result(self.batch.unflattened(self._log_partition(None)))

    @property
    @no_compile
    def marginals(self) -> Any:
        """q(label is true) and q(class has this value), shaped like the logits: a tensor, or a dict of them.

        They are zero at masked positions.
        """
        return self.batch.like_logits(self._checked(*self._precisely(self._marginals)))

    @property
    @no_compile
    def mode(self) -> Any:
        """The most probable assignment, [*batch, *event]. Of tied ones it gives one, never a blend.

        With row outputs beside sequences, it and every other assignment is a dict by output, as the logits were.
        """
        return self._shaped(self._answered(*self._precisely(self._mode)), ())

    @property
    @no_compile
    def error(self) -> Tensor:
        """The largest error of a marginal, as estimated for each row, [*batch]. Zero where the teacher is exact.

        >>> import logicnet as ln
        >>> ln.Rules("label a, b; a -> b").teacher(torch.zeros(3, 2)).error
        tensor([0., 0., 0.])
        """
        return self.batch.result(self.batch.unflattened(self._error()))

    @no_compile
    def sample(self, sample_shape: Sequence[int] | int = ()) -> Any:
        """Independent assignments, [*sample_shape, *batch, *event], drawn with torch's random state.

        >>> import logicnet as ln
        >>> ln.Rules("label a, b; a and not b").teacher(torch.zeros(2)).sample((3,)).tolist()
        [[1, 0], [1, 0], [1, 0]]
        """
        shape = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        answer = self._precisely(lambda inputs: self._samples(inputs, prod(shape)))
        return self._shaped(self._answered(*answer), shape)

    @no_compile
    def topk(self, k: int) -> TopK:
        """The k most probable assignments of each row, and their log probabilities, which carry no gradient.

        >>> import logicnet as ln
        >>> ln.Rules("label a, b; a -> b").teacher(torch.tensor([2.0, -1.0])).topk(2).assignments.tolist()
        [[1, 1], [0, 0]]
        """
        if not isinstance(k, int) or not 1 <= k <= MAX_K:
            raise RuleError(f"k should be a whole number from 1 to {MAX_K:,}; got {k!r}.")
        with torch.no_grad():
            inputs = self.precise_inputs()
            log_z = self._answered(*self._log_z(inputs))
            found, log_weights = self._top(inputs, k)
            log_probs = (log_weights - log_z).clamp(max=0)
            if _is_masked(log_probs, FLOOR).any() and self._has_extreme():
                raw = _widened(self._raw_inputs, self.batch.wide)
                log_probs = _with_true_size(log_probs, self._top(raw, k)[1] - self._log_z(raw)[0])
        found = found.masked_fill((log_weights == -inf)[..., None, None], UNKNOWN)
        return TopK(self._shaped(found, (k,)), self.batch.result(log_probs.reshape(k, *self.batch.shape)))

    @no_compile
    def log_prob(self, assignment: Assignment) -> Tensor:
        """log q of assignments; -inf for one that breaks a hard rule.

        Args:
            assignment: [..., *batch, *event]. Outputs that are -100 are summed over.

        Returns:
            [..., *batch].

        >>> import logicnet as ln
        >>> ln.Rules("label a, b; a -> b").teacher(torch.zeros(2)).log_prob([[1, 0], [0, -100]]).exp()
        tensor([0.0000, 0.6667])
        """
        known = read_assignment(self.batch, assignment, "assignment", samples=True)
        return self.batch.result(self._log_prob(known, None))

    @no_compile
    def entropy(self) -> Tensor:
        """The entropy of q for each row in nats, [*batch].

        >>> import logicnet as ln
        >>> ln.Rules("label a, b; a -> b").teacher(torch.zeros(2)).entropy()  # log 3
        tensor(1.0986)
        """
        inputs = self.precise_inputs()
        self._checked(*self._log_z(inputs))
        entropy = self._entropy(inputs)
        return self.batch.result(self.batch.unflattened(entropy.clamp(min=0)))

    # What the losses use.

    def semantic_loss(self, reduction: str) -> Tensor:
        """-log Z, reduced. A back end takes the sum itself, which saves autograd a step."""
        batch = self.batch
        by_row = False
        scale = -1.0
        if reduction == "mean":
            scale /= batch.rows or 1
        else:
            by_row = check_reduction(reduction) == "none"
        if self.backend is cpu and self._log_z_is_circuits:
            loss, unusual = cpu.scaled_log_z(self.inputs, None, scale, by_row)
            if unusual is None:
                return batch.result(batch.unflattened(loss) if by_row else loss)
        if by_row:
            return 0 - self.log_partition  # unlike negation, this never gives -0.0
        return batch.result(self._log_partition(scale))

    def conditional_loss(self, targets: Assignment, reduction: str) -> Tensor:
        """-log q(targets), reduced. Targets that break a hard rule raise `Unsatisfiable`."""
        batch = self.batch
        return batch.result(self.target_loss(read_assignment(batch, targets, "targets"), reduction))

    def target_loss(self, targets: Tensor, reduction: str) -> Tensor:
        """The same for targets from `read_assignment`, before it is made a `Batch.result`."""
        batch = self.batch
        by_row = check_reduction(reduction) == "none"
        if self.backend is cpu and self._log_z_is_circuits and batch.known is None:
            scale = 1 / (batch.rows or 1) if reduction == "mean" else 1.0
            loss, unusual = cpu.scaled_log_z(self.inputs, targets, scale, by_row)
            if unusual is None:
                return batch.unflattened(loss) if by_row else loss
        return reduce(0 - self._log_prob(targets, "targets"), reduction)

    def column_marginals(self) -> Tensor:
        """The marginals as one tensor [*grid, width], in float32 or float64."""
        return self.batch.at_home(self._checked(*self._precisely(self._marginals)))

    def precise_inputs(self) -> CircuitInputs:
        """`inputs` for results that are the small difference of two large log weights: float64, with masks shrunk."""
        return _widened(self._with_masks_shrunk(), self.batch.wide)

    def precise_log_partition(self) -> Tensor:
        """log Z at `precise_inputs`, [*batch]. Only its difference from another such means anything."""
        return self.batch.unflattened(self._checked(*self._log_z(self.precise_inputs())))

    # The hooks. Each works on flat rows, and leaves it to the queries to raise for a row that has no answer.

    def _log_z(self, inputs: CircuitInputs, scale: float | None = None) -> Answer:
        """As `Backend.log_partition`. `inputs` may know more outputs than the batch, and repeat its rows."""
        return self.backend.log_partition(inputs, scale)

    def _marginals(self, inputs: CircuitInputs) -> Answer:
        """The marginals, shaped like `inputs.logits`."""
        marginals, _, unusual = self.backend.marginals(inputs)
        return marginals, unusual

    def _mode(self, inputs: CircuitInputs) -> Answer:
        """[rows, length, outputs]."""
        return self.backend.assignment(inputs, False)

    def _samples(self, inputs: CircuitInputs, count: int) -> Answer:
        """[count x rows, length, outputs]."""
        return self.backend.assignment(inputs._replace(rows=count * inputs.rows), True)

    def _top(self, inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        """As `Backend.top`."""
        return self.backend.top(inputs, k)

    def _entropy(self, inputs: CircuitInputs) -> Tensor:
        """[rows]: log Z less the expected log weight."""
        marginals, flows, _ = self.backend.marginals(inputs, True)
        assert flows is not None
        columns = marginals.reshape(inputs.rows, inputs.length, marginals.shape[-1])
        shares = self.batch.index.columns_to_literals(columns)
        if inputs.mask is not None:
            shares = shares.masked_fill(~inputs.mask[..., None], 0)
        expected = expectation(shares, pytorch.literal_weights(inputs)) + expectation(flows, inputs.extras)
        return self.backend.log_partition(inputs)[0] - expected

    def _error(self) -> Tensor:
        """[rows]."""
        return self.batch.logits.new_zeros(self.batch.rows)

    # Masked logits: see tensors/masked_logits.py.

    def _has_extreme(self) -> bool:
        return has_extreme(self.batch.logits)

    def _with_masks_shrunk(self) -> CircuitInputs:
        """`inputs`, in the widest float and with `shrunken` logits if some are extreme."""
        batch = self.batch
        if self.inputs is not self._raw_inputs or not self._has_extreme():
            return self.inputs
        heaviest = torch.nn.functional.pad(batch.rule_weights().detach(), (0, 1)).amax(1, keepdim=True)
        energy = heaviest * len(self.engine.groundings) * batch.length
        logits = batch.columns().flatten(1).to(batch.wide)
        if self.engine.links:  # linked rows weigh their masks against each other
            logits = logits.reshape(1, -1)
            energy = energy.amax(0, keepdim=True) * batch.rows
        if has_extreme(logits, LEAST_SHRUNK):  # which is cheaper than the sort
            logits = shrunken(logits, energy)
        logits = logits.reshape(batch.logits.shape)
        return self.inputs._replace(logits=logits, extras=self.inputs.extras.to(batch.wide))

    def _precisely(self, query: Query) -> Answer:
        """The answer, found again with the masks shrunk if some row had to take a masked value."""
        answer = query(self.inputs)
        if answer[1] is not None and _is_masked(answer[1], EXTREME).any():
            shrunk = self._with_masks_shrunk()
            if shrunk is not self.inputs:
                return query(shrunk)
        return answer

    def _log_partition(self, scale: float | None) -> Tensor:
        """log Z by row, or `scale` times their sum. Shrunken masks give its gradient, and the raw ones its value."""
        shrunk = self.inputs
        if shrunk is self._raw_inputs:
            log_z, unusual = self._log_z(shrunk, scale)
            if unusual is None:
                return log_z
            self._checked(log_z, unusual)
            shrunk = self._with_masks_shrunk()
            if shrunk is self._raw_inputs:
                return log_z
        log_z = self._checked(*self._log_z(shrunk))
        if _is_masked(log_z, FLOOR).any():
            with torch.no_grad():
                raw = self._log_z(_widened(self._raw_inputs, self.batch.wide))[0]
            log_z = _with_true_size(log_z, raw)
        return log_z if scale is None else log_z.sum() * scale

    def _log_prob(self, known: Tensor, required: str | None) -> Tensor:
        """log q of `known`, [..., rows, length, outputs]. `required` names it, if it has to obey the hard rules."""
        batch = self.batch
        lead = known.shape[:-3]
        clash = None
        if batch.known is not None:
            clash = ((known != batch.known) & (known >= 0) & (batch.known >= 0)).flatten(-2).any(-1)
            known = torch.where(known >= 0, known, batch.known)
        all_known = known.flatten(0, -3)

        def log_ratio(inputs: CircuitInputs) -> Answer:
            log_z = self._checked(*self._log_z(inputs))
            narrowed = inputs._replace(known=all_known, rows=len(all_known))
            joint, unusual = self._log_z(narrowed)
            if required:
                self._checked(joint, unusual, narrowed, required)
            joint = joint.reshape(*lead, batch.rows)
            # An assignment that breaks a hard rule says nothing of whether its row has to take a masked value.
            if unusual is not None:
                unusual = torch.where(joint > -inf, joint, log_z).detach()
            return joint - log_z, unusual

        result, unusual = self._precisely(log_ratio)
        may_be_shrunk = unusual is not None or self.inputs is not self._raw_inputs
        if may_be_shrunk and _is_masked(result, FLOOR).any() and self._has_extreme():
            with torch.no_grad():
                raw = log_ratio(_widened(self._raw_inputs, batch.wide))[0]
            result = _with_true_size(result, raw)
        result = result - result.detach().clamp(min=0)  # rounding must not take it above zero
        if clash is not None:
            result = result.masked_fill(clash, -inf)
        return result.reshape((*lead, *batch.shape))

    # Shapes and errors.

    def _shaped(self, assignments: Tensor, lead: tuple[int, ...]) -> Any:
        layout = self.batch.layout
        shape = (*lead, *self.batch.grid)
        if not layout.single_class:
            shape += (len(layout.outputs),)
        return self.batch.as_answer(assignments.reshape(shape))

    def _answered(self, result: Tensor, log_z: Tensor | None) -> Tensor:
        """As `_checked`, but NaN logits are an error too."""
        if log_z is not None and log_z.isnan().any():
            row = int(log_z.isnan().nonzero()[0]) % self.batch.rows
            raise RuleError("The logits of ", self.batch.row(row), " hold NaN, so it has no answer.")
        return self._checked(result, log_z)

    def _checked(
        self, result: Tensor, log_z: Tensor | None, inputs: CircuitInputs | None = None, known: str = "known outputs"
    ) -> Tensor:
        """The first half of an `Answer`, unless the second shows a row with no valid output.

        `inputs` is what was asked about, if not the batch itself, and `known` names what fixed outputs in it.
        """
        if log_z is None or not (log_z == -inf).any():
            return result
        inputs = inputs or self.inputs
        row = int((log_z == -inf).nonzero()[0]) % self.batch.rows
        has_known = inputs.known is not None and bool((inputs.known[row] >= 0).any())
        raise self._explained(inputs, row, known if has_known else None)

    def _explained(self, inputs: CircuitInputs, row: int, known: str | None) -> Unsatisfiable:
        from logicnet.teachers.conflicts import explain_row

        return explain_row(self.engine, self.batch, row, pytorch.literal_weights(inputs), known)


def _widened(inputs: CircuitInputs, dtype: torch.dtype) -> CircuitInputs:
    return inputs._replace(logits=inputs.logits.to(dtype), extras=inputs.extras.to(dtype))


def _is_masked(log_weights: Tensor, size: float) -> Tensor:
    """Which log weights are possible, but low enough to hold a masked logit of this size."""
    return (log_weights < -size) & (log_weights > -inf)


def _with_true_size(shrunk: Tensor, raw: Tensor) -> Tensor:
    """Log weights from shrunken logits, with the `raw` value wherever they hold a mask. The gradient stays."""
    # The raw difference of two masks may have lost all its digits, and shrinking only ever raises a value.
    correction = (raw - shrunk.detach()).clamp(max=0)
    return shrunk + torch.where(_is_masked(shrunk, FLOOR), correction, 0)


def expectation(shares: Tensor, log_weights: Tensor) -> Tensor:
    """The sum of share x log weight over all axes but the first. What is impossible has no share, and adds nothing.

    >>> expectation(torch.tensor([[1.0, 0.0]]), torch.tensor([[-2.0, -inf]]))
    tensor([-2.])
    """
    return (shares * log_weights.masked_fill(log_weights == -inf, 0)).flatten(1).sum(1)
