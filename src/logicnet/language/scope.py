"""What names mean inside a rule: bound variables, declared names and their indices."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from math import prod

from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.language import ast, ir
from logicnet.language.ast import Declaration, Expr, NameExpr
from logicnet.language.derived import SECONDS_PER_DAY
from logicnet.language.ir import FALSE, HERE, TRUE, Const, Node, Place
from logicnet.language.lark_utils import quote
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.value_set import LABEL_TRUE

MAX_OFFSET = 1_000


class Misuse(RuleError):
    """A fault at one place in a rule. The grounder adds the place and the rule to the message."""

    def __init__(self, where: ast.Located, message: str) -> None:
        super().__init__(message)
        self.where = where


@dataclass(frozen=True)
class StepVariable:
    """A variable that runs over the sequence, plus an offset."""

    name: str
    offset: int = 0


@dataclass(frozen=True)
class LastPosition:
    """`last`, plus an offset: the last position of the sequence, or the last index of an array."""

    offset: int = 0


@dataclass(frozen=True)
class LinkEnd:
    """A variable that stands for one end of a link."""

    side: int


@dataclass(frozen=True)
class ClassRef:
    """A class output, which only a comparison can read. `output` is None where the index falls off the array."""

    declaration: Declaration
    output: int | None
    place: Place | None


@dataclass(frozen=True)
class WordGiven:
    """A given that is a text or a category. `value` is its encoding, or None where the index falls off the array."""

    declaration: Declaration
    value: ir.GivenValue | None


@dataclass(frozen=True)
class Dated:
    """A date, as its days since 1970-01-01. If it is a given, `given` is its encoding: in seconds for a datetime."""

    days: "Node | NoValue"
    given: ir.GivenValue | None = None


@dataclass(frozen=True)
class Tupled:
    """`(a, b)`."""

    items: tuple["Item", ...]


@dataclass(frozen=True)
class BareWord:
    """A name with no index, not yet looked up: it may be a class value or a declared name."""

    expr: NameExpr


@dataclass(frozen=True)
class EachStep:
    """An operand that stands for one operand at each position of the sequence."""

    node: Node


class NoValue:
    """A number that is known to have no value, such as a given whose index falls off its array."""


NO_VALUE = NoValue()
Position = StepVariable | LastPosition | LinkEnd
Item = Node | Position | ClassRef | WordGiven | Dated | Tupled | BareWord | EachStep | NoValue
Meaning = Item | list[Item]  # a list for an array, a set, a range or a generator


@dataclass(frozen=True, slots=True)
class Bindings:
    """The bound variables. `clock` names the one whose position is the current one, and `link` the rule's link."""

    variables: dict[str, Item]
    clock: str | None = None
    link: str | None = None

    def variable(self, expr: NameExpr) -> Item | None:
        """What the name is bound to, if it is a variable. In quotes it is a word."""
        return None if expr.quoted else self.variables.get(expr.name)

    def binding(self, name: str, item: Item) -> "Bindings":
        return Bindings({**self.variables, name: item}, self.clock, self.link)

    def with_clock(self, name: str) -> "Bindings":
        return Bindings({**self.variables, name: StepVariable(name)}, name, self.link)


UNBOUND = Bindings({})


class OutsideArray(Exception):
    """An index falls off its array, with no "?". It is no fault if a fixed condition switches that part off."""

    def __init__(self, expr: NameExpr, indices: list[int], bindings: Bindings) -> None:
        self.expr = expr
        self.indices = indices
        self.bindings = bindings


class OutsideList(Misuse):
    """The same for a list that `let` defines, or a tuple."""

    def __init__(self, expr: NameExpr | ast.ItemExpr, index: int, size: int) -> None:
        super().__init__(expr, f'"{expr}" asks for item {index}, and those of "{expr.name}" run from 0 to {size - 1}.')


def array_index(index: Meaning, size: int) -> int | None:
    """The number that an index of an axis of this size stands for, if it is fixed."""
    if isinstance(index, LastPosition):
        return size - 1 + index.offset
    return whole_number(index)


def whole_number(item: Meaning) -> int | None:
    """The item's value, if it is a fixed whole number."""
    if isinstance(item, Const) and isinstance(item.value, int):
        return item.value
    return None


def is_word(item: BareWord, subject: Expr, layout: Layout) -> bool:
    """Whether what stands before an `in` is a word, which only a variable or a list can put there, and not a name."""
    written = subject.items if isinstance(subject, ast.TupleExpr) else (subject,)
    if item.expr.name in layout.declared or item.expr.name.lower() in ("true", "false", "last"):
        return False
    return item.expr.quoted or all(item.expr is not part for part in written)


def not_a_value(word: str, declaration: Declaration, where: ast.Located) -> Misuse:
    """The error for a word that a class or a category does not list."""
    values = list(map(str, declaration.values))
    hint = did_you_mean(word, values) or f" Its values are {listing(values)}."
    return Misuse(where, f'"{word}" is not a value of "{declaration.name}".{hint}')


def spelling(item: Meaning) -> str | None:
    """How a word or a fixed number would be written among the values of a class."""
    if isinstance(item, BareWord):
        return item.expr.name
    if isinstance(item, Const):
        return str(item.value if isinstance(item.value, int) else float(item.value))
    return None


class Names:
    """Looks up declared names.

    Attributes:
        overruns: If this is a set, an index may fall off its array, and the `id` of each name that does is added.
        defined: The names of the definitions, to offer in place of a misspelt one.
    """

    def __init__(self, layout: Layout, nodes: NodeStore, defined: Collection[str] = ()) -> None:
        self.layout = layout
        self.defined = defined
        self.nodes = nodes
        self.overruns: set[int] | None = None

    def resolved(self, item: Meaning, declared_as: str = "") -> Meaning:
        """A bare word as the declared name that it must then be.

        Args:
            declared_as: What would follow the name in a `given` line, to offer that line if there is none.
        """
        if not isinstance(item, BareWord):
            return item
        if item.expr.name in self.layout.declared:
            return self.look_up(item.expr, [], UNBOUND)
        return self._undeclared(item.expr, UNBOUND, declared_as)

    def look_up(self, expr: NameExpr, indices: Sequence[Meaning], bindings: Bindings) -> Meaning:
        """What a name with these indices stands for. A part of an array gives a list."""
        declaration = self.layout.declared.get(expr.name)
        if declaration is None:
            return self._undeclared(expr, bindings)
        if declaration.kind == "link":
            raise Misuse(expr, f'"{expr.name}" is a link. Start the rule with "forall (i, j) in {expr.name}:".')
        if declaration.sequence and not indices:
            return self._whole_sequence(expr, declaration)
        if not indices and not declaration.shape and bindings.link is None:
            return self._element(declaration, [], None, inside=True)

        place = _place(expr, declaration, indices, bindings)
        if place is not None:
            indices = indices[1:]
        if len(indices) > len(declaration.shape):
            raise Misuse(expr, f'"{expr.name}" has too many indices for "{declaration}".')
        fixed = []
        inside = True
        for index, size in zip(indices, declaration.shape, strict=False):
            number = array_index(index, size)
            if number is None:
                raise Misuse(expr, f'an index of "{expr.name}" is not a fixed whole number.')
            fixed.append(number)
            inside = inside and 0 <= number < size
        if not inside and not expr.optional and self.overruns is None:
            raise OutsideArray(expr, fixed, bindings)
        if place is not None and place.kind == "at" and place.offset < 0:
            if not expr.optional and self.overruns is None and _is_negative_literal(expr.indices[0]):
                raise Misuse(expr, f"a position counts from 0. {_from_the_end(expr, place.offset)}")
            inside = False
        if place is not None and place.kind == "last" and place.offset > 0:
            inside = False
        if not inside and self.overruns is not None:
            self.overruns.add(id(expr))

        if len(fixed) == len(declaration.shape):
            return self._element(declaration, fixed, place, inside)
        self.nodes.spend(prod(declaration.shape[len(fixed) :]))
        rests = product(*map(range, declaration.shape[len(fixed) :]))
        return [self._element(declaration, [*fixed, *rest], place, inside) for rest in rests]

    def _undeclared(self, expr: NameExpr, bindings: Bindings, declared_as: str = "") -> Item:
        if not expr.indices and expr.name.lower() == "true":
            return TRUE
        if not expr.indices and expr.name.lower() == "false":
            return FALSE
        if not expr.indices and expr.name.lower() == "last":
            return LastPosition()
        hint = did_you_mean(expr.name, [*self.layout.declared, *self.defined, *bindings.variables])
        if not hint and not expr.indices:
            hint = f' If it is an input, add the line "given {quote(expr.name, ast.RESERVED)}{declared_as}".'
        raise Misuse(expr, f'"{expr.name}" is not declared.{hint}')

    def _whole_sequence(self, expr: NameExpr, declaration: Declaration) -> list[Item]:
        if declaration.kind == "class" or declaration.type != "number":
            example = f"forall t: {expr.name}[t] ..."
            raise Misuse(expr, f'"{expr.name}" is a sequence, so it needs a position, as in "{example}".')
        self.nodes.spend(prod(declaration.shape))
        indices = product(*map(range, declaration.shape))
        return [EachStep(self._leaf(declaration, self._slot(declaration, index), HERE)) for index in indices]

    def _slot(self, declaration: Declaration, indices: Sequence[int]) -> int:
        flat = 0
        for index, size in zip(indices, declaration.shape, strict=False):
            flat = flat * size + index
        return self.layout.first[declaration.name] + flat

    def _element(self, declaration: Declaration, indices: list[int], place: Place | None, inside: bool) -> Item:
        slot = self._slot(declaration, indices)
        if declaration.kind == "class":
            return ClassRef(declaration, slot if inside else None, place)
        if declaration.type != "number":
            value = self.nodes.make(ir.GivenValue, slot, place) if inside else None
            if declaration.type in ("text", "category"):
                return WordGiven(declaration, value)
            if value is not None and declaration.type == "datetime":  # whole seconds keep comparisons exact
                return Dated(self.nodes.scale(value, Fraction(1, SECONDS_PER_DAY)), value)
            return Dated(value or NO_VALUE, value)
        if inside:
            return self._leaf(declaration, slot, place)
        if declaration.kind == "label":
            return FALSE
        return NO_VALUE

    def _leaf(self, declaration: Declaration, slot: int, place: Place | None) -> Node:
        if declaration.kind == "label":
            return self.nodes.make(ir.Atom, slot, LABEL_TRUE, place)
        if declaration.kind == "number":
            return self.nodes.make(ir.NumberOutput, slot, place)
        return self.nodes.make(ir.GivenValue, slot, place)


def _place(expr: NameExpr, declaration: Declaration, indices: Sequence[Meaning], bindings: Bindings) -> Place | None:
    """Where the first index says to read, if it is a position or the end of a link."""
    if bindings.link is not None:
        if indices and isinstance(indices[0], LinkEnd):
            return Place("end", indices[0].side)
        raise Misuse(expr, f'in a rule about a link, the first index of "{expr.name}" is one of the link\'s two ends.')
    if not declaration.sequence:
        return None
    first = indices[0]
    if isinstance(first, StepVariable):
        require_current(expr, first, bindings)
        place = Place("step", first.offset)
    elif isinstance(first, LastPosition):
        place = Place("last", first.offset)
    elif (position := whole_number(first)) is not None:
        place = Place("at", position)
    else:
        raise Misuse(expr, f'a position in "{expr.name}" is a number, or a variable or last plus or minus a number.')
    if abs(place.offset) > MAX_OFFSET:
        raise Misuse(expr, f"a fixed position or an offset may be at most {MAX_OFFSET:,}.")
    return place


def _is_negative_literal(expr: Expr) -> bool:
    return isinstance(expr, ast.MinusExpr) and isinstance(expr.operand, ast.NumberExpr)


def _from_the_end(expr: NameExpr, index: int) -> str:
    """How to write what a negative first index means in Python."""
    position = "last" if index == -1 else f"last - {-1 - index}"
    return f'To count from the end, write "{expr.name}[{", ".join([position, *map(str, expr.indices[1:])])}]".'


def require_current(expr: Expr, variable: StepVariable, bindings: Bindings) -> None:
    """Refuse a variable that runs over the sequence, inside the reach of another that does."""
    if bindings.clock != variable.name:
        raise Misuse(
            expr,
            f'it relates two free positions, "{variable.name}" and "{bindings.clock}". '
            f"Use an offset such as {variable.name}-1, a count, or a link.",
        )


def indexed_axis(variable: str, expr: Expr, layout: Layout) -> int | None:
    """The size of the first axis that `variable` indexes in `expr`: 0 for a sequence, None if there is none."""
    for part in ast.subexpressions(expr):
        if isinstance(part, NameExpr) and part.indices and part.name in layout.declared:
            declaration = layout.declared[part.name]
            sizes = (0, *declaration.shape) if declaration.sequence else declaration.shape
            for index, size in zip(part.indices, sizes, strict=False):
                if _is_index_of(variable, index):
                    return size
        elif isinstance(part, ast.ItemExpr) and is_written_out(part.items):
            items: Expr = part.items
            for index in part.indices:
                if not is_written_out(items) or not ast.children(items):
                    break
                if _is_index_of(variable, index):
                    return len(ast.children(items))
                items = ast.children(items)[0]
    return None


def _is_index_of(variable: str, index: Expr) -> bool:
    """Whether `variable` is in an index itself. In `x[order[i]]`, i indexes only `order`."""
    if isinstance(index, NameExpr | ast.ItemExpr):
        return isinstance(index, NameExpr) and index.name == variable
    return any(_is_index_of(variable, part) for part in ast.children(index))


def is_written_out(expr: Expr) -> bool:
    """Whether `expr` is a list with one item for each of its members: no range or generator is among them."""
    if not isinstance(expr, ast.SetExpr | ast.TupleExpr):
        return False
    return not any(isinstance(item, ast.RangeExpr | ast.GeneratorExpr) for item in expr.items)


def free_parts(expr: Expr, bound: Collection[str]) -> Iterator[Expr]:
    """`expr` and everything inside it, but for the names that are `bound` or that it binds itself."""
    if not isinstance(expr, NameExpr) or expr.name not in bound:
        yield expr
    if isinstance(expr, ast.GeneratorExpr | ast.QuantifierExpr):
        bound = {*bound, *(name for binder in expr.binders for name in binder.names)}
    for part in ast.children(expr):
        yield from free_parts(part, bound)


def mentioned_names(expr: Expr) -> list[str]:
    """Every name in `expr`, in order."""
    return [part.name for part in ast.subexpressions(expr) if isinstance(part, NameExpr)]
