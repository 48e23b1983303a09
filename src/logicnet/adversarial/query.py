"""Finding inputs that make networks satisfy a condition."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from math import inf, prod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.adversarial.attack import Model, require_counts, searching, slope
from logicnet.errors import RuleError, did_you_mean
from logicnet.evaluation.checker import passes
from logicnet.evaluation.comparisons import LOSS_MARGIN, STRICT_MARGIN, TOLERANCE, Tolerance
from logicnet.language.ast import Document
from logicnet.language.ir import And
from logicnet.language.layout import Layout
from logicnet.losses.penalties.operators import Setting
from logicnet.losses.penalties.torch_backend import Program
from logicnet.projection.linear import Linear, NotLinear
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import BatchShape, as_tensor, read_logits, shaped_like
from logicnet.tensors.layout_index import layout_index_of

if TYPE_CHECKING:
    from logicnet.rules import Rules

# The power of each rule's loss, and how far inside the inequalities to aim. The loss itself steps over a boundary
# into the set, but stalls at the kink of an equality. Squares land on an equality, but only creep up to a boundary.
STAGES = ((1, 0.0), (2, 1e-3), (2, 0.0))


@dataclass(frozen=True)
class Found:
    """The end of a search; true if it found something. `inputs` and `outputs` are None unless they passed `check`.

    `loss` is the lowest that was seen, and `broken` names the rules that failed there.
    """

    inputs: dict[str, Tensor] | None = field(repr=False)
    outputs: dict[str, Tensor] | None = field(repr=False)
    loss: float
    broken: list[str]
    restarts: int
    seconds: float

    @property
    def found(self) -> bool:
        return self.inputs is not None

    def __bool__(self) -> bool:
        return self.found

    def __str__(self) -> str:
        effort = f"{self.restarts} start{'s' * (self.restarts != 1)}, {self.seconds:.2f} s"
        return f"found and checked ({effort})" if self else f"not found ({effort}), which is no proof that none exists"


class _Stop(Exception):
    pass


def _until_stalled() -> Callable[[Any], None]:
    """A callback that ends a run once three iterations gain under 1%. SciPy's own test is absolute below 1."""
    losses = []

    def callback(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun)
        if len(losses) > 3 and losses[-1] > 0.99 * losses[-4]:
            raise StopIteration

    return callback


def find_input(
    rules: "Rules",
    model: Model,
    inputs: str | Sequence[str],
    given: Given = None,
    *,
    start: Any = None,
    restarts: int = 10,
    time_limit: float = 10.0,
    seed: int = 0,
) -> Found:
    """Search for values of the givens named in `inputs` at which every rule, hard or soft, holds.

    `model` takes them in that order, each with a batch axis of one, and returns the logits; for several networks, a
    dict by output. A label or class is what the network decides. A rule that bounds one entry of an input becomes a
    bound of the optimiser, L-BFGS-B, which minimises the DL2 loss of the others. The first start is `start`, a
    tensor or a dict by name, if there is one. The search ends at the first point that passes `check`, after
    `restarts` starts, or at the first evaluation after `time_limit` seconds.
    """
    from scipy.optimize import Bounds, minimize

    require_counts(restarts=restarts)
    if not time_limit > 0:
        raise RuleError(f"time_limit should be above zero; got {time_limit!r}.")
    began, random = time.monotonic(), np.random.default_rng(seed)
    with searching(model):
        query = _Query(rules, model, [inputs] if isinstance(inputs, str) else list(inputs), given, start)
        low, high = query.bounds()

        def objective(point: np.ndarray, power: int, inset: float) -> tuple[float, np.ndarray]:
            found = query.evaluate(point, power, inset)
            if query.answer or time.monotonic() - began > time_limit:
                raise _Stop
            return found

        tried = 0
        try:
            while tried < restarts:
                centre = np.clip(np.zeros(len(low)) if query.start is None else query.start, low, high)
                point, boxed = centre + random.normal(size=len(low)) * 2.0 ** (tried // 2), np.isfinite(high - low)
                point[boxed] = random.uniform(low[boxed], high[boxed])
                point = centre if query.start is not None and not tried else np.clip(point, low, high)
                tried += 1
                for power, inset in STAGES:
                    options = {
                        "bounds": Bounds(low, high),
                        "tol": 1e-20,
                        "options": {"maxls": 8},
                        "callback": _until_stalled(),
                    }
                    point = minimize(objective, point, (power, inset), "L-BFGS-B", jac=True, **options).x
        except _Stop:
            pass
    found, outputs = query.answer or (None, None)
    return Found(found, outputs, query.lowest, query.broken(), tried, time.monotonic() - began)


@lru_cache(maxsize=8)
def _as_numbers(rules: "Rules", names: tuple[str, ...]) -> "Rules":
    """The rules with the searched givens made into numbers, which follow the network's own columns.

    Every rule gets a weight: a query that contradicts itself is not found, and is no error.
    """
    searched = [replace(rules.layout.declared[name], kind="number") for name in names]
    others = [declaration for declaration in rules.document.declarations if declaration.name not in names]
    soft = tuple(replace(rule, weight=rule.weight or 1.0) for rule in rules.document.rules)
    return type(rules)(Document((*others, *searched), soft))


class _Query:
    """One search: its rules, its network, and the best point so far."""

    def __init__(self, rules: "Rules", model: Model, names: list[str], given: Given, start: Any) -> None:
        layout, self.model, self.given, self.outputs = rules.layout, model, given, rules.layout
        declared = [declaration.name for declaration in layout.of_kind("given")]
        if not all(isinstance(name, str) for name in names):
            raise RuleError('inputs should name the givens to search, as in "x". Pass a first guess as start=.')
        if layout.sequence or not names or len(set(names)) < len(names):
            raise RuleError("find_input needs rules without a [*] sequence, and each input named once.")
        for name in set(names).difference(declared):
            raise RuleError(f'inputs names "{name}", which is not a declared given.{did_you_mean(name, declared)}')
        self.searched = [layout.declared[name] for name in names]
        self.rules = _as_numbers(rules, tuple(names))
        self.sizes = [prod(declaration.shape) for declaration in self.searched]
        starts = start if isinstance(start, Mapping) or start is None else {names[0]: start}
        pieces = [] if starts is None else [as_tensor(starts.get(name, ()), "start", None) for name in names]
        if pieces and [piece.numel() for piece in pieces] != self.sizes:
            raise RuleError(f"start should hold {', '.join(map(str, self.searched))}.")
        self.start = np.concatenate([piece.detach().cpu().double().flatten() for piece in pieces]) if pieces else None
        tensors = [
            *(model.parameters() if isinstance(model, nn.Module) else ()),
            *(pieces if _are_tensors(starts) else ()),
        ]
        self.like = next((tensor.detach() for tensor in tensors if tensor.is_floating_point()), torch.zeros(()))
        self.frame = BatchShape(self.rules.layout, (1,), self.like.device)
        self.lowest = inf
        self.best: Tensor | None = None
        self.answer: tuple[dict[str, Tensor], dict[str, Tensor]] | None = None

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The tightest bounds that the rules put on single entries of the inputs."""
        layout: Layout = self.rules.layout
        linear, first, rows = Linear(layout, 1), self.outputs.width, []
        for grounding in self.rules.lowered_groundings:
            for node in grounding.node.args if isinstance(grounding.node, And) else [grounding.node]:
                try:
                    found = linear.region(replace(grounding, node=node)).rows
                except NotLinear:
                    continue
                rows += [row for row in found if len(row.slopes) == 1 and min(row.slopes) >= first]
        low, high = np.full(layout.width - first, -inf), np.full(layout.width - first, inf)
        facts = self.rules.givens.facts(self.frame, self.given)
        if rows:
            forms = [form for row in rows for form in (*row.slopes.values(), row.limit)]
            program, setting = Program([forms], list(linear.forms.known), layout.width), Setting(facts, Tolerance(0, 0))
            table = facts.givens.new_zeros(layout.width, 1, 1)
            slopes, limits = program.run(table, None, setting).detach().cpu().view(-1, 2).T.numpy()
            index, strict = np.array([(min(row.slopes) - first, row.strict) for row in rows]).T
            room = STRICT_MARGIN + 4 * torch.finfo(self.like.dtype).eps * np.nan_to_num(abs(limits), posinf=0)
            ends = (limits - strict * room) / np.where(slopes == 0, 1, slopes)
            np.minimum.at(high, index[slopes > 0], ends[slopes > 0])
            np.maximum.at(low, index[slopes < 0], ends[slopes < 0])
        return np.minimum(low, high), high  # where bounds cross, the rules themselves fail the check

    def evaluate(self, point: np.ndarray, power: int, inset: float) -> tuple[float, np.ndarray]:
        """The sum of each rule's loss to a power, and its gradient. Sets `answer` at a point that passes the check."""
        flat = torch.tensor(point).to(self.like).requires_grad_()
        inputs = [part.view(1, *d.shape) for part, d in zip(flat.split(self.sizes), self.searched, strict=True)]
        logits = read_logits(self.outputs, self.model(*inputs), "the model's output")
        if logits.numel() != self.outputs.width:
            raise RuleError(f"The model should give one row for one input; got shape {tuple(logits.shape)}.")
        columns = torch.cat([logits.reshape(1, -1), flat[None].to(logits.dtype)], 1)
        losses = partial(
            self.rules.penalties.dl2("min", True), self.rules.batch(columns, self.given), margin=LOSS_MARGIN
        )
        loss = losses(by_rule=True, inset=inset).to(self.frame.wide).pow(power).sum()
        value = (loss if (power, inset) == STAGES[0] else losses()).item()
        if value < self.lowest or value == 0:
            self.lowest, self.best = value, columns.detach()
        if value == 0 and not self.broken():
            by_name = {
                d.name: logits.new_empty(d.shape + (len(d.values),) * bool(d.values))
                for d in self.outputs.of_kind("label", "class", "number")
            }
            found = {d.name: tensor.detach()[0] for d, tensor in zip(self.searched, inputs, strict=True)}
            self.answer = found, shaped_like(by_name, self.outputs, logits.detach().flatten())
        return loss.nan_to_num(1e30, 1e30).item(), slope(loss, flat).cpu().double().numpy()

    def broken(self) -> list[str]:
        """The rules that fail `check` at the best point so far."""
        rules = self.rules
        if self.best is None or self.best.isnan().any():
            return rules.names
        columns, values = layout_index_of(rules.layout), rules.probabilities(self.best)
        numbers = torch.tensor([output.kind == "number" for output in rules.layout.outputs], device=values.device)
        decided = torch.where(columns.spread(numbers), values, columns.one_hot(columns.argmax(self.best, 0.0)))
        both, allowed = torch.cat([values, decided], 1)[:, None], Tolerance.of(TOLERANCE, values.dtype)
        holds = passes(rules.checker.measure(self.frame, both, self.given, allowed, True))[0].tolist()
        return [name for name, fine in zip(rules.names, holds, strict=True) if not fine]


def _are_tensors(starts: Any) -> bool:
    return starts is not None and all(isinstance(value, Tensor) for value in starts.values())
