"""`Rules`: the one object that users hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from logicnet._compat import no_compile, refuse_tracing
from logicnet._serialization import allow_in_checkpoints, blank_rules, dump_as_text
from logicnet.capture.hooks import capturable
from logicnet.checks import Checks
from logicnet.compiler import storage
from logicnet.compiler.compile import BUDGET
from logicnet.errors import RuleError
from logicnet.evaluation.checker import Checker
from logicnet.evaluation.comparisons import LOSS_MARGIN, STRICT_MARGIN, TOLERANCE
from logicnet.io.files import PathLike
from logicnet.language import presets
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import Document
from logicnet.language.ir import CONTINUOUS, DISCRETE, Grounding
from logicnet.language.layout import Layout
from logicnet.language.migration import migrate_rules
from logicnet.language.source import RuleSource
from logicnet.rule_files import in_file, read_rules
from logicnet.rule_text import SavedText, joined, read_text
from logicnet.teachers.distribution import Distribution, distribution_of, with_value
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher
from logicnet.teachers.expanded.engine import ExpandedEngine
from logicnet.teachers.expanded.teacher import ExpandedTeacher
from logicnet.teachers.violations import expected_violations
from logicnet.tensors.arrays import Arrays, from_arrays, holds_arrays, to_arrays
from logicnet.tensors.batch import Batch
from logicnet.tensors.devices import copied_together
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import Assignment, BatchShape, Logits, TensorLike
from logicnet.tensors.reduction import check_reduction
from logicnet.tensors.rule_weights import Weights, rule_weights

if TYPE_CHECKING:  # these load SciPy and Numba, so they wait until they are used
    from logicnet.losses.penalties.penalty import Penalties
    from logicnet.projection.projector import Projector

BACKENDS = ("auto", "torch")
MARGINAL_TOLERANCE = 0.05
KEPT_EXPRESSIONS = 64  # whose circuits `distribution` keeps


class TeacherStandIn(Protocol):
    """What `amortised=` takes: a fitted `AmortisedTeacher`."""

    def teacher(self, rules: "Rules", batch: Batch) -> Teacher:
        """What answers in place of the teacher of these rules."""


class Rules:
    """Outputs, givens and the rules between them, compiled once. An immutable value: it prints, compares and pickles.

    `rules + more` has the declarations and rules of both, and the options of the first. `more` may be text.

    Most methods take the same arguments, with the same meaning:

    - `logits`: [..., width], or [..., time, width] for a sequence, or a dict by output. The leading axes are the batch.
    - `given`: a dict by name or a DataFrame, each of the batch's shape plus its own. One value serves every row.
    - `mask`: for a sequence, Boolean [..., time], true for the positions that count.
    - `known`: an assignment to condition on, with -100 for what is open. An assignment is integers [..., outputs], or
      [...] if there is a single class. With row outputs beside sequences, it and the logits are dicts by output.
    - `strength`: multiplies the weight of every soft rule. A number, or a value for each row.
    - `weights`: replaces the weights of some soft rules by name, each with a number or a value for each row.
    - `reduction`: "mean" or "sum" over the rows, or "none".

    Args:
        text: The declarations and rules.
        let: Python values that the text may use by name, as if `let` defined them: numbers, strings, dates, lists,
            tuples, dicts and DataFrames. A string is always a name or a word, and never rule text.
        budget: Bounds the compiler's work on each independent part. A part past it is approximated.
        tolerance: The largest error of a marginal that an approximate query may have. Past it the query raises
            `Intractable`; `math.inf` accepts any.
        backend: "torch" keeps every tensor on its own device, and off the Numba kernel on the CPU.
        compiled: The `compiled_arrays` of the same rules, to save compiling them again. Any others are passed over.

    Raises:
        RuleError: The text is malformed or past a limit.
        Unsatisfiable: The hard rules contradict each other.

    >>> rules = Rules("label bird, animal; bird -> animal")
    >>> rules
    <Rules: 1 rule over 2 columns, exact>
    >>> rules.predict(torch.tensor([[2.0, -1.0]]))
    tensor([[1, 1]])
    """

    def __init__(
        self,
        text: str | Document,
        *,
        let: Mapping[str, Any] | None = None,
        budget: int = BUDGET,
        tolerance: float = MARGINAL_TOLERANCE,
        backend: str = "auto",
        compiled: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        if backend not in BACKENDS:
            raise RuleError(f'backend should be "auto" or "torch"; got {backend!r}.')
        if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not float(tolerance) >= 0:
            raise RuleError(f"tolerance should be a number that is not negative, or math.inf; got {tolerance!r}.")
        if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 <= float(budget) < 1e15:
            raise RuleError(f"budget should be a number of steps, from 0 up; got {budget!r}.")
        self._options: dict[str, Any] = {"budget": int(budget), "tolerance": float(tolerance), "backend": backend}
        self._use_kernel: bool = backend == "auto"
        self._engine: Engine | None = None
        self._teacher_class: type[Teacher] = Teacher
        with collector_paused():
            self._compile(text if let is None else read_text(str(text), let), compiled)

    def _compile(self, text: str | Document, arrays: Mapping[str, np.ndarray] | None) -> None:
        budget = self._options["budget"]
        stored = storage.from_arrays(arrays, text, budget, read_text) if arrays else None
        self._source = stored.source if stored else RuleSource(text if isinstance(text, Document) else read_text(text))
        self.layout: Layout = self._source.layout.visible
        # Stored rules were checked when they were compiled, so without givens they need not be read at all.
        groundings = self.groundings if stored is None or self.layout.givens else []
        self.givens: Givens = Givens(self.layout, self._source.rules, groundings)
        self._checks = Checks(self._source, self.givens, budget, self._use_kernel)
        engine_class = ExpandedEngine if self.has_hidden or self.layout.mixed else Engine
        try:
            self._engine = engine_class(self._source, self.givens, budget, self._options["tolerance"], stored)
        except RuleError as error:
            if self.has_hidden:
                raise error.prefixed("Hidden outputs need the teacher. ") from None
            self._refusal: RuleError = error.with_traceback(None)  # the other methods may still serve these rules
        if self._engine is None:
            self._require_feasible_numbers()
            return
        if not self._engine.is_restored:
            self._engine.require_satisfiable()
        if isinstance(self._engine, ExpandedEngine):
            self._teacher_class = ExpandedTeacher
        elif not self._engine.exact:
            from logicnet.teachers.approximate.teacher import ApproximateTeacher

            self._teacher_class = ApproximateTeacher

    def _require_feasible_numbers(self) -> None:
        hard = self.hard
        if any(g.node.uses & DISCRETE and hard[g.rule] for g in self.groundings):
            from logicnet.compiler.analysis.unsat_core import require_satisfiable

            require_satisfiable(self.layout, self.document.rules, self.groundings)
        constrained = any(g.node.uses & CONTINUOUS and hard[g.rule] for g in self.lowered_groundings)
        if constrained and not self.layout.sequence:
            self.projector.require_satisfiable()

    # Other ways to make rules.

    @classmethod
    def load(cls, path: PathLike, *, single_path: bool = False, **options: Any) -> "Rules":
        """Read a rules file, a taxonomy, or a DIMACS file, whose variable i becomes the label `x<i>`.

        Args:
            path: The file. A taxonomy is a table of parents and children, a list of "A > B > C" paths, or OBO.
            single_path: For a taxonomy, as in `hierarchy`.
            options: The keywords of `Rules`.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "pets.rules").write_text("label cat, dog; not (cat and dog)")
        ...     Rules.load(pathlib.Path(folder, "pets.rules")).columns
        ['cat', 'dog']
        """
        document = read_rules(path, let=options.pop("let", None), single_path=single_path).document
        with in_file(path):
            return cls(document, **options)

    @classmethod
    def hierarchy(
        cls, edges: presets.Edges, labels: Sequence[str] | None = None, *, single_path: bool = False, **options: Any
    ) -> "Rules":
        """A hard `child -> parent` for each edge of a tree or DAG.

        Args:
            edges: (child, parent) pairs, or a dict from each child to its parent, a list of parents, or None.
            labels: The order of the columns, if not that in which the edges name them.
            single_path: Whether the true labels are exactly one path from a root to a leaf. Of a label's several
                parents, the path passes through one.
            options: The keywords of `Rules`.

        >>> Rules.hierarchy([("cat", "pet"), ("dog", "pet")]).names
        ['cat -> pet', 'dog -> pet']
        """
        return cls(presets.hierarchy(edges, labels, single_path=single_path), **options)

    @classmethod
    def tagging(cls, tags: presets.Tags, scheme: str = "bio", *, never: Iterable[str] = (), **options: Any) -> "Rules":
        """`class tag[*]` with the hard rules of a tagging scheme.

        Args:
            tags: The tags in the order of the logits, or an `id2label`.
            scheme: Such as "bio", "bioes", "bilou", "bmes" or "iob1".
            never: Tags such as "[PAD]", which have a column and are never predicted.
            options: The keywords of `Rules`.

        >>> Rules.tagging(["O", "B-LOC", "I-LOC"]).predict(torch.tensor([[0.0, 1.0, 2.0], [0.0, 1.0, 2.0]]))
        tensor([1, 2])
        """
        return cls(presets.tagging(tags, scheme, never), **options)

    def reweighted(self, weights: Mapping[str, float]) -> "Rules":
        """These rules with other weights for some soft ones, by name. A rule whose weight is 0 is left out.

        >>> Rules("label a, b; first @ 1: a; second @ 1: b").reweighted({"first": 0, "second": 3}).names
        ['second']
        """
        one_row = BatchShape(self.layout, (1, 1), torch.device("cpu"))
        table = rule_weights(self.document.rules, one_row, 1.0, weights)
        rules = []
        for rule, weight in zip(self.document.rules, table[0].tolist(), strict=True):
            if rule.weight is None or rule.title not in weights:
                rules.append(rule)
            elif weight > 0:
                rules.append(replace(rule, weight=weight))
        document = replace(self.document, rules=tuple(rules))
        if document == self.document:
            return self
        return Rules(document, compiled=self.compiled_arrays(), **self._options)

    def compiled_arrays(self) -> dict[str, np.ndarray]:
        """The compiled circuit as plain arrays, for `compiled=`. Pickles and saved models carry them already.

        They serve the same rules with any soft weights, under the same budget and version of logicnet.

        >>> rules = Rules("label a, b; a -> b")
        >>> Rules(str(rules), compiled=rules.compiled_arrays()) == rules
        True
        """
        if self._engine is None:
            return {}
        with collector_paused():
            return storage.to_arrays(self._source, self._engine.ground, self._engine.compiled, self._options["budget"])

    # What the rules are.

    @property
    def document(self) -> Document:
        """The syntax tree."""
        return self._source.document

    @property
    def groundings(self) -> list[Grounding]:
        """The rules with their quantifiers spelled out."""
        return self._source.groundings

    @property
    def width(self) -> int:
        """The number of logit columns."""
        return self.layout.width

    @property
    def columns(self) -> list[str]:
        """The names of the logit columns.

        >>> Rules("label edge[2]; class size: small, large").columns
        ['edge[0]', 'edge[1]', 'size=small', 'size=large']
        """
        return self.layout.columns

    @property
    def outputs(self) -> list[str]:
        """The names of an assignment's columns.

        >>> Rules("label edge[2]; class size: small, large").outputs
        ['edge[0]', 'edge[1]', 'size']
        """
        return [output.name for output in self.layout.outputs]

    @property
    def names(self) -> list[str]:
        """Each rule's name, or else its text, in the order of `check`'s columns."""
        return [rule.title for rule in self.document.rules]

    @property
    def hard(self) -> list[bool]:
        """Which rules are hard, in the same order."""
        return [rule.weight is None for rule in self.document.rules]

    @property
    def exact(self) -> bool:
        """Whether every query is exact: no part is past the budget, and no rule links rows."""
        return self._engine is None or self._engine.exact

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the keywords that made these rules: `Rules(str(rules), **rules.options)` answers the same.

        >>> Rules("label a", tolerance=0.01).options["tolerance"]
        0.01
        """
        return dict(self._options)

    @property
    def has_hidden(self) -> bool:
        """Whether some output is hidden. `layout`, `outputs` and `columns` leave those out, and `groundings` do not."""
        return self._source.layout is not self.layout

    @cached_property
    def continuous(self) -> bool:
        """Whether there are number outputs or rules about probabilities, which the teacher cannot serve."""
        return bool(self.layout.of_kind("number")) or any(g.node.uses & CONTINUOUS for g in self.groundings)

    # The teacher, and the losses that come from it.

    def batch(
        self,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
        *,
        for_kernel: bool = False,
    ) -> Batch:
        """The arguments of a call, checked against these rules: what the teachers and penalties work on.

        Args:
            for_kernel: Copy a batch on another device to the CPU, unless these rules keep off the kernel.

        >>> Rules("label a, b").batch(torch.zeros(5, 2)).rows
        5
        """
        on_cpu = for_kernel and self._use_kernel
        return Batch(self._source.rules, self.givens, logits, given, mask, known, strength, weights, on_cpu)

    @capturable("teacher")
    def teacher(
        self,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
        *,
        geometry: str | None = None,
        amortised: TeacherStandIn | None = None,
    ) -> Teacher:
        """The network's distribution p, reweighted by the rules. The class describes the common arguments.

        Args:
            geometry: If given, a soft rule costs the square of its expected violation, and the teacher is the nearest
                to p in "kl", "euclidean" or "wasserstein" distance.
            amortised: A fitted `AmortisedTeacher` that stands in for this one.

        Returns:
            A distribution over assignments for each row, to ask for its `marginals`, `mode` and more.

        >>> rules = Rules("label bird; given wings; @ 2: wings -> bird")
        >>> rules.teacher(torch.zeros(2, 1), {"wings": [0, 1]}).marginals
        tensor([[0.5000],
                [0.8808]])
        """
        engine = self.engine
        # An amortised teacher is a network, and runs where the logits are.
        batch = self.batch(logits, given, mask, known, strength, weights, for_kernel=amortised is None)
        if geometry is None:
            return self._teacher_of(batch) if amortised is None else amortised.teacher(self, batch)
        from logicnet.teachers.enumerated import MAX_STATES, EnumeratedTeacher
        from logicnet.teachers.geometric import kl_weights

        if amortised is not None or geometry not in ("kl", *MAX_STATES):
            raise RuleError(
                f'geometry should be "kl", "euclidean" or "wasserstein", without amortised; got {geometry!r}.'
            )
        if isinstance(engine, ExpandedEngine):
            raise RuleError("A teacher with a geometry serves no hidden output, and no row output beside a sequence.")
        if geometry == "kl":
            return self._teacher_of(batch.reweighted(kl_weights(self._teacher_of(batch))))
        return EnumeratedTeacher(engine, batch, self._use_kernel, geometry)

    def _teacher_of(self, batch: Batch) -> Teacher:
        return self._teacher_class(self.engine, batch, self._use_kernel)

    @capturable("assignment")
    def predict(
        self,
        logits: Logits | Arrays,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
        *,
        geometry: str | None = None,
        amortised: TeacherStandIn | None = None,
    ) -> Any:
        """The teacher's most probable assignment, which never breaks a hard rule. The arguments are `teacher`'s.

        Hidden outputs are summed out first, so an answer's probability counts every way in which they fit it.

        Returns:
            Integers [..., outputs], or [...] for a single class, with -100 at masked positions. They are a NumPy
            array if the logits were.

        >>> Rules("label x[3]; exactly(1, x)").predict(torch.tensor([1.0, 3.0, 2.0]))
        tensor([0, 1, 0])
        """
        as_arrays = type(logits) is not Tensor and holds_arrays(logits)
        tensors: Any = from_arrays(logits, "logits") if as_arrays else logits
        mode = self.teacher(tensors, given, mask, known, strength, weights, geometry=geometry, amortised=amortised).mode
        return to_arrays(mode) if as_arrays else mode

    @capturable("loss")
    def semantic_loss(
        self,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
        reduction: str = "mean",
        *,
        by_rule: bool = False,
    ) -> Tensor:
        """-log Z: with hard rules, -log of the probability that they hold (Xu et al., 2018).

        Args:
            by_rule: Add a last axis with the loss of each rule on its own, at the cost of a circuit and a pass for
                each. Those add up to the whole only where the rules share no output.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.

        >>> Rules("label bird, animal; bird -> animal").semantic_loss(torch.zeros(8, 2))  # -log 3/4
        tensor(0.2877)
        """
        engine = self.engine
        batch = Batch(engine.rules, self.givens, logits, given, mask, known, strength, weights, self._use_kernel)
        if not by_rule:
            return self._teacher_class(engine, batch, self._use_kernel).semantic_loss(reduction)
        batch.rule_weights()  # refuses a name that is no soft rule
        shared: dict[str, Any] = {"given": batch.given, "mask": mask, "known": known, "strength": strength}
        if batch.home is not None:
            shared = copied_together(shared)  # once, and not for each rule
        losses = []
        for alone in self._one_by_one:
            own_weights = {name: value for name, value in (batch.weights or {}).items() if name in alone.names}
            losses.append(alone.semantic_loss(batch.logits, weights=own_weights, reduction=reduction, **shared))
        if losses:
            return batch.result(torch.stack(losses, -1))
        shape = batch.shape if check_reduction(reduction) == "none" else ()
        return batch.result(batch.logits.new_zeros(*shape, 0))

    @no_compile
    def expected_violations(
        self,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
    ) -> Tensor:
        """The mean of `violations` under the teacher, [..., rules], with no gradient. A hard rule has none.

        >>> Rules("label a; @ 2: a").expected_violations(torch.zeros(1))
        tensor([0.1192])
        """
        batch = self.batch(logits, given, mask, known, strength, weights, for_kernel=True)
        return expected_violations(batch, self._teacher_of)

    @no_compile
    def distribution(
        self,
        value: str,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
    ) -> Distribution:
        """The teacher's probability of each value of an expression. Differentiable, and compiled on first use.

        Args:
            value: The name of a `let` or of a hidden output, or any other term or formula. A truth is 0 or 1. Where a
                missing given leaves it undecided, it has no value.

        >>> Rules("class a, b: 0..1; let total = a + b").distribution("total", torch.zeros(4))
        Distribution(values=tensor([0, 1, 2]), probs=tensor([0.2500, 0.5000, 0.2500]))
        """
        batch = self.teacher(logits, given, mask, known, strength, weights).batch
        with_texts = {**self.givens.check_names(given), **(batch.given or {})}  # the value may make new tests of them
        document, values = with_value(self.document, value, batch, with_texts)
        return distribution_of(values, batch, self._extended(document).teacher, with_texts, mask)

    @cached_property
    def _extended(self) -> Callable[[Document], "Rules"]:
        return lru_cache(KEPT_EXPRESSIONS)(partial(Rules, **self._options))

    # Penalties and projection, which need no circuit.

    @capturable("loss")
    def fuzzy_loss(
        self,
        logits: Logits,
        logic: str | Mapping[str, str] = "lukasiewicz",
        given: Given = None,
        mask: TensorLike | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
        reduction: str = "mean",
        *,
        by_rule: bool = False,
        from_logits: bool = True,
    ) -> Tensor:
        """The sum over groundings of weight x (1 - truth on the probabilities). A hard rule weighs 1.

        The cost is linear in the size of the ground rules.

        Args:
            logic: "lukasiewicz", "godel", "product", "log_product" (-log truth), or a dict that picks each of "and",
                "or" and "implies".
            by_rule: Add a last axis with each rule's share.
            from_logits: False if the columns are probabilities already.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.

        >>> Rules("label bird, animal; bird -> animal").fuzzy_loss(torch.tensor([0.8, 0.5]).logit(), "product")
        tensor(0.4000)
        """
        penalty = self.penalties.fuzzy(logic)
        batch = self.batch(logits, given, mask, None, strength, weights)
        return penalty(batch, reduction=reduction, by_rule=by_rule, from_logits=from_logits)

    @capturable("loss")
    def dl2_loss(
        self,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        strength: TensorLike = 1.0,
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

        A comparison costs its gap, and "and" adds. Between plain labels, `a -> b` reads `p(a) <= p(b)`.

        Args:
            by_rule: Add a last axis with each rule's share.
            from_logits: False if the columns of labels and classes are probabilities already.
            margin: What a strict comparison with equal sides costs.
            tolerance: How far `<=`, `>=` and `=` may miss at no cost, as in `check`.
            disjunction: Whether "or" takes the "product" of its parts' losses, or their "min".
            decided: Read a label or class as what the network decides, at a cost of the gap between its logits.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.

        >>> Rules("number low, high; low <= high").dl2_loss(torch.tensor([3.0, 1.0]))
        tensor(2.)
        """
        if decided and not from_logits:
            raise RuleError("decided=True reads the gaps between logits, so it needs from_logits=True.")
        penalty = self.penalties.dl2(disjunction, decided)
        batch = self.batch(logits, given, mask, None, strength, weights)
        return penalty(
            batch, reduction=reduction, by_rule=by_rule, from_logits=from_logits, margin=margin, tolerance=tolerance
        )

    @no_compile
    def probabilities(self, logits: Logits) -> Any:
        """What `project` takes: a sigmoid for each label, a softmax over each class, and numbers as they are.

        Returns:
            A tensor or a dict, shaped like the logits.

        >>> Rules("label a; number x").probabilities(torch.tensor([0.0, 7.0]))
        tensor([0.5000, 7.0000])
        """
        batch = self.batch(logits)
        return batch.like_logits(batch.index.probabilities(batch.logits.movedim(-1, 0)).movedim(0, -1))

    @no_compile
    def project(
        self,
        values: Logits | Arrays,
        given: Given = None,
        mask: TensorLike | None = None,
        *,
        scale: TensorLike | None = None,
        margin: float = STRICT_MARGIN,
        numbers_only: bool = False,
    ) -> Any:
        """The nearest numbers and probabilities that obey the hard rules, which must be linear. Differentiable once.

        It is solved in float64, on the CPU.

        Args:
            values: Shaped like the logits, but with probabilities for labels and classes.
            scale: The unit of distance for each column, such as its standard deviation, [width].
            margin: By about how much a strict comparison is met.
            numbers_only: Leave the probabilities as they are.

        Returns:
            A tensor, a NumPy array or a dict, like `values`, that passes `check` on every hard rule.

        Raises:
            Unsatisfiable: No values satisfy some row.

        >>> Rules("number low, high; low <= high").project(torch.tensor([3.0, 1.0]))
        tensor([2., 2.])
        """
        refuse_tracing("project")
        as_arrays = holds_arrays(values)
        tensors: Any = from_arrays(values, "values") if as_arrays else values
        nearest = self.projector(tensors, given, mask, scale, margin, numbers_only)
        return to_arrays(nearest) if as_arrays else nearest

    # The truth of the rules at fixed outputs.

    @no_compile
    def check(
        self,
        y: Logits | Arrays | TensorLike | None,
        given: Given = None,
        mask: TensorLike | None = None,
        *,
        tolerance: float = TOLERANCE,
        skip_nan: bool = False,
    ) -> Any:
        """Whether each row obeys each rule, read off the rules with no circuit.

        A fractional given counts as true from 0.5 up. With unknown outputs (-100), a rule fails only where its
        known parts already break it. A sequence with no mask loses the positions that are wholly unknown.
        Hidden outputs take the one setting that breaks the fewest hard groundings, and then costs the least.

        Args:
            y: An assignment, or numbers and probabilities as `project` returns them. None leaves every output
                unknown, which serves rules about givens alone.
            tolerance: How far `<=`, `>=` and `=` may miss, beyond the rounding error of `y`. 0 makes them exact.
            skip_nan: Count a number that is NaN as unknown. Otherwise it breaks every rule that reads it.

        Returns:
            Boolean [..., rules]: a NumPy array if `y` was one or a dict of them, and otherwise a tensor.

        >>> Rules("label bird, animal; bird -> animal").check([[1, 1], [1, 0], [1, -100]]).flatten()
        tensor([ True, False,  True])
        """
        return self._checks.holds(self.checker, y, given, mask, tolerance, skip_nan)

    @no_compile
    def undecided(
        self, y: Logits | Arrays | TensorLike | None, given: Given = None, mask: TensorLike | None = None
    ) -> Any:
        """Where a missing value leaves some grounding of a rule undecided, so that it holds. Shaped like `check`.

        >>> rules = Rules("label approved; given income?; income < 15000 -> not approved")
        >>> rules.undecided([[1], [0], [1]], {"income": [None, None, 20000]}).flatten()
        tensor([ True, False, False])
        """
        return ~self._checks.holds(self._checks.decided, y, given, mask, TOLERANCE, True)

    @no_compile
    def violations(
        self, y: Logits | TensorLike, given: Given = None, mask: TensorLike | None = None, *, worst: bool = False
    ) -> Tensor:
        """1 - truth, summed over each rule's groundings. Times strength and weight, it is the teacher's energy.

        Args:
            y: As for `check`.
            worst: Let unknown outputs and `Interval` givens take the values that break each rule most, not least.

        Returns:
            [..., rules].

        >>> Rules("label x[3]; @ 1: forall i: x[i]").violations([1, 0, 0]).tolist()
        [2.0]
        """
        checker = self._checks.at_worst if worst else self.checker
        return self._checks.violations(checker, y, given, mask)

    @no_compile
    def activations(self, y: Logits | TensorLike, given: Given = None, mask: TensorLike | None = None) -> Tensor:
        """How many of each rule's groundings fire, [..., rules]. `y` is as for `check`.

        An implication fires as far as its premise is surely true, and any other rule always does.

        >>> Rules("label bird, animal; bird -> animal").activations([[1, 1], [0, 1]]).tolist()
        [[1.0], [0.0]]
        """
        return self._checks.violations(self._checks.of_premises, y, given, mask, skip_nan=True)

    # The parts behind those methods, for the rest of the package. All but the engine are built on first use.

    @property
    def engine(self) -> Engine:
        """The compiled form. Raises `RuleError`, naming the rule, if the teacher cannot serve these rules."""
        if self._engine is None:
            raise self._refusal.prefixed()  # a copy, so that tracebacks do not pile up on the one that is kept
        return self._engine

    @property
    def lowered_groundings(self) -> list[Grounding]:
        """The groundings, with comparisons in the form that the checker, the penalties and the projector read."""
        return self._checks.lowered_groundings

    @property
    def checker(self) -> Checker:
        """What `check` and `violations` run."""
        return self._checks.at_best

    @cached_property
    def penalties(self) -> "Penalties":
        """What `fuzzy_loss` and `dl2_loss` run."""
        from logicnet.losses.penalties.penalty import Penalties

        self._refuse_hidden("A fuzzy or DL2 loss")
        return Penalties(self.document.rules, self.lowered_groundings, self.givens, self._use_kernel)

    @cached_property
    def projector(self) -> "Projector":
        """What `project` runs."""
        from logicnet.projection.projector import Projector

        self._refuse_hidden("project")
        if self.layout.mixed:
            raise RuleError("project serves no row output beside a sequence.", hint="Use predict or dl2_loss.")
        return Projector(self.document.rules, self.lowered_groundings, self.givens)

    def _refuse_hidden(self, method: str) -> None:
        if self.has_hidden:
            raise RuleError(
                f"{method} needs a probability for every output, and a hidden one has none.",
                hint="Use semantic_loss, ConditionalLoss or predict, which sum it out.",
            )

    @cached_property
    def _one_by_one(self) -> list["Rules"]:
        return [Rules(replace(self.document, rules=(rule,)), **self._options) for rule in self.document.rules]

    def __add__(self, other: "Rules | str") -> "Rules":
        if not isinstance(other, Rules | str):
            return NotImplemented
        return Rules(joined(self.document, other if isinstance(other, str) else other.document), **self._options)

    def __radd__(self, other: int) -> "Rules":
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented

    def __str__(self) -> str:
        return self._source.text

    def __repr__(self) -> str:
        rules = _counted(len(self.document.rules), "rule")
        return f"<Rules: {rules} over {_counted(self.width, 'column')}, {'exact' if self.exact else 'approximate'}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rules) and self.document == other.document

    def __hash__(self) -> int:
        return hash(self.document)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if type(self) is not Rules:  # a subclass must come back as itself
            return super().__reduce_ex__(protocol)
        return blank_rules, (), self.__getstate__()

    def __getstate__(self) -> tuple[str, dict[str, Any]]:
        # Bytes, since `torch.load` refuses NumPy arrays, and its `map_location` would move tensors.
        return str(self), {**self._options, "compiled": safetensors.numpy.save(self.compiled_arrays())}

    def __setstate__(self, state: tuple[str, dict[str, Any]]) -> None:
        text, options = state
        if "tolerance" not in options:  # pickled by 0.2.0
            text = migrate_rules(text)
        else:
            options = {**options, "compiled": safetensors.numpy.load(options["compiled"])}
        Rules.__init__(self, SavedText(text), **options)

    def __deepcopy__(self, memo: Any) -> "Rules":
        return self


allow_in_checkpoints(Rules)
dump_as_text(Rules)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
