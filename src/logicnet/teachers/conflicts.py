"""Saying why no output obeys the hard rules."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from logicnet.compiler.compile import BUDGET, Part, compile_rules
from logicnet.compiler.formulas import FALSE
from logicnet.errors import Message, MessagePart, RuleError, Unsatisfiable, listing
from logicnet.teachers.approximate.factors import Factor, Factory
from logicnet.teachers.approximate.graph import Graph
from logicnet.teachers.approximate.sat import Clauses, GaveUp, smallest_conflict
from logicnet.teachers.engine import Engine
from logicnet.tensors.facts import Facts
from logicnet.tensors.inputs import BatchShape


def _by_rule(factory: Factory, part: Part, order: Callable[[int], int]) -> list[Factor]:
    """Factors that each hold one hard rule, so that rules can be switched off one by one."""
    groups = defaultdict(list)
    for rule, constraint in part.constraints:
        if factory.lowering.rules[rule].weight is None:
            groups[rule, factory.lowering.store.sequence or constraint].append((rule, constraint))
    return [factor for group in groups.values() for factor in factory.fitted(group, order)]


def _graph(engine: Engine, parts: Sequence[Part], links: bool) -> Graph:
    with engine.lock:
        outputs = range(len(engine.layout.outputs))
        return Graph(engine.layout, engine.compiled.lowering, parts, outputs, engine.links if links else {}, _by_rule)


def _error(engine: Engine, rules: Sequence[int], circumstance: MessagePart, advice: str) -> Unsatisfiable:
    titles = [engine.rules[rule].title for rule in rules]
    subject = {1: "", 2: "both "}.get(len(titles), "all of ") + listing([title[:120] for title in titles], 12)
    return Unsatisfiable(f"No output satisfies {subject}", circumstance, ".", hint=advice, rules=titles)


def _plainly_satisfiable(engine: Engine, part: Part) -> bool:
    """Whether giving each variable in turn its first open value meets no contradiction, as in any hierarchy."""
    store, current, domains = engine.compiled.lowering.store, list(part.formulas), dict[int, int]()
    mentions = store.index(current)
    for variable in (-1, *part.variables):
        mask = domains.get(variable, -1)
        found = store.propagate(
            current, mentions, [(variable, mask & -mask)] if variable >= 0 else store.units(current)
        )
        if found is None:
            return False
        domains |= {other: narrowed & domains.get(other, -1) for other, narrowed in found.items()}
        if not all(map(domains.__getitem__, found)):
            return False
    return FALSE not in current


def require_satisfiable(engine: Engine) -> None:
    """Raise `Unsatisfiable` if the hard rules contradict each other whatever the givens are."""
    compiled, layout = engine.compiled, engine.layout
    parts = compiled.impossible or ([] if layout.sequence else compiled.oversized)
    suspects = sorted({rule for part in parts for rule, _ in part.constraints if engine.rules[rule].weight is None})
    if not suspects or (not compiled.impossible and all(_plainly_satisfiable(engine, part) for part in parts)):
        return

    def recompiled(rules: Collection[int]) -> list[int] | None:
        groundings = [g for g in engine.groundings if g.rule in rules and not g.link]
        return list(rules) if compile_rules(layout, engine.rules, groundings, BUDGET // 10).impossible else None

    try:
        if layout.sequence:
            suspects = smallest_conflict(suspects, recompiled)
        else:
            (job,) = _graph(engine, parts, False).jobs(BatchShape(layout, (1,), torch.device("cpu")), np.arange(1), {})
            clauses = Clauses(job.network, np.zeros(job.index.shape[1]), job.rules.tolist())
            if clauses.conflict(suspects) is None:
                return
            suspects = smallest_conflict(suspects, clauses.conflict)
    except (GaveUp, RuleError):
        if not compiled.impossible:
            return
    raise _error(engine, suspects, "", 'Mend or remove one, or make it soft with a weight such as "@ 2:".')


def explain_row(
    engine: Engine,
    frame: BatchShape,
    row: int,
    literals: Tensor,
    pairs: Mapping[str, Tensor],
    facts: Callable[[bool], Facts],
    known: str | None,
) -> Unsatisfiable:
    """The error for a row that has no valid output. `known` names the argument that fixed some of its outputs."""
    suspects = [number for number, rule in enumerate(engine.rules) if rule.weight is None]
    try:
        graph = _graph(engine, engine.compiled.parts, bool(pairs))
        weights = graph.weights(frame, literals.nan_to_num(0.0, neginf=-np.inf), pairs, facts, 1.0, None)
        job = next(job for job in graph.jobs(frame, np.arange(frame.rows), pairs) if row in job.rows)
        index = job.index[(job.rows == row).any(1).argmax()]
        clauses = Clauses(job.network, weights[0].detach().cpu().numpy()[index], job.rules.tolist())
        suspects = smallest_conflict(sorted(set(job.rules.tolist())), clauses.conflict)
    except RuleError:
        pass
    causes = [f"its {known}"] * bool(known) + ["its givens"] * bool(engine.givens.used) + ["its links"] * bool(pairs)
    causes += [f"its length of {int(frame.kept()[row].sum())}"] * (engine.layout.sequence and not known)
    circumstance = Message(" for ", frame.row(row), f", with {' and '.join(causes)}" if causes else "")
    return _error(engine, suspects, circumstance, 'Correct the row, or make a rule soft with a weight such as "@ 2:".')
