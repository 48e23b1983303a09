"""The product of automata: it accepts what all of them accept, and pays all their costs.

A state of the product is a few machine words, in which each automaton that is under way has a field of bits. The
states of a cut are found together, so the work is in proportion to the tables that come out.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product as combinations
from math import prod
from typing import NamedTuple

import numpy as np

from logicnet.compiler.arrays import distinct_rows, sized_for
from logicnet.compiler.automaton import CELLS_PER_STEP, DEAD, Automaton, Layer, Rank, followed
from logicnet.compiler.formulas import Formulas

WORD_BITS = 63  # a negative word then means DEAD
# Told the rank of each layer and how many states it has, before it is built. It may raise `TooLarge`.
Watcher = Callable[[Rank, int], None]


class _Field(NamedTuple):
    """Some adjacent bits of a state."""

    word: int
    shift: int
    bits: int

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1 << self.shift

    def of(self, states: np.ndarray) -> np.ndarray:
        return (states[:, self.word] & self.mask) >> self.shift


_NO_FIELD = _Field(0, 0, 0)  # always reads as zero


class _Words:
    """Hands out fields, and takes them back for later use."""

    def __init__(self) -> None:
        self.used = [0]

    def take(self, bits: int) -> _Field:
        if not bits:
            return _NO_FIELD
        for word, used in enumerate(self.used):
            if WORD_BITS - used.bit_count() < bits:
                continue
            for shift in range(WORD_BITS - bits + 1):
                if not used >> shift & (1 << bits) - 1:
                    taken = _Field(word, shift, bits)
                    self.used[word] |= taken.mask
                    return taken
        self.used.append((1 << bits) - 1)
        return _Field(len(self.used) - 1, 0, bits)

    def release(self, taken: _Field) -> None:
        self.used[taken.word] &= ~taken.mask


def _bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


class _Write(NamedTuple):
    """Look up `table[source field, column]`, and set its bits in the `target` field. DEAD ends the transition."""

    source: _Field
    table: np.ndarray
    target: _Field


@dataclass
class _ProductStep:
    """What one layer of the product does to a state.

    Costs are written to words of their own. Each of their fields indexes the bundles that stand beside it.
    """

    like: Layer
    column: np.ndarray
    values: np.ndarray  # one for each column
    cleared: list[_Field] = field(default_factory=list)
    writes: list[_Write] = field(default_factory=list)
    payments: list[tuple[_Write, np.ndarray]] = field(default_factory=list)
    cost_words: _Words = field(default_factory=_Words)
    domain: _Field = _NO_FIELD
    narrowed: set[_Field] = field(default_factory=set)


class _ProductPlan:
    """The fields of the automata, and the steps that move them.

    An automaton whose last layer only rules out values is not remembered by its state. It sets the bits of those values
    in the variable's `domain`, which all such automata share. States that leave the same choices then become equal,
    whichever constraints closed the others. A permutation written as pairs of `!=` has 2^n states in this way, not n!.
    """

    def __init__(self, automata: Sequence[Automaton], store: Formulas) -> None:
        self.cyclic = automata[0].cyclic
        self.words = _Words()
        readers: dict[Rank, list[tuple[int, int]]] = defaultdict(list)
        for number, automaton in enumerate(automata):
            for depth, layer in enumerate(automaton.layers):
                readers[layer.rank].append((number, depth))
        self.steps = {rank: _blank_step([automata[n].layers[d] for n, d in readers[rank]]) for rank in sorted(readers)}
        self.fields: dict[int, _Field] = {}
        if self.cyclic:
            self.fields = {number: self._state_field(automaton) for number, automaton in enumerate(automata)}
        self._sharing = Counter(automaton.layers[-1].rank for automaton in automata if self._only_narrows(automaton))
        for rank, step in self.steps.items():
            store.spend(20 * len(readers[rank]))
            for number, depth in readers[rank]:
                self._add(step, number, automata[number], depth)
            # Fields are released after the step's own are taken, since its writes still read them.
            finished = [step.domain]
            if not self.cyclic:
                finished += [self.fields[n] for n, depth in readers[rank] if depth == len(automata[n].layers) - 1]
            step.cleared.append(step.domain)
            for taken in finished:
                self.words.release(taken)

    def _state_field(self, automaton: Automaton) -> _Field:
        layers = automaton.layers[:-1] if self._uses_domain(automaton) else automaton.layers
        return self.words.take(_bits_for(max(len(layer.targets) for layer in layers)))

    def _only_narrows(self, automaton: Automaton) -> bool:
        last = automaton.layers[-1]
        if self.cyclic or len(automaton.layers) < 2 or len(self.steps[last.rank].values) > WORD_BITS:
            return False
        return not last.costs.any()

    def _uses_domain(self, automaton: Automaton) -> bool:
        return self._only_narrows(automaton) and self._sharing[automaton.layers[-1].rank] > 1

    def _add(self, step: _ProductStep, number: int, automaton: Automaton, depth: int) -> None:
        layer = automaton.layers[depth]
        layers_left = len(automaton.layers) - 1 - depth
        uses_domain = layers_left <= 1 and self._uses_domain(automaton)
        if uses_domain and not layers_left:
            return
        if number not in self.fields:
            self.fields[number] = self._state_field(automaton)
        own = self.fields[number]
        source = own if len(layer.targets) > 1 else _NO_FIELD
        columns = layer.column[step.values]
        targets = layer.targets[:, columns].astype(np.int64)
        step.cleared.append(own)
        if uses_domain:
            last = automaton.layers[-1]
            later = self.steps[last.rank]
            if later.domain is _NO_FIELD:
                later.domain = self.words.take(len(later.values))
            closed = last.targets[:, last.column[later.values]] == DEAD
            step.writes.append(
                _Write(source, followed(closed @ (1 << np.arange(closed.shape[1])), targets), later.domain)
            )
            step.narrowed.add(later.domain)
        else:
            step.writes.append(_Write(source, targets, own))
        if layer.costs.any():
            bundles, choices = np.unique(layer.costs[:, columns], return_inverse=True)
            paid = step.cost_words.take(_bits_for(len(bundles)))
            step.payments.append((_Write(source, choices.reshape(targets.shape), paid), bundles))


def _blank_step(layers: list[Layer]) -> _ProductStep:
    """A step whose columns tell apart all the values that any of the `layers` does."""
    first = layers[0]
    if len(first.column) <= 2:
        return _ProductStep(first, np.arange(len(first.column)), np.arange(len(first.column)))
    return _ProductStep(first, *distinct_rows(np.column_stack([layer.column for layer in layers])))


def _successors(
    states: np.ndarray,
    kept: np.ndarray,
    fixed: np.ndarray,
    lookups: np.ndarray,
    table: np.ndarray,
    domain: np.ndarray,
    narrowed: np.ndarray,
    rows: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Write the words of each live transition to `rows` and its place in the table to `cells`. Gives their number."""
    columns = len(fixed)
    count = 0
    for state in range(len(states)):
        closed = (states[state, domain[0]] & domain[2]) >> domain[1]
        for column in range(columns):
            if fixed[column, 0] < 0 or (closed != 0 and closed >> column & 1):
                continue
            for word in range(fixed.shape[1]):
                rows[count, word] = fixed[column, word]
            for word in range(len(kept)):
                rows[count, word] |= states[state, word] & kept[word]
            alive = True
            for i in range(len(lookups)):
                source = (states[state, lookups[i, 0]] & lookups[i, 2]) >> lookups[i, 1]
                bits = table[lookups[i, 3] + source * columns + column]
                if bits < 0:
                    alive = False
                    break
                rows[count, lookups[i, 4]] |= bits
            for i in range(len(narrowed)):
                if rows[count, narrowed[i, 0]] & narrowed[i, 1] == narrowed[i, 1]:
                    alive = False
            if alive:
                cells[count] = state * columns + column
                count += 1
    return count


class _Transitions(NamedTuple):
    """The live transitions of some states: the words that each leads to, its cell in the table, and its bundle."""

    following: np.ndarray
    cells: np.ndarray
    bundles: np.ndarray


def _transitions(step: _ProductStep, states: np.ndarray, store: Formulas) -> _Transitions:
    if not len(states):
        return _Transitions(states, np.zeros(0, np.int64), np.zeros(0, np.int32))
    width = states.shape[1]
    columns = len(step.values)
    writes = [(write, write.target.word) for write in step.writes]
    writes += [(write, width + write.target.word) for write, _ in step.payments]
    # What does not depend on the state is worked out once for each column.
    fixed = np.zeros((columns, width + len(step.cost_words.used)), np.int64)
    lookups = []
    tables = [np.zeros(0, np.int64)]
    offset = 0
    for write, word in writes:
        shifted = np.where(write.table == DEAD, DEAD, write.table << write.target.shift)
        if write.source is _NO_FIELD:
            fixed[:, word] |= shifted[0]
        else:
            lookups.append((write.source.word, write.source.shift, write.source.mask, offset, word))
            tables.append(shifted.ravel())
            offset += shifted.size
    fixed[(fixed < 0).any(1), 0] = DEAD
    kept = np.full(width, -1, np.int64)
    for cleared in step.cleared:
        kept[cleared.word] &= ~cleared.mask

    size = len(states) * columns
    store.spend(50 + 3 * len(writes) + size * (1 + fixed.shape[1] // 8 + len(lookups) // 64) // CELLS_PER_STEP)
    rows = np.empty((size, fixed.shape[1]), np.int64)
    cells = np.empty(size, np.int64)
    count = sized_for(_successors, size * (2 + len(lookups)))(
        states,
        kept,
        fixed,
        np.array(lookups, np.int64).reshape(-1, 5),
        np.concatenate(tables),
        np.array([step.domain.word, step.domain.shift, step.domain.mask], np.int64),
        np.array([(domain.word, domain.mask) for domain in step.narrowed], np.int64).reshape(-1, 2),
        rows,
        cells,
    )
    rows = rows[:count]
    choices = [(write.target, bundles) for write, bundles in step.payments]
    return _Transitions(rows[:, :width], cells[:count], _joined_bundles(rows[:, width:], choices, store))


def _joined_bundles(words: np.ndarray, choices: list[tuple[_Field, np.ndarray]], store: Formulas) -> np.ndarray:
    """For each row of `words`, the bundle of all the costs that its fields choose."""
    if not choices:
        return np.zeros(len(words), np.int32)
    if len(choices) == 1:
        return choices[0][1][choices[0][0].of(words)]
    numbers, firsts = distinct_rows(words)
    store.spend(len(firsts) * (4 + len(choices) // 4))
    chosen = np.column_stack([bundles[choice.of(words[firsts])] for choice, bundles in choices])
    return np.array([store.joined_bundle(row) for row in chosen.tolist()], np.int32)[numbers]


def _layer(step: _ProductStep, states: int, found: _Transitions, numbers: np.ndarray) -> Layer:
    targets = np.full((states, len(step.values)), DEAD, np.int32)
    costs = np.zeros(targets.shape, np.int32)
    targets.ravel()[found.cells] = numbers
    costs.ravel()[found.cells] = found.bundles
    return Layer(step.like.variable, step.like.rank, step.column, targets, costs)


def product(automata: Sequence[Automaton], store: Formulas, watcher: Watcher | None = None) -> Automaton:
    """The states that the `automata` reach together. The result is not minimal."""
    plan = _ProductPlan(automata, store)
    if plan.cyclic:
        return _cyclic_product(automata, plan, store)
    starts = np.zeros(min(len(automaton.starts) for automaton in automata), np.int64)
    states = np.zeros((len(starts), len(plan.words.used)), np.int64)
    layers = []
    for rank, step in plan.steps.items():
        if watcher is not None:
            watcher(rank, len(states))
        found = _transitions(step, states, store)
        numbers, firsts = distinct_rows(found.following)
        layers.append(_layer(step, len(states), found, numbers))
        states = found.following[firsts]
    return Automaton(layers, starts, np.zeros(len(states), np.int64), cyclic=False)


def _cyclic_product(automata: Sequence[Automaton], plan: _ProductPlan, store: Formulas) -> Automaton:
    """Go round the layers, each time with the states that are new, until a round finds none."""
    store.spend(prod(len(automaton.starts) for automaton in automata))
    starts = np.array(list(combinations(*(automaton.starts.tolist() for automaton in automata))), np.int64)
    starts = starts.reshape(-1, len(automata))
    new = np.zeros((len(starts), len(plan.words.used)), np.int64)
    for number, own in plan.fields.items():
        new[:, own.word] |= starts[:, number] << own.shift
    start_numbers, firsts = distinct_rows(new)
    new = new[firsts]
    steps = list(plan.steps.values())
    known = [new] + [new[:0]] * (len(steps) - 1)
    pieces: list[list[Layer]] = [[] for _ in steps]
    while len(new) or not pieces[0]:
        for depth, step in enumerate(steps):
            cut = (depth + 1) % len(steps)
            found = _transitions(step, new, store)
            old = len(known[cut])
            store.spend(old // CELLS_PER_STEP)
            candidates = np.concatenate([known[cut], found.following])
            numbers, firsts = distinct_rows(candidates)
            pieces[depth].append(_layer(step, len(new), found, numbers[old:]))
            known[cut] = candidates[firsts]
            new = known[cut][old:]
    layers = []
    for step, some in zip(steps, pieces, strict=True):
        targets = np.concatenate([piece.targets for piece in some])
        costs = np.concatenate([piece.costs for piece in some])
        layers.append(Layer(step.like.variable, step.like.rank, step.column, targets, costs))
    return Automaton(layers, start_numbers, _endings(automata, plan, known[0], store), cyclic=True)


def _endings(automata: Sequence[Automaton], plan: _ProductPlan, states: np.ndarray, store: Formulas) -> np.ndarray:
    each = np.column_stack([automaton.endings[plan.fields[n].of(states)] for n, automaton in enumerate(automata)])
    numbers, firsts = distinct_rows(each)
    store.spend(each[firsts].size // 4)
    joined = [DEAD if DEAD in row else store.joined_bundle(row) for row in each[firsts].tolist()]
    return np.array(joined, np.int64)[numbers]
