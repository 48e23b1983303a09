"""Everything that is worked out once for a set of rules, so that a teacher's queries only have to run it."""

from collections import defaultdict
from collections.abc import Sequence

from logicnet.compiler.compile import compile_rules
from logicnet.compiler.storage import StoredCircuit
from logicnet.errors import RuleError, Unsatisfiable
from logicnet.language.ast import Rule
from logicnet.language.ir import CONTINUOUS, Grounding, Probability, walk
from logicnet.language.layout import Layout
from logicnet.language.source import Compilable
from logicnet.teachers.leaf_weights import LeafWeigher
from logicnet.tensors.givens import Givens

# The name of the rule that `teachers.expanded` adds. It is not the user's, so messages leave it out.
CARRYING = "a row output has one value"


class Engine:
    """Compiled rules, with what a teacher needs beside the circuit.

    Args:
        source: The rules.
        givens: How they read their givens.
        budget: The compiler's.
        tolerance: The largest error of a marginal that an approximate query may have.
        stored: What the rules compiled to before, if that was kept.

    Raises:
        RuleError: The teacher cannot serve the rules.
    """

    def __init__(
        self,
        source: Compilable,
        givens: Givens,
        budget: int,
        tolerance: float,
        stored: StoredCircuit | None = None,
    ) -> None:
        self.ground = source
        self.layout = source.layout
        self.rules = source.rules
        self.givens = givens
        self.tolerance = tolerance
        restored = None if stored is None else stored.restored(source)
        self.is_restored = restored is not None
        if not self.is_restored:
            _refuse_numbers(self.layout, self.rules, self.groundings)
        self.compiled = restored or compile_rules(self.layout, self.rules, self.groundings, budget)
        self.circuit = self.compiled.circuit
        self.links: dict[str, list[Grounding]] = defaultdict(list)
        if self.layout.of_kind("link"):
            for grounding in self.groundings:
                if grounding.link:
                    self.links[grounding.link].append(grounding)
        self.exact = not (self.compiled.oversized_numbers or self.links)
        self.leaf_weigher = LeafWeigher(self.rules, self.compiled.leaf_weights)

    @property
    def groundings(self) -> list[Grounding]:
        return self.ground.groundings

    def require_satisfiable(self) -> None:
        """Raise `Unsatisfiable` if the hard rules contradict each other whatever the givens are."""
        if not (self.compiled.oversized or self.compiled.impossible):
            return
        from logicnet.compiler.analysis.sat import unsatisfiable
        from logicnet.compiler.analysis.unsat_core import require_satisfiable

        try:
            require_satisfiable(self.layout, self.rules, self.groundings, self.compiled)
        except Unsatisfiable as error:
            if CARRYING not in error.rules:
                raise
            raise unsatisfiable([title for title in error.rules if title != CARRYING], hint=str(error.hint)) from None


def _refuse_numbers(layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding]) -> None:
    for grounding in groundings:
        if grounding.node.uses & CONTINUOUS:
            numbers = bool(grounding.numbers)
            if not numbers and not any(isinstance(node, Probability) for node in walk([grounding.node])):
                raise RuleError(
                    f'The teacher cannot serve rule "{rules[grounding.rule].title}": it compares a mean over the '
                    "sequence, or a sum over it that is not linear. Use dl2_loss or fuzzy_loss."
                )
            subject = "number outputs" if numbers else "probabilities"
            methods = "dl2_loss or project" if numbers else "dl2_loss, fuzzy_loss or project"
            raise RuleError(
                f'Rule "{rules[grounding.rule].title}" is about {subject}, and the teacher serves only rules about '
                f"labels and classes. Use {methods}."
            )
    if declared := layout.of_kind("number"):
        raise RuleError(
            f'"{declared[0].name}" is a number, and the teacher serves only labels and classes. '
            "Use dl2_loss or project."
        )
