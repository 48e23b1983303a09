"""Why rules help a network or fail to. The arguments are the teacher's, and no result has a gradient."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import BatchShape, Logits, read_logits, target_mask
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.rule_weights import Weights, per_row, rule_weights

LANCZOS_STEPS = 40
FLAT = 1e-6  # the slope in the logits below which a penalty teaches nothing


def _wide(rules: Rules, logits: Logits, mask: Any) -> tuple[Tensor, BatchShape]:
    tensor = read_logits(rules.layout, logits)
    frame = BatchShape(rules.layout, tuple(tensor.shape[:-1]), tensor.device, mask)
    return tensor.detach().to(frame.wide, copy=True), frame


def spectral_radius(
    rules: Rules,
    logits: Logits,
    imitation: float,
    given: Given = None,
    mask: Any = None,
    strength: Any = 1.0,
    weights: Weights = None,
) -> Tensor:
    """For each row, by how much one round of teaching can enlarge a small change in the student. Above 1 is unstable.

    In a round the student's probabilities become (1 - π) x target + π x the teacher's marginals, as they would if it
    fitted `DistillationLoss` perfectly. `imitation` is π, and is 1 for a row with no target. The Jacobian is
    π Cov_q Cov_p⁻¹; Lanczos's method finds its largest eigenvalue, in at most 40 derivatives of the marginals.
    """
    if not 0 <= imitation <= 1:
        raise RuleError(f"The imitation weight should lie in [0, 1]; got {imitation}.")
    if rules.engine.links:
        raise RuleError("The spectral radius is found for each row on its own, so it serves no link.")
    with torch.inference_mode(False), torch.enable_grad():
        tensor, frame = _wide(rules, logits, mask)
        kept, columns = frame.kept().reshape(*frame.grid, 1), layout_index_of(rules.layout)
        tensor = tensor.masked_fill(~kept, 0)
        is_label = torch.from_numpy(columns.is_label).to(frame.device)
        log_variance = columns.log_probs(tensor) + torch.nn.functional.logsigmoid(-tensor) * is_label
        scale = ((-log_variance.clamp(min=-25) / 2).exp() * kept).reshape(frame.rows, frame.length * rules.width)
        marginals = rules.teacher(tensor.requires_grad_(), given, mask, None, strength, weights).marginals
        start = torch.randn(scale.shape, dtype=scale.dtype, generator=torch.Generator().manual_seed(0))
        steps = max(min(LANCZOS_STEPS, scale.shape[1]), 1)
        basis, small = scale.new_empty(frame.rows, steps, scale.shape[1]), scale.new_zeros(frame.rows, steps, steps)
        latest = torch.nn.functional.normalize(start.to(scale.device))
        for step in range(steps):
            basis[:, step], direction = latest, (scale * latest).view_as(marginals)
            image = scale * torch.autograd.grad(marginals, tensor, direction, retain_graph=True)[0].reshape(scale.shape)
            rest, spanned = image[:, None], basis[:, : step + 1]
            for _ in range(2):  # once leaves rounding errors that grow
                overlaps = rest @ spanned.mT
                small[:, step, : step + 1] += overlaps[:, 0]  # eigvalsh reads only the lower triangle
                rest = rest - overlaps @ spanned
            size = rest.norm(dim=2)
            latest = torch.where(size > 1e-9 * image.norm(dim=1, keepdim=True), rest[:, 0] / size, 0)
    largest = torch.linalg.eigvalsh(small.nan_to_num(0.0))[:, -1] + 0 * small[:, 0, 0]
    return (imitation * largest).reshape(frame.shape)


def sensitivity(
    rules: Rules,
    logits: Logits,
    y: Any = None,
    given: Given = None,
    mask: Any = None,
    strength: Any = 1.0,
    weights: Weights = None,
) -> Tensor:
    """d log q(y) / d weight, [..., rules]: -strength x (y's violation - its mean under q). Zero for a hard rule.

    `y` is an assignment, by default the mode; its unknown outputs are summed over. Summed over labelled rows, a
    value below zero says that the labels want a lower weight.
    """
    mask = mask if y is None else target_mask(rules.layout, y, mask)
    tensor, frame = _wide(rules, logits, mask)
    y = rules.predict(tensor, given, mask, None, strength, weights) if y is None else y
    usual, own = (rules.expected_violations(tensor, given, mask, known, strength, weights) for known in (None, y))
    scale = per_row(frame, strength, "strength").detach().expand(frame.rows, 1)
    return (usual - own) * scale.reshape(*frame.shape, 1)


def teacher_gap(
    rules: Rules, logits: Logits, given: Given = None, mask: Any = None, strength: Any = 1.0, weights: Weights = None
) -> Tensor:
    """KL(q, p) for each row, in nats: what is lost if the student is deployed without the rules.

    Linked rows have one joint distribution, so only the sum over them means anything.
    """
    tensor, frame = _wide(rules, logits, mask)
    violations = rules.expected_violations(tensor, given, mask, None, strength, weights)
    with torch.no_grad():
        table = rule_weights(rules.document.rules, frame, strength, weights)
        energy = (table * violations.reshape(frame.rows, len(rules.names))).sum(1).reshape(frame.shape)
        gap = rules.semantic_loss(tensor, given, mask, None, strength, weights, "none") - energy
    return gap if rules.engine.links else gap.clamp(min=0)


@dataclass(frozen=True)
class FlatRegions:
    """For each rule, the share of its groundings whose fuzzy loss is `flat`, and of those that are `stuck`: flat
    although they are violated. A satisfied rule may well be flat; a stuck one can teach nothing.
    """

    flat: Tensor
    stuck: Tensor


@torch.no_grad()
def flat_share(
    rules: Rules, logits: Logits, logic: Any = "lukasiewicz", given: Given = None, mask: Any = None
) -> FlatRegions:
    """Where `fuzzy_loss` has no slope, over all rows. A rule about every position of a sequence counts once a row."""
    from logicnet.losses.penalties.penalty import Penalties

    tensor, frame = _wide(rules, logits, mask)
    owner = torch.tensor(
        [grounding.rule for grounding in rules.lowered_groundings], dtype=torch.long, device=frame.device
    )
    alone = [replace(grounding, rule=i) for i, grounding in enumerate(rules.lowered_groundings)]
    unweighted = [replace(rules.document.rules[rule], weight=None) for rule in owner.tolist()]
    penalty, step = Penalties(unweighted, alone, rules.givens, False).fuzzy(logic), 1e-5
    # A random direction has a slope wherever any direction has one.
    noise = torch.randn(tensor.shape, dtype=tensor.dtype, generator=torch.Generator().manual_seed(0)).to(tensor.device)
    low, high = (
        penalty(Batch(unweighted, rules.givens, tensor + sign * step * noise, given, mask), by_rule=True)
        for sign in (-1, 1)
    )
    flat = (high - low).abs() <= 2 * step * FLAT
    counts = owner.bincount(minlength=len(rules.names)) * frame.rows
    totals = (flags.reshape(frame.rows, len(alone)).sum(0) for flags in (flat, flat & (low > 1e-3)))
    return FlatRegions(*(torch.zeros_like(counts).index_add(0, owner, total) / counts.clamp(min=1) for total in totals))


@dataclass(frozen=True)
class CircuitCost:
    """`products` is the multiplications of one pass, for each row or position: a loss and its gradient take about
    three times as many. `approximated` names the rules that are linked, or in a part past the budget.
    """

    groundings: int
    parts: int
    largest_part: int  # in outputs
    nodes: int
    products: int
    approximated: tuple[str, ...]


def circuit_cost(rules: Rules) -> CircuitCost:
    """The size of the compiled rules."""
    engine, names = rules.engine, rules.names
    compiled, outputs = engine.compiled, len(rules.layout.outputs)
    left_out = {rule for part in compiled.oversized for rule, _ in part.constraints}
    left_out |= {grounding.rule for groundings in engine.links.values() for grounding in groundings}
    return CircuitCost(
        groundings=len(rules.groundings),
        parts=len(compiled.parts),
        largest_part=max((sum(v < outputs for v in part.variables) for part in compiled.parts), default=0),
        nodes=int(engine.circuit.step.runs[:, 1].sum()),
        products=engine.circuit.terms,
        approximated=tuple(names[rule] for rule in sorted(left_out)),
    )
