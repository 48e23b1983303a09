"""Hard rules that contradict each other whatever the givens are."""

from collections.abc import Collection, Sequence

import numpy as np

from logicnet.compiler.analysis.feasibility import Feasibility
from logicnet.compiler.analysis.gate_template import GateTemplate
from logicnet.compiler.analysis.sat import GaveUp, smallest_conflict, unsatisfiable
from logicnet.compiler.compile import BUDGET, Compiled, compile_rules
from logicnet.errors import RuleError
from logicnet.language.ast import Rule
from logicnet.language.ir import CONTINUOUS, Grounding
from logicnet.language.layout import Layout

SEARCH_BUDGET = 1_000_000  # of the SAT solver, which every large set of rules may have to spend when it is made
MAX_COMPILATIONS = 200  # of subsets of the rules, to narrow down a conflict


def require_satisfiable(
    layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding], compiled: Compiled | None = None
) -> None:
    """Raise `Unsatisfiable` if the hard rules about labels and classes contradict each other.

    A comparison of givens or of numbers is taken to come out whichever way suits the rule. A contradiction that the
    solver does not find within its budget passes, and shows when a row is solved.

    Args:
        compiled: What the compiler made of the rules, which leaves only its impossible or oversized parts to look at.
            None for rules that it does not serve, such as those with numbers.

    >>> import logicnet as ln
    >>> ln.Rules("label a; number x; a; not a")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    logicnet.errors.Unsatisfiable: No output satisfies both "a" and "not a". ...
    """
    hard = [grounding for grounding in groundings if rules[grounding.rule].weight is None and not grounding.link]
    certain = compiled is not None and bool(compiled.impossible)
    if compiled is not None:
        if layout.sequence and not certain:
            return
        suspects = {rule for part in compiled.impossible or compiled.oversized for rule, _ in part.constraints}
        hard = [grounding for grounding in hard if grounding.rule in suspects]
    if not hard:
        return
    conflict = None if layout.sequence else _solved_conflict(layout, rules, hard)
    # A solver sees one length of a sequence at a time, and only the compiler sees them all.
    if conflict is None and (certain or layout.sequence):
        conflict = _compiled_conflict(layout, rules, hard, certain)
    if conflict is not None:
        hint = 'Mend or remove one, or make it soft with a weight such as "@ 2:".'
        raise unsatisfiable([rules[rule].title for rule in conflict], hint=hint)


def _solved_conflict(layout: Layout, rules: Sequence[Rule], hard: Sequence[Grounding]) -> list[int] | None:
    network = GateTemplate(layout, rules, hard).unroll([1]).network
    allowed = np.ones(len(network.value_variable), bool)
    search = Feasibility(network, allowed, network.input_upper, budget=SEARCH_BUDGET, any_size=False)
    try:
        if search.conflict() is None:
            return None
    except GaveUp:
        return None
    return search.smallest_conflict()


def _compiled_conflict(
    layout: Layout, rules: Sequence[Rule], hard: Sequence[Grounding], certain: bool
) -> list[int] | None:
    discrete = [grounding for grounding in hard if not grounding.node.uses & CONTINUOUS]
    attempts = 0

    def conflict(some: Collection[int]) -> list[int] | None:
        nonlocal attempts
        attempts += 1
        if attempts > MAX_COMPILATIONS:
            raise GaveUp
        chosen = set(some)
        try:
            compiled = compile_rules(layout, rules, [g for g in discrete if g.rule in chosen], BUDGET // 10)
        except RuleError:
            return None
        if not compiled.impossible:
            return None
        return sorted({rule for rule, _ in compiled.impossible[0].constraints if rule in chosen})

    suspects = sorted({grounding.rule for grounding in discrete})
    if not certain and conflict(suspects) is None:
        return None
    return smallest_conflict(suspects, conflict)
