"""What each rule says about each row, read off the teacher.

A *voter* is a rule that reads both givens and outputs. Its vote in a row is how it moves the teacher's marginals when
it alone is switched on. So a vote for "cat" is also one for "pet" under the hard rule `cat -> pet`, and a rule of any
form votes: on several outputs, against a value, or at some positions of a sequence.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from logicnet.language.ir import DISCRETE
from logicnet.rules import Rules
from logicnet.weights.unlabelled.literals import TINY, LiteralGroups
from logicnet.weights.unlabelled.rows import WeakRows

TRIAL_WEIGHT = 2.0  # at which a rule is switched on to see its vote
FAINTEST = 0.05  # of a full vote; a weaker one is rounding, or an echo through other rules
SIDE_EFFECT = 0.5  # of a rule's strongest vote in a row; weaker ones there are left out
DIRECT = 0.9  # of a rule's strongest vote anywhere; weaker ones follow from that one through other rules
COPY = 0.9999  # the Jaccard similarity from which two rules' votes are the same
NEAR_COPY = 0.7  # and from which they share one weight


def voter_names(rules: Rules) -> list[str]:
    """The rules that vote, hard and soft, in their order. A rule that links rows does not vote.

    >>> voter_names(Rules("label cat, pet; given purrs; cat -> pet; @ 1: purrs -> cat"))
    ['purrs -> cat']
    """
    reading = {g.rule for g in rules.groundings if g.link is None and g.node.uses & DISCRETE and g.givens}
    names = rules.names
    return list(dict.fromkeys(names[rule] for rule in sorted(reading)))


def without_links(rules: Rules) -> Rules:
    """The rules less those that link rows, so that any sample of the rows can be weighed."""
    if not rules.layout.of_kind("link"):
        return rules
    document = rules.document
    linking = {grounding.rule for grounding in rules.groundings if grounding.link is not None}
    document = replace(
        document,
        declarations=tuple(declaration for declaration in document.declarations if declaration.kind != "link"),
        rules=tuple(rule for position, rule in enumerate(document.rules) if position not in linking),
    )
    return Rules(document, **rules.options)


@dataclass(frozen=True)
class Voter:
    """One rule's votes.

    Attributes:
        name: The rule's name.
        written: Its weight, or None if it is hard.
        repeats: How many rules have this name, since one may be written twice.
        cells: Where it votes, in ascending order.
        columns: The literals of the outputs that it votes on.
        literals: Their groups.
        support: [cells, columns]: how far it is for each value, from 0 to 1.
    """

    name: str
    written: float | None
    repeats: int
    cells: np.ndarray
    columns: np.ndarray
    literals: LiteralGroups
    support: np.ndarray

    @cached_property
    def cast(self) -> np.ndarray:
        """[cells, columns]: the literals of each output on which it votes in that cell."""
        return self.literals.highest(self.support) > 0

    @cached_property
    def favoured(self) -> np.ndarray:
        """[cells, columns]: the values that it is for."""
        return self.support > self.literals.highest(self.support) / 2

    @cached_property
    def opposed(self) -> np.ndarray:
        """[cells, columns]: the values that it is against."""
        return self.cast & ~self.favoured

    @cached_property
    def count(self) -> int:
        """How many votes it casts: one for each cell and output."""
        return int(self.cast[:, self.literals.first].sum())

    def part_of(self, values: np.ndarray) -> np.ndarray:
        """The entries of `values` [all cells, all literals] that `support` stands for."""
        return values[np.ix_(self.cells, self.columns)]

    def agreement(self, probabilities: np.ndarray) -> float:
        """The mean probability of what it votes for. `probabilities` is [cells, columns], or one row for all."""
        return float((probabilities * self.favoured).sum() / max(self.count, 1))


class Votes:
    """The votes of every voter on some rows.

    Attributes:
        rows: The rows.
        voters: In the order of the rules.
        matrix: Sparse [cells x literals, voters], with their support.
    """

    def __init__(self, rows: WeakRows) -> None:
        self.rows = rows
        self.literals = rows.literals
        rules = rows.rules
        names = voter_names(rules)
        written = {rule.title: rule.weight for rule in rules.document.rules}
        repeats = Counter(rules.names)
        self.matrix = _support_matrix(rows, names, repeats)
        self.voters = [self._voter(position, name, written[name], repeats[name]) for position, name in enumerate(names)]

    def _voter(self, position: int, name: str, written: float | None, repeats: int) -> Voter:
        entries = slice(*self.matrix.indptr[position : position + 2])
        cell_of, literal_of = np.divmod(self.matrix.indices[entries], len(self.literals))
        cells, cell_ranks = np.unique(cell_of, return_inverse=True)
        columns, literals = self.literals.of_outputs(np.unique(self.literals.output[literal_of]))
        support = np.zeros((len(cells), len(columns)), np.float32)
        support[cell_ranks, np.searchsorted(columns, literal_of)] = self.matrix.data[entries]
        return Voter(name, written, repeats, cells, columns, literals, support)

    def by_name(self, weights: np.ndarray) -> dict[str, float]:
        """The soft voters' weights, as `Rules` takes them."""
        pairs = zip(self.voters, weights.tolist(), strict=True)
        return {voter.name: weight / voter.repeats for voter, weight in pairs if voter.written is not None}

    def tally(self, weights: np.ndarray) -> np.ndarray:
        """[cells, literals]: the sum of the votes, each times its voter's weight."""
        return (self.matrix @ weights.astype(np.float32)).reshape(-1, len(self.literals))

    @cached_property
    def support(self) -> np.ndarray:
        """[cells, literals]: the sum of the votes."""
        return self.tally(np.ones(len(self.voters)))

    @cached_property
    def voted_for(self) -> np.ndarray:
        """[literals]: whether a rule is for the value. On an output with direct votes, side effects do not count."""
        direct = np.zeros(len(self.literals), bool)
        for voter in self.voters:
            strongest = voter.support.max(0, initial=0)
            direct[voter.columns] |= strongest >= DIRECT * strongest.max(initial=0)
        return np.where(self.literals.highest(direct), direct, self.support.any(0))

    @cached_property
    def _similarity(self) -> np.ndarray:
        """[voters, voters]: the Jaccard similarity of their votes."""
        shared = (self.matrix.T @ self.matrix).toarray().astype(np.float64)
        own = shared.diagonal()
        similarity = shared / np.maximum(own[:, None] + own - shared, TINY)
        np.fill_diagonal(similarity, 1)
        return similarity

    @cached_property
    def copies(self) -> np.ndarray:
        """For each voter, how many cast exactly its votes, itself included."""
        return (self._similarity >= COPY).sum(1)

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """For each voter, what its weight is divided by so that rules which vote nearly alike count as one.

        Exact copies count as one member of a group, so adding any number of them changes no tally.
        """
        return self.copies * ((self._similarity >= NEAR_COPY) / self.copies).sum(1)

    def tally_of_others(self, voter: Voter, tally: np.ndarray, weight: float) -> np.ndarray:
        """The voter's part of a `tally`, less its own votes and those of its near copies, which weigh `weight`."""
        return np.maximum(voter.part_of(tally) - np.float32(weight) * voter.support, 0)


def _support_matrix(rows: WeakRows, names: list[str], repeats: Counter[str]) -> sparse.csc_matrix:
    """Switch each voter on alone, in the rows where it may be broken, and see how the marginals' logarithms move."""
    rows = replace(rows, rules=_softened(rows.rules, names))
    literals = rows.literals
    off = dict.fromkeys(names, 0.0)
    before = rows.marginals(off)
    pair_rows, pair_voters = _rows_at_stake(rows, names)
    trial = torch.tensor([TRIAL_WEIGHT / repeats[name] for name in names])
    found = defaultdict(list)
    for pairs in rows.chunks(np.arange(len(pair_rows))):
        some = rows.take(pair_rows[pairs])
        voters = pair_voters[pairs]
        weights = off | {names[voter]: trial[voter] * torch.from_numpy(voters == voter) for voter in np.unique(voters)}
        cells = rows.cells_of(pair_rows[pairs])
        support = _support(before[cells], some.marginals(weights), literals, some.cell_rows)
        at, literal = support.nonzero()
        found["support"].append(support[at, literal])
        found["entries"].append(cells[at] * len(literals) + literal)
        found["voters"].append(voters[some.cell_rows[at]])
    shape = before.size, len(names)
    if not found:
        return sparse.csc_matrix(shape, dtype=np.float32)
    support, entries, voters = (np.concatenate(found[part]) for part in ("support", "entries", "voters"))
    return sparse.csc_matrix((support, (entries, voters)), shape)


def _softened(rules: Rules, names: list[str]) -> Rules:
    """The rules with every voter soft, so that each can be switched off."""
    voters = set(names)
    written = rules.document.rules
    soft = tuple(
        replace(rule, weight=1.0) if rule.weight is None and rule.title in voters else rule for rule in written
    )
    if soft == written:
        return rules
    return Rules(replace(rules.document, rules=soft), **rules.options)


def _rows_at_stake(rows: WeakRows, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a row and a voter that some output would break there, sorted by voter."""
    columns = {name: position for position, name in enumerate(rows.rules.names)}
    of_voters = [columns[name] for name in names]
    at_stake = []
    for chunk in rows.chunks(np.arange(len(rows))):
        some = rows.take(chunk)
        with some.located():
            broken = rows.rules.expected_violations(**some.arguments(), weights=dict.fromkeys(names, 0.0))
        at_stake.append(broken[:, of_voters].numpy() > 0)
    voters, pair_rows = np.concatenate(at_stake).T.nonzero()
    return pair_rows, voters


def _support(before: np.ndarray, after: np.ndarray, literals: LiteralGroups, cell_rows: np.ndarray) -> np.ndarray:
    """[cells, literals]: the rise in each log marginal over the least of its output's, as a share of the weight."""
    # The false literal of a label is 1 - p in float32, so its logarithm means nothing near 0.
    possible = before > 1e-6
    rise = np.log(np.maximum(after, 1e-9) / np.maximum(before, 1e-9))
    least = literals.lowest(np.where(possible, rise, np.inf))
    support = np.where(possible, (rise - least) / TRIAL_WEIGHT, 0).clip(0, 1).round(3)
    strongest = np.zeros(cell_rows.max(initial=0) + 1, np.float32)
    np.maximum.at(strongest, cell_rows, support.max(1))
    counts = literals.highest(support) >= np.maximum(SIDE_EFFECT * strongest[cell_rows, None], FAINTEST)
    return np.where(counts & (support >= FAINTEST), support, 0).astype(np.float32)
