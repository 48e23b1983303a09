"""What one set of rules keeps for the rows that its circuit does not cover."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property

from logicnet.compiler.compile import Compiled
from logicnet.compiler.formulas import TooLarge
from logicnet.errors import Intractable, Message, MessagePart, Option, listing
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.teachers.approximate.template import FactorTemplate
from logicnet.teachers.best_answer.cycle_cuts import CuttingSolver
from logicnet.teachers.warning import warn_of_approximation

SHOWN_RULES, SHOWN_CHARACTERS = 5, 100


class Remainder:
    """What the circuit leaves out of a row: its parts past the budget or, if it is linked, everything.

    Attributes:
        links: The groundings of each link, if this is for linked rows.
        outputs: The outputs that it answers for.
    """

    def __init__(
        self,
        layout: Layout,
        rules: Sequence[Rule],
        groundings: Sequence[Grounding],
        compiled: Compiled,
        links: Mapping[str, Sequence[Grounding]],
        lock: threading.RLock,
    ) -> None:
        self.links = links
        self._layout = layout
        self._rules = rules
        self._groundings = groundings
        self._compiled = compiled
        self._lock = lock
        self._parts = compiled.parts if links else compiled.oversized
        count = len(layout.outputs)
        self.outputs = list(range(count))
        if not links:
            self.outputs = sorted(variable for part in self._parts for variable in part.variables if variable < count)

    @cached_property
    def titles(self) -> list[str]:
        """The names of its rules, those of the links first."""
        numbers = sorted({grounding.rule for groundings in self.links.values() for grounding in groundings})
        numbers += sorted({rule for part in self._parts for rule, _ in part.constraints})
        return list(dict.fromkeys(self._rules[number].title for number in numbers))

    @property
    def subject(self) -> str:
        """A few of those names, for a message."""
        return listing([title[:SHOWN_CHARACTERS] for title in self.titles], SHOWN_RULES)

    @cached_property
    def template(self) -> FactorTemplate:
        """Raises `Intractable` if the factors cannot be built."""
        with self._lock:  # two threads must not grow the store of formulas at once
            try:
                return FactorTemplate(self._layout, self._compiled.lowering, self._parts, self.outputs, self.links)
            except TooLarge:
                raise self.too_large() from None

    @cached_property
    def solver(self) -> CuttingSolver:
        """Finds the best answers for `outputs`."""
        return CuttingSolver(self._layout, self._rules, self._groundings, self.outputs)

    def too_large(self) -> Intractable:
        """The error for factors that do not fit in memory."""
        return self.refusal(f"The tables of {self.subject} are too large for the teacher, even approximately.")

    def refusal(self, *cause: MessagePart, tolerance_helps: bool = False) -> Intractable:
        """An error that names the rules and the ways out."""
        ways: list[MessagePart] = ["You can "]
        if tolerance_helps:
            ways += ["raise ", Option("tolerance"), " (inf accepts any error), "]
        if self.links:
            ways.append("link fewer rows in loops, ")
        if self._compiled.oversized:
            ways += ["raise ", Option("budget"), " so that the rules compile, "]
        ways.append("weaken or leave out some rules, or train with fuzzy_loss. predict is not affected.")
        return Intractable(*cause, hint=Message(*ways), rules=self.titles)


class Approximation:
    """The remainders of a set of rules, and whether it has warned of them.

    Attributes:
        oversized: The remainder of rows that are not linked, or None if the circuit covers them.
        linked: That of linked rows, or None if the rules have no link.
    """

    def __init__(
        self,
        layout: Layout,
        rules: Sequence[Rule],
        groundings: Sequence[Grounding],
        compiled: Compiled,
        links: Mapping[str, Sequence[Grounding]],
    ) -> None:
        lock = threading.RLock()
        self.oversized = Remainder(layout, rules, groundings, compiled, {}, lock) if compiled.oversized else None
        self.linked = Remainder(layout, rules, groundings, compiled, links, lock) if links else None
        self._warned = False

    def warn(self, message: str) -> None:
        """Issue an `ApproximationWarning`, unless one has been issued."""
        if not self._warned:
            self._warned = True
            warn_of_approximation(message)
