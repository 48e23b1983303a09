"""`Rules`: the one object that users hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from logicnet.compiler.compile import BUDGET
from logicnet.errors import RuleError, Unsatisfiable
from logicnet.evaluation.checker import Checker, passes
from logicnet.evaluation.comparisons import LOSS_MARGIN, STRICT_MARGIN, TOLERANCE, lower_comparisons
from logicnet.io.files import PathLike, file_format, open_text
from logicnet.language import presets
from logicnet.language.ast import Document
from logicnet.language.grounder import ground
from logicnet.language.ir import CONTINUOUS, Grounding
from logicnet.language.layout import Layout
from logicnet.language.parser import MAX_CHARACTERS, parse
from logicnet.losses import per_rule
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher, no_compile
from logicnet.teachers.leaf_weights import Weights, rule_weights
from logicnet.teachers.shortcut import Shortcut
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import BatchShape, Logits, read_logits, shaped_like

if TYPE_CHECKING:
    from logicnet.losses.penalties.penalty import Penalties
    from logicnet.projection.projector import Projector

BACKENDS = ("auto", "torch")


class Rules:
    """Outputs, givens and the rules between them, compiled once. An immutable value: it prints, compares, pickles.

    `budget` bounds the compiler's work on each independent part, in steps of about a microsecond; a part past it is
    approximated. `backend="torch"` keeps the CPU off the Numba kernel. Contradictory hard rules raise
    `Unsatisfiable` here.

    >>> import torch
    >>> rules = Rules("label bird, animal\\nbird -> animal")
    >>> rules.predict(torch.tensor([[2.0, -1.0]]))
    tensor([[1, 1]])
    """

    def __init__(self, text: str | Document, *, budget: int = BUDGET, backend: str = "auto") -> None:
        if backend not in BACKENDS:
            raise RuleError(f'backend should be "auto" or "torch"; got {backend!r}.')
        self.document = text if isinstance(text, Document) else parse(text)
        self.layout = Layout(self.document.declarations)
        self.groundings = ground(self.document.rules, self.layout)
        self.givens = Givens(self.layout, self.document.rules, self.groundings)
        self._options: dict[str, Any] = {"budget": budget, "backend": backend}
        self._engine: Engine | None = None
        self._teacher: type[Teacher] = Teacher
        try:
            self._engine = Engine(self.layout, self.document.rules, self.groundings, self.givens, budget)
        except RuleError as error:
            self._refusal = str(error)  # the other routes may still serve these rules
            hard = self.hard
            if not self.layout.sequence and any(
                g.node.uses & CONTINUOUS and hard[g.rule] for g in self._lowered_groundings
            ):
                self._projector.require_satisfiable()
            return
        compiled = self._engine.compiled
        if compiled.oversized or compiled.impossible:
            from logicnet.teachers.conflicts import require_satisfiable

            require_satisfiable(self._engine)
        if compiled.oversized or self._engine.links:
            from logicnet.teachers.approximate.teacher import ApproximateTeacher

            self._teacher = ApproximateTeacher

    @classmethod
    def load(cls, path: PathLike, **options: Any) -> "Rules":
        """Read a rules file, or a DIMACS file, whose variable i becomes the label `x<i>`."""
        with open_text(path) as stream:
            text = stream.read(MAX_CHARACTERS + 1)
        try:
            dimacs = len(text) <= MAX_CHARACTERS and presets.is_dimacs(text, file_format(path))
            return cls(presets.dimacs(text) if dimacs else text, **options)
        except Unsatisfiable as error:
            raise error.prefixed(f"{path}: ") from None
        except RuleError as error:
            raise RuleError(f"{path}{', ' if str(error).startswith('line') else ': '}{error}") from None

    @classmethod
    def hierarchy(
        cls, edges: Iterable[tuple[str, str]] | Mapping[str, str], labels: Sequence[str] | None = None, **options: Any
    ) -> "Rules":
        """A hard `child -> parent` for each (child, parent) of a tree or DAG. `labels` fixes the column order."""
        return cls(presets.hierarchy(edges, labels), **options)

    @classmethod
    def tagging(cls, tags: Sequence[str] | Mapping[int, str], scheme: str = "bio", **options: Any) -> "Rules":
        """`class tag[*]` with the hard rules of "bio", "bioes", "bilou" or "iob1". `tags` may be an `id2label`."""
        return cls(presets.tagging(tags, scheme), **options)

    @property
    def width(self) -> int:
        """The number of logit columns."""
        return self.layout.width

    @property
    def columns(self) -> list[str]:
        """The names of the logit columns, such as "bird", "edge[3]" and "size=small"."""
        return self.layout.columns

    @property
    def outputs(self) -> list[str]:
        """The names of an assignment's columns."""
        return [output.name for output in self.layout.outputs]

    @property
    def names(self) -> list[str]:
        """Each rule's name, or else its text, in the order of `check`'s columns."""
        return [rule.title for rule in self.document.rules]

    @property
    def hard(self) -> list[bool]:
        """Which rules are hard, in the same order."""
        return [rule.weight is None for rule in self.document.rules]

    @cached_property
    def continuous(self) -> bool:
        """Whether there are number outputs or rules about probabilities, which the teacher cannot serve."""
        return bool(self.layout.of_kind("number")) or any(g.node.uses & CONTINUOUS for g in self.groundings)

    @property
    def engine(self) -> Engine:
        """The compiled form. Raises `RuleError`, naming the rule, if the teacher cannot serve these rules."""
        if self._engine is None:
            raise RuleError(self._refusal)
        return self._engine

    @no_compile
    def teacher(
        self,
        logits: Logits,
        given: Given = None,
        mask: Any = None,
        known: Any = None,
        strength: Any = 1.0,
        weights: Weights = None,
        *,
        geometry: str | None = None,
        amortised: Any = None,
    ) -> Teacher:
        """The network's distribution, reweighted by the rules.

        `logits` is [..., width], [..., time, width] with a Boolean `mask`, or a dict by output. `known` is an
        assignment, with -100 for what is open. `strength` scales every soft rule, and `weights` replaces the weights
        of some by name; both take a number or a value for each row.

        With a `geometry`, a soft rule costs the square of its expected violation, and q is nearest to p in "kl",
        "euclidean" or "wasserstein" distance. `amortised` is a fitted `AmortisedTeacher` that stands in for this one.
        """
        arguments = self.engine, logits, given, mask, known, strength, weights, self._options["backend"] == "auto"
        if geometry is None and amortised is None:
            return self._teacher(*arguments)
        if geometry is None:
            return amortised.teacher(self, *arguments[1:-1])
        from logicnet.teachers.enumerated import MAX_STATES, EnumeratedTeacher
        from logicnet.teachers.geometric import kl_weights

        if amortised is not None or geometry not in ("kl", *MAX_STATES):
            raise RuleError(
                f'geometry should be "kl", "euclidean" or "wasserstein", without amortised; got {geometry!r}.'
            )
        if geometry != "kl":
            return EnumeratedTeacher(geometry, *arguments)
        return self.teacher(logits, given, mask, known, 1.0, kl_weights(self._teacher(*arguments)))

    def predict(
        self,
        logits: Logits,
        given: Given = None,
        mask: Any = None,
        known: Any = None,
        strength: Any = 1.0,
        weights: Weights = None,
        *,
        geometry: str | None = None,
        amortised: Any = None,
    ) -> Tensor:
        """The teacher's most probable assignment, which never breaks a hard rule."""
        return self.teacher(logits, given, mask, known, strength, weights, geometry=geometry, amortised=amortised).mode

    @no_compile
    def semantic_loss(
        self,
        logits: Logits,
        given: Given = None,
        mask: Any = None,
        known: Any = None,
        strength: Any = 1.0,
        weights: Weights = None,
        reduction: str = "mean",
        *,
        by_rule: bool = False,
    ) -> Tensor:
        """-log Z: with hard rules, -log of the probability that they hold (Xu et al., 2018).

        `by_rule` adds a last axis with the loss of each rule on its own. Those add up to the whole only where the
        rules share no output.
        """
        if by_rule:
            return per_rule.semantic_by_rule(self, logits, given, mask, known, strength, weights, reduction)
        plain = given is mask is known is weights is None and type(strength) is float and strength == 1
        if plain and self._shortcut and (loss := self._shortcut.loss(logits, reduction)) is not None:
            return loss
        return self.teacher(logits, given, mask, known, strength, weights)._semantic_loss(reduction)

    @no_compile
    def expected_violations(
        self,
        logits: Logits,
        given: Given = None,
        mask: Any = None,
        known: Any = None,
        strength: Any = 1.0,
        weights: Weights = None,
    ) -> Tensor:
        """The mean of `violations` under the teacher, [..., rules], with no gradient. A hard rule has none."""
        return per_rule.expected_violations(self, logits, given, mask, known, strength, weights)

    @no_compile
    def fuzzy_loss(
        self,
        logits: Logits,
        logic: str | Mapping[str, str] = "lukasiewicz",
        given: Given = None,
        mask: Any = None,
        strength: Any = 1.0,
        weights: Weights = None,
        reduction: str = "mean",
        *,
        by_rule: bool = False,
        from_logits: bool = True,
    ) -> Tensor:
        """The sum over groundings of weight x (1 - truth on the probabilities). A hard rule weighs 1.

        `logic` is "lukasiewicz", "godel", "product", "log_product" (-log truth), or a dict that picks each of "and",
        "or" and "implies". `by_rule` adds a last axis with each rule's share. With `from_logits=False` the columns
        are probabilities already. The cost is linear in the size of the ground rules.

        >>> import torch
        >>> Rules("label bird, animal\\nbird -> animal").fuzzy_loss(torch.tensor([0.8, 0.5]).logit(), "product")
        tensor(0.4000)
        """
        return self._penalties.fuzzy(logic)(logits, given, mask, strength, weights, reduction, by_rule, from_logits)

    @no_compile
    def dl2_loss(
        self,
        logits: Logits,
        given: Given = None,
        mask: Any = None,
        strength: Any = 1.0,
        weights: Weights = None,
        reduction: str = "mean",
        *,
        by_rule: bool = False,
        from_logits: bool = True,
        margin: float = LOSS_MARGIN,
        tolerance: float = TOLERANCE,
        disjunction: str = "product",
        decided: bool = False,
    ) -> Tensor:
        """By how much the rules are missed (Fischer et al., 2019): zero exactly where `check` passes.

        A comparison costs its gap, "and" adds, and "or" multiplies, or with `disjunction="min"` takes the least. A
        strict comparison with equal sides costs `margin`. Between plain labels, `a -> b` reads `p(a) <= p(b)`. With
        `decided`, a label or class is what the network decides, and costs the gap between its logits.
        """
        if decided and not from_logits:
            raise RuleError("decided=True reads the gaps between logits, so it needs from_logits=True.")
        penalty = self._penalties.dl2(disjunction, decided)
        return penalty(logits, given, mask, strength, weights, reduction, by_rule, from_logits, margin, tolerance)

    @no_compile
    def probabilities(self, logits: Logits) -> Any:
        """What `project` takes: a sigmoid for each label, a softmax over each class, and numbers as they are."""
        columns = read_logits(self.layout, logits).movedim(-1, 0)
        return shaped_like(logits, self.layout, self._penalties.activation(columns).movedim(0, -1))

    @no_compile
    def project(
        self,
        values: Logits,
        given: Given = None,
        mask: Any = None,
        *,
        scale: Any = None,
        margin: float = STRICT_MARGIN,
        numbers_only: bool = False,
    ) -> Any:
        """The nearest numbers and probabilities that obey the hard rules, which must be linear. Differentiable once.

        `values` is shaped like the logits, but holds probabilities for labels and classes; with `numbers_only` those
        stay as they are. `scale` gives the unit of distance for each column, such as its standard deviation. A strict
        comparison is met by about `margin`. The result passes `check` on every hard rule, and a row that no values
        can satisfy raises `Unsatisfiable`. It is solved in float64, on the CPU.

        >>> import torch
        >>> Rules("number low, high\\nlow <= high").project(torch.tensor([3.0, 1.0]))
        tensor([2., 2.])
        """
        return self._projector(values, given, mask, scale, margin, numbers_only)

    @no_compile
    def check(
        self, y: Any, given: Given = None, mask: Any = None, *, tolerance: float = TOLERANCE, skip_nan: bool = False
    ) -> Tensor:
        """Whether each assignment obeys each rule, [..., rules], read off the rules with no circuit.

        A fractional given counts as true from 0.5 up. With unknown outputs (-100), a rule fails only where its
        known parts already break it. A sequence with no mask loses the positions that are wholly unknown.

        `y` may also hold numbers and probabilities, as `project` returns them. `<=`, `>=` and `=` may then miss by
        `tolerance` plus the rounding error of the outputs; 0 makes them exact. A number that is NaN breaks every rule
        that reads it, or with `skip_nan` counts as unknown.
        """
        return passes(self._checker.violations(y, given, mask, tolerance, True, skip_nan))

    @no_compile
    def violations(self, y: Any, given: Given = None, mask: Any = None, *, worst: bool = False) -> Tensor:
        """1 - truth summed over each rule's groundings, [..., rules]. The teacher's energy is this times C λ.

        Unknown outputs and `Interval` givens do their best, or with `worst` their worst.
        """
        return (self._worst_checker if worst else self._checker).violations(y, given, mask, TOLERANCE, False, False)

    @no_compile
    def activations(self, y: Any, given: Given = None, mask: Any = None) -> Tensor:
        """How many of each rule's groundings fire, [..., rules].

        An implication fires as far as its premise is surely true, and any other rule always does.
        """
        return self._premise_checker.violations(y, given, mask, TOLERANCE, False, True)

    def reweighted(self, weights: Mapping[str, float]) -> "Rules":
        """These rules with other weights for some soft ones, by name. A rule whose weight is 0 is left out."""
        rule_weights(self.document.rules, BatchShape(self.layout, (1, 1), torch.device("cpu")), 1.0, weights)
        changed = [
            replace(rule, weight=torch.as_tensor(weights[rule.title], dtype=torch.float64).item())
            if rule.weight is not None and rule.title in weights
            else rule
            for rule in self.document.rules
            if rule.weight is None or weights.get(rule.title) != 0
        ]
        document = replace(self.document, rules=tuple(changed))
        return self if document == self.document else Rules(document, **self._options)

    @cached_property
    def _shortcut(self) -> Shortcut | None:
        return Shortcut(self.engine) if self._options["backend"] == "auto" and Shortcut.serves(self.engine) else None

    @cached_property
    def _lowered_groundings(self) -> list[Grounding]:
        return lower_comparisons(self.layout, self.document.rules, self.groundings)

    @cached_property
    def _checker(self) -> Checker:
        return Checker(len(self.document.rules), self._lowered_groundings, self.givens)

    @cached_property
    def _worst_checker(self) -> Checker:
        return Checker(len(self.document.rules), self._lowered_groundings, self.givens, worst=True)

    @cached_property
    def _premise_checker(self) -> Checker:
        return self._checker.of_premises()

    @cached_property
    def _penalties(self) -> "Penalties":
        from logicnet.losses.penalties.penalty import Penalties

        return Penalties(self.document.rules, self._lowered_groundings, self.givens, self._options["backend"] == "auto")

    @cached_property
    def _projector(self) -> "Projector":
        from logicnet.projection.projector import Projector

        return Projector(self.document.rules, self._lowered_groundings, self.givens)

    @cached_property
    def _one_by_one(self) -> list["Rules"]:
        return [Rules(replace(self.document, rules=(rule,)), **self._options) for rule in self.document.rules]

    def __str__(self) -> str:
        return str(self.document)

    def __repr__(self) -> str:
        return f"<Rules: {len(self.document.rules)} rules over {self.width} columns>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rules) and self.document == other.document

    def __hash__(self) -> int:
        return hash(self.document)

    def __getstate__(self) -> tuple[str, dict[str, Any]]:
        return str(self), self._options

    def __setstate__(self, state: tuple[str, dict[str, Any]]) -> None:
        Rules.__init__(self, state[0], **state[1])

    def __deepcopy__(self, memo: Any) -> "Rules":
        return self
