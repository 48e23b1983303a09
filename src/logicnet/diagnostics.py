"""Why rules help a network or fail to.

The arguments are those of `Rules`. All is computed in float64, and no result has a gradient.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, read_logits, target_mask, widest_float
from logicnet.tensors.layout_index import on_device
from logicnet.tensors.rule_weights import Weights, per_row

LANCZOS_STEPS = 40
FLAT = 1e-6  # the derivative in the logits below which a penalty teaches nothing
VIOLATED = 1e-3  # the penalty above which a grounding counts as broken
DIFFERENCE_STEP = 1e-5


def _wide(rules: Rules, logits: Logits) -> Tensor:
    """A detached copy in the widest float."""
    tensor = read_logits(rules.layout, logits)
    return tensor.detach().to(widest_float(tensor.device), copy=True)


def _noise_like(tensor: Tensor) -> Tensor:
    """The same on every call and device, and drawn without moving torch's random state."""
    return torch.randn(tensor.shape, dtype=tensor.dtype, generator=torch.Generator().manual_seed(0)).to(tensor.device)


def spectral_radius(
    rules: Rules,
    logits: Logits,
    imitation: float,
    given: Given = None,
    mask: TensorLike | None = None,
    strength: TensorLike = 1.0,
    weights: Weights = None,
) -> Tensor:
    """By how much one round of teaching can enlarge a small change in the student. Above 1 is unstable.

    In a round the student's probabilities become (1 - π) x target + π x the teacher's marginals, as they would if it
    fitted `DistillationLoss` perfectly. The Jacobian is π Cov_q Cov_p⁻¹; Lanczos's method finds its largest
    eigenvalue, in at most 40 derivatives of the marginals.

    Args:
        imitation: π, which is 1 for a row with no target.

    Returns:
        A value for each row, [...].

    >>> spectral_radius(Rules("label a, b; a <-> b"), torch.zeros(2), imitation=1.0).round(decimals=4).item()
    2.0
    """
    if not 0 <= imitation <= 1:
        raise RuleError(f"The imitation weight should lie in [0, 1]; got {imitation}.")
    if rules.engine.links:
        raise RuleError("The spectral radius is found for each row on its own, so it serves no link.")
    with torch.inference_mode(False), torch.enable_grad():
        batch = rules.batch(_wide(rules, logits), mask=mask)
        columns = batch.columns()
        # Scaling both sides by Cov_p's diagonal to the power of -1/2 makes the Jacobian symmetric.
        log_false = functional.logsigmoid(-columns).masked_fill(~on_device(batch.index.is_label, columns), 0)
        log_variance = batch.index.log_probs(columns) + log_false
        scale = batch.without_unread((-log_variance.clamp(min=-25) / 2).exp()).flatten(1)
        point = columns.reshape(batch.logits.shape).detach().requires_grad_()
        marginals = rules.teacher(point, given, mask, None, strength, weights).marginals

        def times(vector: Tensor) -> Tensor:
            # As a scalar, since `grad_outputs` makes torch import SymPy, which takes longer than all of this.
            projection = (marginals * (scale * vector).view_as(marginals).detach()).sum()
            (image,) = torch.autograd.grad(projection, point, retain_graph=True)
            return scale * image.reshape(scale.shape)

        largest = _largest_eigenvalue(times, _noise_like(scale))
    return (imitation * largest).reshape(batch.shape)


def _largest_eigenvalue(times: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """Lanczos's method on a symmetric matrix for each row, which `times` applies to vectors like `start`."""
    rows, size = start.shape
    steps = max(min(LANCZOS_STEPS, size), 1)
    basis = start.new_empty(rows, steps, size)
    projected = start.new_zeros(rows, steps, steps)  # `eigvalsh` reads only the lower triangle
    latest = functional.normalize(start)
    for step in range(steps):
        basis[:, step] = latest
        spanned = basis[:, : step + 1]
        image = times(latest)
        rest = image[:, None]
        for _ in range(2):  # orthogonalising once leaves rounding errors that grow
            overlaps = rest @ spanned.mT
            projected[:, step, : step + 1] += overlaps[:, 0]
            rest = rest - overlaps @ spanned
        length = rest.norm(dim=2)
        latest = torch.where(length > 1e-9 * image.norm(dim=1, keepdim=True), rest[:, 0] / length, 0)
    largest = torch.linalg.eigvalsh(projected.nan_to_num(0.0))[:, -1]
    return largest.masked_fill(~projected[:, 0, 0].isfinite(), torch.nan)


def sensitivity(
    rules: Rules,
    logits: Logits,
    y: TensorLike | None = None,
    given: Given = None,
    mask: TensorLike | None = None,
    strength: TensorLike = 1.0,
    weights: Weights = None,
) -> Tensor:
    """d log q(y) / d weight: -strength x (y's violation - its mean under q). Zero for a hard rule.

    Summed over labelled rows, a value below zero says that the labels want a lower weight.

    Args:
        y: An assignment, by default the mode. Its unknown outputs are summed over.

    Returns:
        [..., rules].

    >>> sensitivity(Rules("label a; @ 2: a"), torch.zeros(1), [0]).round(decimals=4).tolist()
    [-0.8808]
    """
    logits = _wide(rules, logits)
    if y is None:
        y = rules.predict(logits, given, mask, None, strength, weights)
    else:
        mask = target_mask(rules.layout, y, mask)
    usual = rules.expected_violations(logits, given, mask, None, strength, weights)
    own = rules.expected_violations(logits, given, mask, y, strength, weights)
    batch = rules.batch(logits)
    scale = per_row(batch, strength, "strength").detach().expand(batch.rows, 1)
    return (usual - own) * scale.reshape(*batch.shape, 1)


@torch.no_grad()
def teacher_gap(
    rules: Rules,
    logits: Logits,
    given: Given = None,
    mask: TensorLike | None = None,
    strength: TensorLike = 1.0,
    weights: Weights = None,
) -> Tensor:
    """KL(q, p) in nats: what is lost if the student is deployed without the rules.

    Returns:
        A value for each row, [...]. Linked rows have one joint distribution, so only the sum over them means anything.

    >>> teacher_gap(Rules("label a, b; a -> b"), torch.zeros(2)).round(decimals=4).item()  # log 4/3
    0.2877
    """
    arguments = (_wide(rules, logits), given, mask, None, strength, weights)
    batch = rules.batch(*arguments)
    if rules.has_hidden:  # the energy is then no function of the visible outputs
        teacher = rules.teacher(*arguments)
        columns = batch.columns()
        marginals = batch.without_unread(teacher.column_marginals().reshape(columns.shape))
        cross_entropy = batch.index.cross_entropy(columns, marginals, batch.cells(rules.width).to(columns))
        return cross_entropy.sum(1).reshape(batch.shape) - teacher.entropy()
    violations = rules.expected_violations(*arguments).reshape(batch.rows, len(rules.names))
    energy = (batch.rule_weights() * violations).sum(1).reshape(batch.shape)
    gap = rules.semantic_loss(*arguments, reduction="none") - energy
    return gap if rules.engine.links else gap.clamp(min=0)


@dataclass(frozen=True)
class FlatRegions:
    """What `flat_share` finds. A satisfied rule may well be flat; a stuck one can teach nothing.

    Attributes:
        flat: For each rule, the share of its groundings whose fuzzy loss has no gradient.
        stuck: The share of those that are flat although they are violated.
    """

    flat: Tensor
    stuck: Tensor


@torch.no_grad()
def flat_share(
    rules: Rules,
    logits: Logits,
    logic: str | Mapping[str, str] = "lukasiewicz",
    given: Given = None,
    mask: TensorLike | None = None,
) -> FlatRegions:
    """Where `fuzzy_loss` has no gradient, over all rows. A rule about every position of a sequence counts once a row.

    >>> flat_share(Rules("label a, b; a and b"), torch.tensor([[-2.0, -2.0], [2.0, 2.0]])).stuck
    tensor([0.5000])
    """
    from logicnet.losses.penalties.penalty import Penalties

    # Each grounding becomes a hard rule of its own, so that it has its own loss.
    groundings = [replace(grounding, rule=i) for i, grounding in enumerate(rules.lowered_groundings)]
    owners = [grounding.rule for grounding in rules.lowered_groundings]
    hard_rules = [replace(rules.document.rules[owner], weight=None) for owner in owners]
    penalty = Penalties(hard_rules, groundings, rules.givens, use_kernel=False).fuzzy(logic)

    # The loss changes along a random direction wherever it does along any.
    point = _wide(rules, logits)
    step = DIFFERENCE_STEP * _noise_like(point)
    before = Batch(hard_rules, rules.givens, point - step, given, mask)
    after = Batch(hard_rules, rules.givens, point + step, given, mask)
    losses = penalty(before, by_rule=True)
    flat = (penalty(after, by_rule=True) - losses).abs() <= 2 * DIFFERENCE_STEP * FLAT

    owner = torch.tensor(owners, dtype=torch.long, device=point.device)
    counts = owner.bincount(minlength=len(rules.names)) * before.rows

    def share_by_rule(flags: Tensor) -> Tensor:
        by_grounding = flags.reshape(before.rows, len(groundings)).sum(0)
        return torch.zeros_like(counts).index_add(0, owner, by_grounding) / counts.clamp(min=1)

    return FlatRegions(flat=share_by_rule(flat), stuck=share_by_rule(flat & (losses > VIOLATED)))


@dataclass(frozen=True)
class CircuitCost:
    """What `circuit_cost` finds.

    Attributes:
        groundings: The rules, once their variables are filled in.
        parts: The sets of outputs that no rule ties to each other.
        largest_part: In outputs.
        nodes: Of the circuit.
        products: The multiplications of one pass, for each row or position. A loss and its gradient take about three
            times as many.
        approximated: The names of the rules that are linked, or in a part past the budget.
    """

    groundings: int
    parts: int
    largest_part: int
    nodes: int
    products: int
    approximated: tuple[str, ...]


def circuit_cost(rules: Rules) -> CircuitCost:
    """The size of the compiled rules.

    >>> cost = circuit_cost(Rules("label x[4], y[2]; exactly(1, x); y[0] -> y[1]"))
    >>> cost.parts, cost.largest_part, cost.approximated
    (2, 4, ())
    """
    engine = rules.engine
    compiled = engine.compiled
    outputs = len(rules.layout.outputs)  # a part's variables also count conditions on the givens, which follow these
    part_sizes = [sum(variable < outputs for variable in part.variables) for part in compiled.parts]
    left_out = {rule for part in compiled.oversized for rule, _ in part.constraints}
    left_out |= {grounding.rule for groundings in engine.links.values() for grounding in groundings}
    return CircuitCost(
        groundings=len(rules.groundings),
        parts=len(compiled.parts),
        largest_part=max(part_sizes, default=0),
        nodes=int(engine.circuit.step.runs[:, 1].sum()),
        products=engine.circuit.terms,
        approximated=tuple(rules.document.rules[rule].title for rule in sorted(left_out)),
    )
