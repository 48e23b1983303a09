"""Expanded rules, compiled, and the lesser rule sets that some of their queries need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from logicnet.compiler.storage import StoredCircuit
from logicnet.errors import Intractable, Message, Option, RuleError
from logicnet.language.ast import Declaration, NumberExpr, Rule
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.language.source import Compilable, GroundRules
from logicnet.teachers.engine import CARRYING, Engine
from logicnet.teachers.expanded.rewriting import along_the_sequence, of_empty_sequence, with_second_copy
from logicnet.tensors.givens import Givens


class ExpandedEngine(Engine):
    """The engine of the expanded rules. Its last rule is the one that carries row outputs along.

    Attributes:
        written: The layout as it was written, with any hidden outputs.
        carried: The row outputs that have their value at every position, and not only at the first.
        hidden_count: How many outputs are hidden.
        warned: Whether a best answer has been given without proof.
    """

    def __init__(
        self, source: Compilable, givens: Givens, budget: int, tolerance: float, stored: StoredCircuit | None = None
    ) -> None:
        self.written = source.layout
        self.carried: set[int] = set()
        self.hidden_count = len(self.written.outputs) - len(self.written.visible.outputs)
        self.warned = False
        self._budget = budget
        self._written_groundings = groundings = source.groundings
        if self.written.mixed:
            groundings, self.carried = along_the_sequence(self.written, groundings, len(source.rules))
        rules = [*source.rules, Rule(name=CARRYING, weight=None, body=NumberExpr(1))]
        super().__init__(GroundRules(self.written.expanded(), rules, groundings), givens, budget, tolerance, stored)

    def _engine_of(self, layout: Layout, groundings: list[Grounding]) -> Engine:
        return Engine(GroundRules(layout, self.rules, groundings), self.givens, self._budget, self.tolerance)

    @cached_property
    def when_empty(self) -> Engine:
        """Serves the row outputs of a sequence with no unmasked position, at one position that stands in for it."""
        engine = self._engine_of(self.layout, of_empty_sequence(self._written_groundings))
        if not engine.exact:
            raise Intractable(
                "The rules about the row outputs are past the budget, so every sequence needs an unmasked position.",
                hint=Message("Leave out the empty ones, or raise ", Option("budget"), "."),
            )
        return engine

    @cached_property
    def always_settled(self) -> bool:
        """Whether the visible outputs are known to settle the hidden ones, whatever the givens are."""
        if not self.hidden_count:
            return True
        if self.ambiguity is None:
            return False
        # The flags' literals come last, true after false. A circuit holds no literal that the rules forbid.
        circuit = self.ambiguity.circuit
        true_literals = 1 + circuit.literals - 2 * np.arange(self.hidden_count)
        return not np.isin(circuit.step.operands, true_literals).any()

    @cached_property
    def ambiguity(self) -> Engine | None:
        """The engine of `with_second_copy`, or None if that does not compile.

        Where none of its flags can be true, a row's visible outputs settle its hidden ones.
        """
        about_hidden = reading_hidden(self.written, self.groundings)
        hard = [one for one in about_hidden if self.rules[one.rule].weight is None and not one.link]
        hidden = [declaration for declaration in self.written.declared.values() if declaration.hidden]
        copies = [replace(one, name=f"{one.name}\0copy") for one in hidden]
        flags = [Declaration("label", f"{one.name}\0differs", one.shape) for one in hidden]
        try:
            layout = self.written.expanded([*copies, *flags])
            engine = self._engine_of(layout, with_second_copy(self.written, hard, len(self.rules) - 1))
        except RuleError:  # twice the hidden outputs are past a limit
            return None
        return engine if engine.exact else None


def reading_hidden(layout: Layout, groundings: Sequence[Grounding]) -> list[Grounding]:
    """Those of the groundings that read a hidden output of the layout."""
    visible = len(layout.visible.outputs)
    return [grounding for grounding in groundings if max(grounding.outputs, default=-1) >= visible]
