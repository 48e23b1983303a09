"""Finding inputs that make networks satisfy a condition."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.adversarial.attack import require_count
from logicnet.adversarial.gradients import Network, input_gradient, searching
from logicnet.errors import RuleError, did_you_mean
from logicnet.evaluation.checker import passes
from logicnet.evaluation.comparisons import LOSS_MARGIN, STRICT_MARGIN, TOLERANCE, Tolerance
from logicnet.language.ast import Declaration, Document
from logicnet.language.ir import And
from logicnet.losses.penalties.operators import Setting
from logicnet.losses.penalties.torch_backend import FormProgram
from logicnet.projection.linear import Linear, LinearRow, NotLinear
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import BatchShape, TensorLike, as_tensor, read_logits, shaped_like
from logicnet.tensors.layout_index import layout_index_of

FirstGuess = TensorLike | Mapping[str, TensorLike] | None


class _SearchStage(NamedTuple):
    """The `power` of each rule's loss, and how far inside the inequalities to aim."""

    power: int
    inset: float


# The loss itself steps over a boundary into the set, but stalls at the kink of an equality. Squares land on an
# equality, but only creep up to a boundary.
PLAIN_LOSS = _SearchStage(1, 0.0)
STAGES = (PLAIN_LOSS, _SearchStage(2, 1e-3), _SearchStage(2, 0.0))
HUGE_LOSS = 1e30  # what the optimiser sees in place of NaN and infinity


@dataclass(frozen=True)
class Found:
    """The end of a search. It is true if the search found something.

    Attributes:
        inputs: The inputs by name, without a batch axis. None unless they passed `check`.
        outputs: The model's logits there, by output, or None.
        loss: The lowest that was seen.
        broken: The rules that failed there.
        restarts: The number of starts that were tried.
        seconds: How long it took.

    >>> print(Found(None, None, 0.5, ["y > 1"], 10, 0.25))
    not found (10 starts, 0.25 s), which is no proof that none exists
    """

    inputs: dict[str, Tensor] | None = field(repr=False)
    outputs: dict[str, Tensor] | None = field(repr=False)
    loss: float
    broken: list[str]
    restarts: int
    seconds: float

    @property
    def found(self) -> bool:
        """Whether there are inputs."""
        return self.inputs is not None

    def __bool__(self) -> bool:
        return self.found

    def __str__(self) -> str:
        starts = "1 start" if self.restarts == 1 else f"{self.restarts} starts"
        effort = f"{starts}, {self.seconds:.2f} s"
        if self.found:
            return f"found and checked ({effort})"
        return f"not found ({effort}), which is no proof that none exists"


def find_input(
    rules: Rules,
    model: Network,
    inputs: str | Sequence[str],
    given: Given = None,
    *,
    start: FirstGuess = None,
    restarts: int = 10,
    time_limit: float = 10.0,
    seed: int = 0,
) -> Found:
    """Search for values of some givens at which every rule, hard or soft, holds.

    A label or class is what the network decides. A rule that bounds one entry of an input becomes a bound of the
    optimiser, L-BFGS-B, which minimises the DL2 loss of the others.

    Args:
        rules: The condition. It may not declare a sequence.
        model: Takes the searched givens in order, each with a batch axis of one, and returns the logits. For several
            networks, it returns a dict by output.
        inputs: The names of the givens to search.
        given: The other givens.
        start: The first start: a tensor, or a dict by name. The others are random.
        restarts: The most starts to try.
        time_limit: Seconds, after which the next evaluation is the last.
        seed: Of the random starts.

    Returns:
        The first point that passes `check`, or how near the search came.

    >>> found = find_input(Rules("number y; given x; y = 6; x >= 0"), lambda x: 2 * x[:, None], "x")
    >>> round(found.inputs["x"].item(), 3)
    3.0
    """
    require_count("restarts", restarts)
    if not time_limit > 0:
        raise RuleError(f"time_limit should be above zero; got {time_limit!r}.")
    began = time.monotonic()
    rng = np.random.default_rng(seed)
    searched = _searched_givens(rules, [inputs] if isinstance(inputs, str) else list(inputs))
    guesses = _first_guesses(searched, start)
    tried = 0
    with searching(model) as network, suppress(_SearchOver):
        search = _InputSearch(rules, network, searched, given, _example_tensor(model, start), began + time_limit)
        low, high = search.bounds()
        centre = np.clip(np.zeros(len(low)) if guesses is None else guesses, low, high)
        while tried < restarts:
            point = _random_start(centre, low, high, 2.0 ** (tried // 2), rng)
            if guesses is not None and not tried:
                point = centre
            tried += 1
            for stage in STAGES:
                point = search.minimise(point, low, high, stage)
    return Found(search.inputs, search.outputs, search.lowest, search.broken(), tried, time.monotonic() - began)


def _searched_givens(rules: Rules, names: list[str]) -> list[Declaration]:
    layout = rules.layout
    if not all(isinstance(name, str) for name in names):
        raise RuleError('inputs should name the givens to search, as in "x".', hint="Pass a first guess as start=.")
    if layout.sequence or not names or len(set(names)) < len(names):
        raise RuleError("find_input needs rules without a [*] sequence, and each input named once.")
    declared = [declaration.name for declaration in layout.of_kind("given")]
    for name in names:
        if name not in declared:
            raise RuleError(f'inputs names "{name}", which is not a declared given.{did_you_mean(name, declared)}')
    return [layout.declared[name] for name in names]


def _first_guesses(searched: list[Declaration], start: FirstGuess) -> np.ndarray | None:
    """`start` as one flat point."""
    if start is None:
        return None
    by_name = start if isinstance(start, Mapping) else {searched[0].name: start}
    pieces = []
    for declaration in searched:
        piece = as_tensor(by_name.get(declaration.name, ()), "start", None)
        if piece.numel() != prod(declaration.shape):
            raise RuleError(f"start should hold {', '.join(map(str, searched))}.")
        pieces.append(piece.detach().cpu().double().flatten().numpy())
    return np.concatenate(pieces)


def _example_tensor(model: Network, start: FirstGuess) -> Tensor:
    """A tensor of the dtype and the device that the model takes: a parameter, or else a start."""
    candidates: list[object] = []
    if isinstance(model, nn.Module):
        candidates += model.parameters()
    candidates += start.values() if isinstance(start, Mapping) else [start]
    for candidate in candidates:
        if isinstance(candidate, Tensor) and candidate.is_floating_point():
            return candidate.detach()
    return torch.zeros(())


def _random_start(
    centre: np.ndarray, low: np.ndarray, high: np.ndarray, spread: float, rng: np.random.Generator
) -> np.ndarray:
    """Even in the entries that have two bounds, and normal around `centre` in the others."""
    point = centre + rng.normal(size=len(centre)) * spread
    bounded = np.isfinite(high - low)
    point[bounded] = rng.uniform(low[bounded], high[bounded])
    return np.clip(point, low, high)


def _until_stalled() -> Callable[[Any], None]:
    """A callback that ends a run once three iterations gain under 1%. SciPy's own test is absolute below 1."""
    losses = []

    def callback(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun)
        if len(losses) > 3 and losses[-1] > 0.99 * losses[-4]:
            raise StopIteration

    return callback


@lru_cache(maxsize=8)
def _with_givens_as_numbers(rules: Rules, names: tuple[str, ...]) -> Rules:
    """The rules with the searched givens made into numbers, which follow the network's own columns.

    Every rule gets a weight: a query that contradicts itself is not found, and is no error.
    """
    searched = [replace(rules.layout.declared[name], kind="number") for name in names]
    others = [declaration for declaration in rules.document.declarations if declaration.name not in names]
    soft = tuple(replace(rule, weight=rule.weight or 1.0) for rule in rules.document.rules)
    return Rules(Document((*others, *searched), soft), **rules.options)


class _SearchOver(Exception):
    """A point has passed the check, or the time is up."""


class _InputSearch:
    """One search. A point is the searched givens, flat and side by side.

    Attributes:
        lowest: The lowest loss so far.
        inputs: The point that passed the check, by name, once there is one.
        outputs: The network's logits there.
    """

    def __init__(
        self, rules: Rules, network: Network, searched: list[Declaration], given: Given, like: Tensor, deadline: float
    ) -> None:
        self.network = network
        self.network_layout = rules.layout
        self.searched = searched
        self.rules = _with_givens_as_numbers(rules, tuple(declaration.name for declaration in searched))
        self.given = given
        self.like = like
        self.deadline = deadline
        self.one_row = BatchShape(self.rules.layout, (1,), like.device)
        self.lowest = inf
        self.best_columns: Tensor | None = None
        self.inputs: dict[str, Tensor] | None = None
        self.outputs: dict[str, Tensor] | None = None

    def _bounding_rows(self, linear: Linear) -> list[LinearRow]:
        """The linear constraints on a single entry of the inputs."""
        rows = []
        for grounding in self.rules.lowered_groundings:
            conjuncts = grounding.node.args if isinstance(grounding.node, And) else [grounding.node]
            for node in conjuncts:
                with suppress(NotLinear):
                    rows += linear.region(replace(grounding, node=node)).rows
        return [row for row in rows if len(row.slopes) == 1 and min(row.slopes) >= self.network_layout.width]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The tightest bounds that the rules put on single entries of a point."""
        layout = self.rules.layout
        first = self.network_layout.width
        low = np.full(layout.width - first, -inf)
        high = np.full(layout.width - first, inf)
        facts = self.rules.givens.facts(self.one_row, self.given)
        linear = Linear(layout, 1)
        rows = self._bounding_rows(linear)
        if not rows:
            return low, high
        forms = [form for row in rows for form in (*row.slopes.values(), row.limit)]
        program = FormProgram([forms], list(linear.forms.known), layout.width)
        no_outputs = facts.givens.new_zeros(layout.width, 1, 1)
        values = program.run(no_outputs, None, Setting(facts, Tolerance(0, 0)))
        slopes, limits = values.detach().cpu().view(-1, 2).T.numpy()

        strict = np.array([row.strict for row in rows])
        margins = STRICT_MARGIN + 4 * torch.finfo(self.like.dtype).eps * np.nan_to_num(abs(limits), posinf=0)
        ends = np.where(strict, limits - margins, limits) / np.where(slopes == 0, 1, slopes)
        entries = np.array([min(row.slopes) - first for row in rows])
        np.minimum.at(high, entries[slopes > 0], ends[slopes > 0])
        np.maximum.at(low, entries[slopes < 0], ends[slopes < 0])
        return np.minimum(low, high), high  # where bounds cross, the rules themselves fail the check

    def minimise(self, point: np.ndarray, low: np.ndarray, high: np.ndarray, stage: _SearchStage) -> np.ndarray:
        """Run the optimiser from `point` until it stalls, or raise `_SearchOver`."""
        from scipy.optimize import Bounds, minimize

        result = minimize(
            self._objective,
            point,
            args=(stage,),
            method="L-BFGS-B",
            jac=True,
            bounds=Bounds(low, high),
            tol=1e-20,
            options={"maxls": 8},
            callback=_until_stalled(),
        )
        return result.x

    def _objective(self, point: np.ndarray, stage: _SearchStage) -> tuple[float, np.ndarray]:
        """The sum of each rule's loss to a power, and its gradient."""
        flat = torch.tensor(point).to(self.like).requires_grad_()
        pieces = flat.split([prod(declaration.shape) for declaration in self.searched])
        inputs = [piece.view(1, *declaration.shape) for piece, declaration in zip(pieces, self.searched, strict=True)]
        logits = read_logits(self.network_layout, self.network(*inputs), "the model's output")
        if logits.numel() != self.network_layout.width:
            raise RuleError(f"The model should give one row for one input; got shape {tuple(logits.shape)}.")
        columns = torch.cat([logits.reshape(1, -1), flat[None].to(logits.dtype)], 1)

        penalty = self.rules.penalties.dl2("min", True)
        batch = self.rules.batch(columns, self.given)
        by_rule = penalty(batch, margin=LOSS_MARGIN, by_rule=True, inset=stage.inset)
        loss = by_rule.to(self.one_row.wide).pow(stage.power).sum()
        plain_loss = loss.item() if stage == PLAIN_LOSS else penalty(batch, margin=LOSS_MARGIN).item()
        if plain_loss < self.lowest or plain_loss == 0:
            self.lowest = plain_loss
            self.best_columns = columns.detach()
        if plain_loss == 0 and not self.broken():
            self._keep(inputs, logits)
            raise _SearchOver
        gradient = input_gradient(loss, flat).cpu().double().numpy()
        if time.monotonic() > self.deadline:
            raise _SearchOver
        return loss.nan_to_num(HUGE_LOSS, HUGE_LOSS).item(), gradient

    def _keep(self, inputs: list[Tensor], logits: Tensor) -> None:
        self.inputs = {given.name: tensor.detach()[0] for given, tensor in zip(self.searched, inputs, strict=True)}
        shapes = {}
        for output in self.network_layout.of_kind("label", "class", "number"):
            shape = (*output.shape, len(output.values)) if output.values else output.shape
            shapes[output.name] = logits.new_empty(shape)
        self.outputs = shaped_like(shapes, self.network_layout, logits.detach().flatten())

    def broken(self) -> list[str]:
        """The rules that fail `check` at the best point so far."""
        rules = self.rules
        if self.best_columns is None or self.best_columns.isnan().any():
            return rules.names
        index = layout_index_of(rules.layout)
        values = rules.probabilities(self.best_columns)
        is_number = torch.tensor([output.kind == "number" for output in rules.layout.outputs], device=values.device)
        decisions = index.one_hot(index.argmax(self.best_columns, 0.0))
        decided = torch.where(index.spread(is_number), values, decisions)
        # `p(...)` reads the probabilities, and a bare label or class reads the decisions after them.
        columns = torch.cat([values, decided], 1)[:, None]
        violations = rules.checker.measure(
            self.one_row, columns, self.given, Tolerance.of(TOLERANCE, values.dtype), True
        )
        return [name for name, holds in zip(rules.names, passes(violations)[0].tolist(), strict=True) if not holds]
