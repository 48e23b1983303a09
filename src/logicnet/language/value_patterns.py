"""Regular expressions whose letters are the values of a class, such as `O* B-song I-song* O*`, as automata."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.language.structures import ValueAutomaton
from logicnet.language.value_set import ValueSet

MAX_LETTERS = 2_000  # values and sets in a pattern, with its counted repeats written out
MAX_STATES = 5_000
MAX_TRANSITIONS = 500_000
MAX_DEPTH = 50
_TOKEN = re.compile(r"'(?:[^']|'')*'|\{[^{}]*\}|\[\^|[^\s()\[\]{}|*+?']+|\S")
_REPEAT = re.compile(r"\{\s*(\d{1,9})?\s*(,)?\s*(\d{1,9})?\s*\}")
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_SIGNS = frozenset(["(", ")", "[", "[^", "]", "{", "}", "|", "'", *_REPEATS])


def value_automaton(pattern: str, name: str, positions: Mapping[str, int]) -> ValueAutomaton:
    """The automaton that accepts the sequences which match `pattern` from their first value to their last.

    Args:
        name: The class, for messages.
        positions: The position of each value, by its spelling.

    >>> automaton = value_automaton("a* b", "tag", {"a": 0, "b": 1})
    >>> automaton.targets.tolist(), automaton.accepting.tolist()
    ([[0, 1], [2, 2], [2, 2]], [False, True, False])
    """
    reader = _PatternReader(pattern, name, positions)
    whole = reader.read()
    symbols, letters_of = _symbols(reader.letters, reader.size)
    targets, accepting = _subsets(whole, reader.follow, letters_of)
    return ValueAutomaton(symbols, *_minimal(targets, accepting))


class _Token(NamedTuple):
    text: str
    start: int


@dataclass(frozen=True)
class _Fragment:
    """A part of a pattern, as in Glushkov's construction. `first` and `last` have a bit for each letter."""

    may_be_empty: bool
    first: int
    last: int


_EMPTY = _Fragment(True, 0, 0)


class _PatternReader:
    """Reads a pattern by recursive descent.

    Attributes:
        letters: The values that each letter stands for. A counted repeat has letters of its own for each copy.
        follow: For each letter, a bit for each letter that may come next.
    """

    def __init__(self, pattern: str, name: str, positions: Mapping[str, int]) -> None:
        self.pattern = pattern
        self.name = name
        self.positions = positions
        self.size = max(positions.values()) + 1
        self.letters: list[ValueSet] = []
        self.follow: list[int] = []
        self._tokens = [_Token(found[0], found.start()) for found in _TOKEN.finditer(pattern)]
        self._tokens.append(_Token("", len(pattern)))
        self._at = 0
        self._items_read = 0

    def read(self) -> _Fragment:
        whole = self._alternatives(0)
        if self._next.text:
            raise self._fault(self._next, '")" closes nothing.')
        return whole

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self) -> _Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _fault(self, token: _Token, message: str) -> RuleError:
        return RuleError(f"at character {token.start + 1} of the pattern, {message}")

    def _alternatives(self, depth: int) -> _Fragment:
        found = self._sequence(depth)
        while self._next.text == "|":
            self._take()
            other = self._sequence(depth)
            found = _Fragment(
                found.may_be_empty or other.may_be_empty, found.first | other.first, found.last | other.last
            )
        return found

    def _sequence(self, depth: int) -> _Fragment:
        found = _EMPTY
        while self._next.text not in ("", "|", ")"):
            found = self._then(found, self._repeated(depth))
        return found

    def _then(self, before: _Fragment, after: _Fragment) -> _Fragment:
        self._link(before.last, after.first)
        first = before.first
        last = after.last
        if before.may_be_empty:
            first |= after.first
        if after.may_be_empty:
            last |= before.last
        return _Fragment(before.may_be_empty and after.may_be_empty, first, last)

    def _link(self, sources: int, targets: int) -> None:
        for letter in _bits(sources):
            self.follow[letter] |= targets

    def _repeated(self, depth: int) -> _Fragment:
        start = self._at
        copies = [self._item(depth)]
        if self._next.text not in _REPEATS and not self._next.text.startswith("{"):
            return copies[0]
        least, most = self._bounds(self._take())
        after = self._at
        for _ in range(1, least if most is None else most):
            self._at = start
            copies.append(self._item(depth))
        self._at = after
        if most is None:
            self._link(copies[-1].last, copies[-1].first)
        found = _EMPTY
        for number, copy in reversed(list(enumerate(copies[:most]))):
            found = self._then(copy, found)
            if number >= least:
                found = _Fragment(True, found.first, found.last)
        return found

    def _bounds(self, token: _Token) -> tuple[int, int | None]:
        if token.text in _REPEATS:
            return _REPEATS[token.text]
        found = _REPEAT.fullmatch(token.text)
        if found is None or not (found[1] or found[3]) or (found[3] and not found[2]):
            raise self._fault(token, 'a count is written as "{2}", "{2,}" or "{2,5}".')
        least = int(found[1] or 0)
        if not found[2]:
            return least, least
        if not found[3]:
            return least, None
        if int(found[3]) < least:
            raise self._fault(token, f'"{token.text}" has its larger number first.')
        return least, int(found[3])

    def _item(self, depth: int) -> _Fragment:
        token = self._take()
        self._items_read += 1
        if self._items_read > MAX_LETTERS:
            raise RuleError(f"with its repeats written out, a pattern may have at most {MAX_LETTERS:,} items.")
        if token.text != "(":
            self.letters.append(self._set(token) if token.text in ("[", "[^") else self._value(token))
            self.follow.append(0)
            return _Fragment(False, 1 << len(self.letters) - 1, 1 << len(self.letters) - 1)
        if depth == MAX_DEPTH:
            raise self._fault(token, f"brackets are nested more than {MAX_DEPTH} deep.")
        inner = self._alternatives(depth + 1)
        if not self._take().text:
            raise self._fault(token, '"(" is never closed.')
        return inner

    def _set(self, opening: _Token) -> ValueSet:
        self._refuse_unquoted(opening)
        members: list[tuple[int, int]] = []
        while (token := self._take()).text != "]":
            if not token.text:
                raise self._fault(opening, '"[" is never closed.')
            members += self._value(token).ranges
        values = ValueSet.of_ranges(members)
        return values.complement(self.size) if opening.text == "[^" else values

    def _value(self, token: _Token) -> ValueSet:
        if token.text in _SIGNS or token.text.startswith("{"):
            raise self._fault(token, f'"{token.text}" stands where a value of "{self.name}" should.')
        word = token.text
        if word.startswith("'"):
            word = word[1:-1].replace("''", "'")
        else:
            self._refuse_unquoted(token)
            if word == ".":
                return ValueSet.between(0, self.size)
        if word not in self.positions:
            hint = did_you_mean(word, self.positions) or f" Its values are {listing(self.positions)}."
            raise self._fault(token, f'"{word}" is not a value of "{self.name}".{hint}')
        return ValueSet.of([self.positions[word]])

    def _refuse_unquoted(self, token: _Token) -> None:
        """With the values A and A+, the pattern `A+` could mean either."""
        written = self.pattern[token.start :].split(maxsplit=1)[0]
        for stop in range(len(token.text), min(len(written), 100) + 1):
            value = written[:stop]
            if value in self.positions and (value != token.text or value == "."):
                other = "[^] for any value" if value == "." else "a space before each sign"
                message = f"{value} is a value of \"{self.name}\" and a pattern too. Write '{value}' for the value"
                raise self._fault(token, f"{message}, or {other}.")


def _bits(mask: int) -> Iterable[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def _symbols(letters: list[ValueSet], size: int) -> tuple[tuple[ValueSet, ...], list[int]]:
    """The sets of values that no letter tells apart, and for each a bit for each letter that stands for it."""
    changes: dict[int, int] = defaultdict(int, {0: 0, size: 0})
    for number, letter in enumerate(letters):
        for start, stop in letter.ranges:
            changes[start] ^= 1 << number
            changes[stop] ^= 1 << number
    bounds = sorted(changes)
    groups: dict[int, list[tuple[int, int]]] = defaultdict(list)
    inside = 0
    for start, stop in zip(bounds, bounds[1:], strict=False):
        inside ^= changes[start]
        groups[inside].append((start, stop))
    return tuple(map(ValueSet.of_ranges, groups.values())), list(groups)


def _subsets(whole: _Fragment, follow: list[int], letters_of: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The subset construction. A state is the letters that may come next, and whether the pattern may end."""
    states = [(whole.first, whole.may_be_empty)]
    numbers = {states[0]: 0}
    after: dict[int, int] = {}  # the state that follows each set of letters
    targets = []
    for expected, _ in states:
        if len(states) > MAX_STATES or len(states) * len(letters_of) > MAX_TRANSITIONS:
            limits = f"{MAX_STATES:,} states or {MAX_TRANSITIONS:,} transitions"
            raise RuleError(f"its pattern needs an automaton of more than {limits}. Split it into several rules.")
        for letters in letters_of:
            read = expected & letters
            if read not in after:
                following = 0
                for letter in _bits(read):
                    following |= follow[letter]
                state = (following, bool(read & whole.last))
                after[read] = numbers.setdefault(state, len(states))
                if after[read] == len(states):
                    states.append(state)
            targets.append(after[read])
    return np.array(targets).reshape(len(states), -1), np.array([may_end for _, may_end in states])


def _minimal(targets: np.ndarray, accepting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Moore's partition refinement. Blocks are numbered by first appearance, so the start stays 0."""
    blocks = np.zeros(len(targets), np.int32)
    while True:
        futures = np.column_stack([accepting, blocks[targets]])
        numbers: dict[bytes, int] = {}
        refined = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in futures], np.int32)
        if np.array_equal(refined, blocks):
            firsts = np.unique(blocks, return_index=True)[1]
            return blocks[targets[firsts]].astype(np.int64), accepting[firsts]
        blocks = refined
