"""What rules can ask of a given that is a category, a text or a date, or that may be missing.

Each question is grounded as a comparison of numbers: the given's own encoding, or a given that is `Derived` from it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from logicnet._words import search_words
from logicnet.errors import did_you_mean
from logicnet.language import ast, dates, ir
from logicnet.language.arithmetic import Arithmetic
from logicnet.language.ast import Declaration, Expr, GivenType, Value
from logicnet.language.class_values import MIRRORED, Mark
from logicnet.language.derived import DATE_PARTS, DatePart, Derived
from logicnet.language.ir import FALSE, Const, Node
from logicnet.language.lark_utils import in_quotes, is_plain
from logicnet.language.missing_values import MissingValues
from logicnet.language.scope import (
    NO_VALUE,
    BareWord,
    ClassRef,
    Dated,
    EachStep,
    Item,
    Meaning,
    Misuse,
    Names,
    NoValue,
    WordGiven,
    not_a_value,
    spelling,
)
from logicnet.language.value_set import ValueSet

GIVEN_FUNCTIONS = ("contains", "matches", "missing", "date", *DATE_PARTS)
_DECLARED_AS = {"contains": ": text", "matches": ": text", "missing": "?", "hour": ": datetime"}


class TypedGivens:
    """Each method takes the expression that it serves, to name it in an error."""

    def __init__(self, names: Names, arithmetic: Arithmetic) -> None:
        self.names = names
        self.arithmetic = arithmetic
        self.layout = names.layout
        self.nodes = names.nodes
        self.missing = MissingValues(self.layout, self.nodes)
        self._declared = self.layout.of_kind("given")
        self._firsts = [self.layout.first[declaration.name] for declaration in self._declared]
        self._declared_slots = sum(prod(declaration.shape) for declaration in self._declared)
        self._patterns: set[str] = set()

    # Slots.

    def declaration_at(self, slot: int) -> Declaration:
        """The declared given that a slot belongs to."""
        return self._declared[bisect_right(self._firsts, slot) - 1]

    def derived_value(self, derived: Derived, sources: Sequence[ir.GivenValue]) -> ir.GivenValue:
        """The entry of a derived given that goes with one entry of each of its sources."""
        self.layout.derive(derived)
        first = self.layout.first
        slot = first[derived.name] + sources[0].slot - first[derived.sources[0]]
        self.missing.note_derived(slot, [source.slot for source in sources])
        return self.nodes.make(ir.GivenValue, slot, sources[0].place)

    def lie_alike(self, values: Sequence[ir.GivenValue]) -> bool:
        """Whether there are some, all the same entry of givens of one shape, so that a given can derive from them."""
        kinds = set()
        for value in values:
            declaration = self.declaration_at(value.slot)
            entry = value.slot - self.layout.first[declaration.name]
            kinds.add((declaration.sequence, declaration.shape, entry, value.place))
        return len(kinds) == 1

    def is_declared(self, value: ir.GivenValue) -> bool:
        """Whether it is an entry of a declared given, and not of a derived one."""
        return value.slot < self._declared_slots

    def _line_for(self, item: Meaning, given_type: GivenType) -> str | None:
        """The declaration under which a given that is a number would have this type."""
        if not isinstance(item, ir.GivenValue) or not self.is_declared(item):
            return None
        return str(replace(self.declaration_at(item.slot), type=given_type))

    # Comparisons.

    def typed(self, item: Meaning) -> WordGiven | Dated | None:
        """The item, if it is or names a text, a category or a date."""
        if isinstance(item, BareWord):
            declaration = self.layout.declared.get(item.expr.name)
            if declaration is not None and declaration.type != "number":
                item = self.names.resolved(item)
        return item if isinstance(item, WordGiven | Dated) else None

    def compare(self, mark: Mark, left: Meaning, right: Meaning, expr: Expr) -> Node | None:
        """A comparison with a text, a category or a date on one side; None if it is one of numbers."""
        subject = self.typed(left)
        second = self.typed(right)
        if second is not None and (subject is None or (_is_quoted(left) and not _is_quoted(right))):
            subject, right = second, left
            mark = MIRRORED[mark]
        if subject is None:
            return None
        if isinstance(subject, Dated):
            other = self._days(right, expr)
            if isinstance(subject.days, NoValue) or isinstance(other, NoValue):
                return FALSE
            return self.arithmetic.compare(mark, subject.days, other)
        if subject.declaration.type == "category":
            return self._compare_category(mark, subject, right, expr)
        if mark != "=":
            raise Misuse(expr, f'"{subject.declaration.name}" is a text, and texts have no order.')
        return self.text_among(subject, [right], expr)

    def refuse_word_against_number(self, left: Meaning, right: Meaning) -> None:
        """`country = DE` for a given that is declared as a number: say how to declare it."""
        if not isinstance(right, BareWord) or right.expr.name in self.layout.declared:
            return
        word = right.expr.name
        looks_like_date = not is_plain(word, frozenset()) and word[:4].isdigit()
        line = self._line_for(self.names.resolved(left), "date" if looks_like_date else "text")
        if line is None or word.lower() in ("true", "false", "last") or did_you_mean(word, self.layout.declared):
            return
        added = ast.Declaration("given", word)
        raise Misuse(
            right.expr,
            f'"{word}" is not declared. If it is a value, declare "{line}". If it is an input, add "{added}".',
        )

    def _days(self, item: Meaning, expr: Expr) -> Node | NoValue:
        if isinstance(item, BareWord) and item.expr.name[:1].isdigit() and item.expr.name not in self.layout.declared:
            return self.nodes.const(dates.days_of(item))
        item = self.names.resolved(item, ": date")
        if not isinstance(item, Dated):
            raise dates.not_a_date(expr, self._line_for(item, "date"))
        return item.days

    def _compare_category(self, mark: Mark, subject: WordGiven, other: Meaning, expr: Expr) -> Node | None:
        values = self.arithmetic.class_values(subject.declaration.values)
        word = spelling(other)
        if word in values.positions:
            if subject.value is None:
                return FALSE
            return self.arithmetic.compare(mark, subject.value, self.nodes.const(self.code(subject, word)))
        undeclared = isinstance(other, BareWord) and word not in self.layout.declared
        literal = isinstance(other, Const) and mark == "=" and _has_literal(expr)
        second = None if undeclared else self.names.resolved(other)
        if values.numbers and not (undeclared or literal or _has_names(second)):
            return None
        if isinstance(second, WordGiven | ClassRef):
            return self._compare_words(mark, subject, second, expr)
        where = other.expr if isinstance(other, BareWord) else expr
        raise not_a_value(word or str(ast.children(expr)[-1]), subject.declaration, where)

    def code(self, category: WordGiven, word: str) -> int:
        """The number that encodes a value: itself in a category of whole numbers, and otherwise its position."""
        values = self.arithmetic.class_values(category.declaration.values)
        position = values.positions[word]
        return values.numbers[position] if values.numbers else position

    def _compare_words(self, mark: Mark, subject: WordGiven, other: WordGiven | ClassRef, expr: Expr) -> Node:
        """A text or a category against another, or against a class."""
        nodes = self.nodes
        mine = subject.declaration
        theirs = other.declaration
        if subject.value is None or (other.value if isinstance(other, WordGiven) else other.output) is None:
            return FALSE
        if isinstance(other, WordGiven) and other.value is not None and mine.values == theirs.values:
            if mine.type == "category":
                return self.arithmetic.compare(mark, subject.value, other.value)
            return nodes.compare("=", self._fingerprint(subject.value), self._fingerprint(other.value))
        words = [str(value) for value in theirs.values or mine.values]
        if mine.values and theirs.values:
            positions = self.arithmetic.class_values(mine.values).positions
            words = [word for word in words if word in positions]
        if not words or (mark != "=" and mine.values != theirs.values):
            raise Misuse(expr, f'"{mine.name}" and "{theirs.name}" have different values.')
        nodes.spend(len(words))
        cases = zip(self._tests("=", other, words), self._tests(mark, subject, words), strict=True)
        return nodes.disjoin(nodes.conjoin(case) for case in cases)

    def _tests(self, mark: Mark, item: WordGiven | ClassRef, words: Sequence[str]) -> list[Node]:
        """`item mark word` for each of its possible words."""
        nodes = self.nodes
        if isinstance(item, ClassRef):
            assert item.output is not None
            positions = self.arithmetic.class_values(item.declaration.values).positions
            return [nodes.atom(item.output, ValueSet.of([positions[word]]), item.place) for word in words]
        assert item.value is not None
        if item.declaration.type == "category":
            return [self.arithmetic.compare(mark, item.value, nodes.const(self.code(item, word))) for word in words]
        number = self.look_up([item.value], {(word,): number for number, word in enumerate(words, 1)})
        return [nodes.compare("=", number, nodes.const(at + 1)) for at in range(len(words))]

    def look_up(self, sources: Sequence[ir.GivenValue], entries: dict[tuple[Value, ...], int]) -> ir.GivenValue:
        """The number that `entries` has for the values of these givens, or else 0."""
        names = tuple(self.declaration_at(source.slot).name for source in sources)
        return self.derived_value(Derived("lookup", names, entries=entries), sources)

    def _fingerprint(self, text: ir.GivenValue) -> Node:
        return self.derived_value(Derived("fingerprint", (self.declaration_at(text.slot).name,)), [text])

    def text_among(self, subject: WordGiven, members: Sequence[Meaning], expr: Expr) -> Node:
        """Whether a text equals one of the members. All the words among them take one look-up."""
        name = subject.declaration.name
        entries: dict[tuple[Value, ...], int] = {}
        tests = []
        for member in members:
            word = spelling(member)
            if isinstance(member, Const) and _has_literal(expr):  # which would have lost its leading zeros
                raise Misuse(expr, f'"{name}" is a text, so put what it is compared with in double quotes.')
            if word is not None and not self._names_a_declaration(member):
                entries[(word,)] = 1
            elif isinstance(other := self.names.resolved(member), WordGiven | ClassRef):
                tests.append(self._compare_words("=", subject, other, expr))
            else:
                advice = f" For the word, write {in_quotes(word)} in quotes." if word else ""
                raise Misuse(expr, f'"{name}" is a text, and is compared with something else.{advice}')
        if entries and subject.value is not None:
            tests.append(self.nodes.compare("<", FALSE, self.look_up([subject.value], entries)))
        return self.nodes.disjoin(tests)

    def _names_a_declaration(self, item: Meaning) -> bool:
        """Whether what a text is compared with is a declared name, and not a word."""
        if not isinstance(item, BareWord) or item.expr.quoted or item.expr.name not in self.layout.declared:
            return False
        if is_plain(item.expr.name, ast.RESERVED):
            return True
        # It has quotes either way, so it names only what a text could equal.
        declaration = self.layout.declared[item.expr.name]
        return declaration.type == "text" or bool(declaration.values)

    # Functions.

    def call(self, function: str, subject: Meaning, words: Sequence[Meaning], expr: ast.CallExpr) -> Meaning:
        """One of `GIVEN_FUNCTIONS`, from its first operand and the others. On an array it works entry by entry."""
        searches = function in ("contains", "matches")
        if len(expr.operands) < 2 if searches else len(expr.operands) != 1:
            raise Misuse(expr, f"{function} cannot take {len(expr.operands)} operands.")
        if function == "date":
            if not isinstance(subject, BareWord):
                raise Misuse(expr, f"date takes a year, month and day in quotes, as in {dates.EXAMPLE}.")
            return Dated(self.nodes.const(dates.days_of(subject)))
        texts = self._texts(function, words, expr) if searches else ()

        def on_entry(item: Item) -> Item:
            if function == "missing":
                return self._missing(item, expr)
            if searches:
                return self._search(function, item, texts, expr)
            return self._date_part(DATE_PARTS[function], item, expr)

        found = self.names.resolved(subject, _DECLARED_AS.get(function, ": date"))
        return [on_entry(item) for item in found] if isinstance(found, list) else on_entry(found)

    def _missing(self, item: Item, expr: ast.CallExpr) -> Item:
        value: Item | None = item
        if isinstance(item, WordGiven):
            value = item.value
        elif isinstance(item, Dated):
            value = item.given or item.days
        elif isinstance(item, EachStep):
            value = item.node
        if value is None or isinstance(value, NoValue):
            return FALSE
        if not isinstance(value, ir.GivenValue) or not self.is_declared(value):
            raise Misuse(expr, f'missing takes a given, and "{expr.operands[0]}" is none.')
        declaration = self.declaration_at(value.slot)
        if not declaration.optional:
            line = replace(declaration, optional=True)
            raise Misuse(expr, f'"{declaration.name}" cannot be missing as it is declared. Write "{line}".')
        truth = self.missing.is_missing(value.slot, value.place)
        return EachStep(truth) if isinstance(item, EachStep) else truth

    def _texts(self, function: str, words: Sequence[Meaning], expr: ast.CallExpr) -> tuple[str, ...]:
        """The checked phrases or patterns of a search."""
        texts = []
        for word in words:
            text = spelling(word)
            where = word.expr if isinstance(word, BareWord) else expr
            if text is None or (self.typed(word) is not None and self._names_a_declaration(word)):
                raise Misuse(where, f"{function} looks for fixed text. Put it in double quotes.")
            if function == "contains" and not search_words(text):
                raise Misuse(where, "contains has no word to look for.")
            if function == "matches" and text not in self._patterns:
                _check_pattern(text, where)
                self._patterns.add(text)
            texts.append(text)
        return tuple(dict.fromkeys(texts))

    def _search(self, function: str, item: Item, texts: tuple[str, ...], expr: ast.CallExpr) -> Node:
        if not isinstance(item, WordGiven) or item.declaration.type != "text":
            line = self._line_for(item, "text")
            if isinstance(item, WordGiven):
                line = str(replace(item.declaration, type="text", values=()))
            advice = f' Declare it as "{line}".' if line else ""
            raise Misuse(expr, f'{function} searches a text, and "{expr.operands[0]}" is none.{advice}')
        if item.value is None or not texts:
            return FALSE
        source = (item.declaration.name,)
        searches = [Derived("contains", source, texts)]
        if function == "matches":
            searches = [Derived("matches", source, (text,)) for text in texts]
        found = [self.derived_value(search, [item.value]) for search in searches]
        return self.nodes.disjoin(self.nodes.compare("<", FALSE, value) for value in found)

    def _date_part(self, part: DatePart, item: Item, expr: ast.CallExpr) -> Item:
        if not isinstance(item, Dated):
            raise dates.not_a_date(expr, self._line_for(item, "datetime" if part == "hour" else "date"))
        if isinstance(item.days, NoValue):
            return NO_VALUE
        if item.given is not None:
            declaration = self.declaration_at(item.given.slot)
            if part == "hour" and declaration.type == "date":
                line = replace(declaration, type="datetime")
                raise Misuse(expr, f'"{declaration.name}" is a date, which has no time of day. Declare it as "{line}".')
            return self.derived_value(Derived(part, (declaration.name,)), [item.given])
        number = dates.part_of(item.days.value, part) if isinstance(item.days, Const) else None
        if number is None:
            raise Misuse(expr, f"{part} takes a given date or a fixed one, with no arithmetic on it.")
        return self.nodes.const(number)


def _check_pattern(pattern: str, where: Expr) -> None:
    import pyarrow as pa  # slow to load, and few rules have a pattern
    import pyarrow.compute as pc

    try:
        pc.match_substring_regex(pa.array([""]), pattern)
    except (pa.ArrowInvalid, UnicodeError) as error:
        reason = str(error).removeprefix("Invalid regular expression: ")[:100]
        advice = " Patterns have RE2's syntax, with no look-around and no back-reference."
        raise Misuse(where, f"the pattern is malformed ({reason}).{advice}") from None


def _is_quoted(item: Meaning) -> bool:
    return isinstance(item, BareWord) and item.expr.quoted


def _has_literal(expr: Expr) -> bool:
    """Whether a number is written on one side of a comparison, or in the set after its `in`."""
    sides = ast.children(expr)
    if isinstance(expr, ast.InExpr) and isinstance(expr.domain, ast.SetExpr):
        sides = expr.domain.items
    return any(isinstance(side, ast.NumberExpr) for side in sides)


def _has_names(item: Meaning | None) -> bool:
    """Whether the item takes values that are not all whole numbers."""
    if not isinstance(item, WordGiven | ClassRef):
        return False
    return item.declaration.type == "text" or any(isinstance(value, str) for value in item.declaration.values)
