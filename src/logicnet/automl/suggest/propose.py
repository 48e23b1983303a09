"""From a table's targets and columns to a short list of rules."""

from collections.abc import Iterator, Sequence

import numpy as np

from logicnet.automl.suggest.between_outputs import OutputRules
from logicnet.automl.suggest.bounds import bounds, pile_at
from logicnet.automl.suggest.columns import FEWEST_ROWS, Column, Numbers, spelled_number
from logicnet.automl.suggest.combinations import class_tables
from logicnet.automl.suggest.evidence import STRONG, RuleEvidence, Split, Suggestion
from logicnet.automl.suggest.facts import Consequences, RowFacts, Target, negation, spelled
from logicnet.automl.suggest.premises import Conclusion, PremiseSearch

MOST_CONCLUSIONS = 400  # that conditions on columns are searched for: those of the most evenly split outputs


def propose(targets: Sequence[Target], columns: Sequence[Column], split: Split, confidence: float) -> list[Suggestion]:
    """Every rule that the rows bear out, and that does not follow from the others.

    Args:
        targets: The outputs, with their values.
        columns: The other columns.
        split: Which rows to search.
        confidence: The share of its rows on which a soft rule must hold.
    """
    numbers = [Numbers(target.output.name, target.values) for target in targets if target.output.kind == "number"]
    facts = RowFacts(targets)
    tables, settled = class_tables(targets, confidence)
    output_rules = OutputRules(facts, split, confidence, settled)
    found = [*tables, *output_rules.find()]
    numeric_columns = [column for column in columns if isinstance(column, Numbers) and not column.is_date]
    found += bounds(numbers, numeric_columns, split, confidence)
    piles = [pile for output in numbers for pile in _piles(output)]
    literals = _worth_concluding(facts)
    search = PremiseSearch(columns, split, confidence, len(literals) + len(piles))
    found += _conditions(search, facts, literals, output_rules.hard_consequences)
    for pile in piles:
        by_outputs, covered = _pile_by_outputs(facts, pile, split, confidence)
        found += by_outputs
        found += [rule for rule, _ in search.rules(pile, covered, hard=True)]
    return found


def _worth_concluding(facts: RowFacts) -> list[int]:
    """Literals that could be told from chance, the rarest first: a rule for one also covers all that it implies."""
    evenness = np.minimum(facts.sizes, facts.sizes[np.arange(len(facts)) ^ 1])
    literals = np.argsort(-evenness, kind="stable")[:MOST_CONCLUSIONS]
    return sorted(literals[evenness[literals] >= FEWEST_ROWS].tolist(), key=facts.sizes.__getitem__)


def _conditions(
    search: PremiseSearch, facts: RowFacts, literals: list[int], known: Consequences
) -> Iterator[Suggestion]:
    earlier: list[tuple[int, np.ndarray]] = []  # each rule's conclusion, and the rows of its premise
    for hard in (True, False):
        for literal in literals:
            if facts.denies_one_of_many(literal) and not hard:
                continue  # most columns make most values unlikely, which is no news
            conclusion = Conclusion(facts.text(literal), facts.holds(literal), facts.holds(negation(literal)))
            covered = np.zeros(len(conclusion.holds), bool)
            for concluded, rows in earlier:
                if known.follows[concluded, literal]:
                    covered |= rows
            for rule, rows in search.rules(conclusion, covered, hard):
                earlier.append((literal, rows))
                yield rule


def _piles(output: Numbers) -> Iterator[Conclusion]:
    """That the number is at its least or its greatest value, where many rows are."""
    known = ~np.isnan(output.values)
    values = output.values[known]
    if not len(values):
        return
    for value in sorted({values.min(), values.max()}):
        if pile_at(values, value):
            holds = output.values == value
            yield Conclusion(f"{spelled(output.name)} = {spelled_number(float(value))}", holds, known & ~holds)


def _pile_by_outputs(
    facts: RowFacts, pile: Conclusion, split: Split, confidence: float
) -> tuple[list[Suggestion], np.ndarray]:
    """Hard rules such as `not approved -> amount = 0`, and the rows that they cover."""
    found = []
    covered = np.zeros(len(pile.holds), bool)
    for literal in np.argsort(-facts.sizes, kind="stable").tolist():
        applies = facts.holds(literal) & (pile.holds | pile.fails)
        new = RuleEvidence.count(applies & ~covered, pile.fails, pile.chance, split)
        if new.failures == 0 and new.expected >= STRONG and new.convinces(confidence, len(facts)):
            evidence = RuleEvidence.count(applies, pile.fails, pile.chance, split)
            found.append(Suggestion("implication", f"{facts.text(literal)} -> {pile.text}", True, evidence))
            covered |= applies
    return found, covered
