"""The truth of a set of rules at fixed outputs, in each of the readings that `Rules` offers."""

from functools import cached_property
from typing import Any

from torch import Tensor

from logicnet.evaluation.checker import Checker, passes
from logicnet.evaluation.comparisons import TOLERANCE, lower_comparisons
from logicnet.language.ir import Grounding
from logicnet.language.source import RuleSource
from logicnet.teachers.expanded.completion import Completion
from logicnet.tensors.arrays import from_arrays, holds_arrays, to_arrays
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import TensorLike


class Checks:
    """A checker for each reading, built on first use. They read hidden outputs too, which are filled in for them.

    Args:
        source: The rules.
        givens: How they read their givens, under the visible layout.
        budget, use_kernel: For the teacher that fills in hidden outputs.
    """

    def __init__(self, source: RuleSource, givens: Givens, budget: int, use_kernel: bool) -> None:
        self._source = source
        self._givens = givens
        self._budget = budget
        self._use_kernel = use_kernel
        self._has_hidden = source.layout is not givens.layout

    @cached_property
    def lowered_groundings(self) -> list[Grounding]:
        """The groundings, with their comparisons lowered."""
        return lower_comparisons(self._source.layout, self._source.rules, self._source.groundings)

    @cached_property
    def at_best(self) -> Checker:
        """What is unknown takes the values that break a rule least."""
        source = self._source
        givens = Givens(source.layout, source.rules, source.groundings) if self._has_hidden else self._givens
        return Checker(len(source.rules), self.lowered_groundings, givens)

    @cached_property
    def at_worst(self) -> Checker:
        """What is unknown takes the values that break a rule most."""
        return Checker(len(self._source.rules), self.lowered_groundings, self.at_best.givens, worst=True)

    @cached_property
    def of_premises(self) -> Checker:
        """Its violations are the groundings that fire."""
        return self.at_best.of_premises()

    @cached_property
    def decided(self) -> Checker:
        """Its violations are the groundings that a missing value leaves undecided."""
        source = self._source
        lowered = lower_comparisons(source.layout, source.rules, source.decided_groundings)
        checker = Checker(len(source.rules), lowered, self.at_best.givens)
        checker.continuous = self.at_best.continuous
        return checker

    @cached_property
    def _completion(self) -> Completion:
        return Completion(self._source, self._givens, self._budget, self._use_kernel)

    def violations(
        self,
        checker: Checker,
        y: Any,
        given: Given,
        mask: TensorLike | None,
        tolerance: float = TOLERANCE,
        *,
        crisp: bool = False,
        skip_nan: bool = False,
    ) -> Tensor:
        """`Checker.violations`, for a `y` that has no hidden outputs, or is None."""
        if y is None:
            y, given, mask = self._givens.with_unknown_outputs(given, mask)
            skip_nan = True
        if self._has_hidden:
            y, mask = self._completion.completed(y, given, mask)
        return checker.violations(y, given, mask, tolerance, crisp, skip_nan)

    def holds(
        self, checker: Checker, y: Any, given: Given, mask: TensorLike | None, tolerance: float, skip_nan: bool
    ) -> Any:
        """Where there is no violation, as an array if `y` was one."""
        as_arrays = holds_arrays(y)
        outputs = from_arrays(y, "y") if as_arrays else y
        holds = passes(self.violations(checker, outputs, given, mask, tolerance, crisp=True, skip_nan=skip_nan))
        return to_arrays(holds) if as_arrays else holds
