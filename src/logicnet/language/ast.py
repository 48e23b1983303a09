"""The immutable syntax tree of a rules file, and how it prints. Printing and parsing again gives an equal tree."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, assert_never, final, get_args

from logicnet.language.lark_utils import in_quotes, quote

RESERVED = frozenset(
    ["and", "or", "not", "implies", "iff", "in", "for", "if", "forall", "exists"]
    + ["label", "class", "number", "given", "link"]
)
Value = int | str
GivenType = Literal["number", "category", "text", "date", "datetime"]
GIVEN_TYPES: dict[str, GivenType] = {name: name for name in get_args(GivenType)}


@dataclass(frozen=True, slots=True)
class Located:
    """Where something stands in the text, or zeros if it was never text. It plays no part in equality."""

    line: int = field(default=0, compare=False, kw_only=True)
    column: int = field(default=0, compare=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class _Expr(Located):
    def __str__(self) -> str:
        assert isinstance(self, Expr)
        return _show(self, 0)


@final
@dataclass(frozen=True, slots=True)
class NumberExpr(_Expr):
    """A literal, which is never negative."""

    value: int | float


@final
@dataclass(frozen=True, slots=True)
class NameExpr(_Expr):
    """A declared name, a bound variable or a class value. `optional` is the `?` that asks for "false outside".

    `quoted` marks quotes round a name that needs none, which make it a word and not a definition or a text given.
    Rules in which they cannot matter drop them.
    """

    name: str
    indices: tuple["Expr", ...] = ()
    optional: bool = False
    quoted: bool = False


@final
@dataclass(frozen=True, slots=True)
class ItemExpr(_Expr):
    """`name[indices]`, where the name was defined as the list `items`. Only spelling out a definition makes one."""

    name: str
    items: "Expr"
    indices: tuple["Expr", ...]
    optional: bool = False


@final
@dataclass(frozen=True, slots=True)
class CallExpr(_Expr):
    """`function(operands)`."""

    function: str
    operands: tuple["Expr", ...]


@final
@dataclass(frozen=True, slots=True)
class SetExpr(_Expr):
    """`{a, b}` or `[a, b]`."""

    items: tuple["Expr", ...]


@final
@dataclass(frozen=True, slots=True)
class TupleExpr(_Expr):
    """`(a, b)`."""

    items: tuple["Expr", ...]


@final
@dataclass(frozen=True, slots=True)
class RangeExpr(_Expr):
    """`first..last`, with both ends."""

    first: "Expr"
    last: "Expr"


@dataclass(frozen=True, slots=True)
class Binder(Located):
    """`i`, `i in domain`, or `(i, j) in pairs`, where the pairs are a link or a set of tuples."""

    names: tuple[str, ...]
    domain: "Expr | None" = None

    def __str__(self) -> str:
        text = ", ".join(self.names)
        if len(self.names) > 1:
            text = f"({text})"
        if self.domain is None:
            return text
        return f"{text} in {_show(self.domain, _SUM)}"


@final
@dataclass(frozen=True, slots=True)
class GeneratorExpr(_Expr):
    """`body for binders if condition`."""

    body: "Expr"
    binders: tuple[Binder, ...]
    condition: "Expr | None" = None


@final
@dataclass(frozen=True, slots=True)
class QuantifierExpr(_Expr):
    """`forall binders if condition: body`, or the same with `exists`."""

    quantifier: Literal["forall", "exists"]
    binders: tuple[Binder, ...]
    body: "Expr"
    condition: "Expr | None" = None


@final
@dataclass(frozen=True, slots=True)
class NotExpr(_Expr):
    """`not operand`."""

    operand: "Expr"


@final
@dataclass(frozen=True, slots=True)
class LogicExpr(_Expr):
    """Operands joined by one connective. "->" and "<->" have two."""

    connective: Literal["and", "or", "xor", "->", "<->"]
    operands: tuple["Expr", ...]


@final
@dataclass(frozen=True, slots=True)
class CompareExpr(_Expr):
    """A chain of comparisons, with one of `marks` between each two operands."""

    operands: tuple["Expr", ...]
    marks: tuple[str, ...]


@final
@dataclass(frozen=True, slots=True)
class InExpr(_Expr):
    """`subject in domain`."""

    subject: "Expr"
    domain: "Expr"


@final
@dataclass(frozen=True, slots=True)
class MinusExpr(_Expr):
    """`-operand`."""

    operand: "Expr"


@final
@dataclass(frozen=True, slots=True)
class ArithmeticExpr(_Expr):
    """A chain of "+" and "-", or else of "*", "/" and "%", with one of `marks` between each two operands."""

    operands: tuple["Expr", ...]
    marks: tuple[str, ...]

    @property
    def is_sum(self) -> bool:
        return self.marks[0] in "+-"


Expr = (
    NumberExpr
    | NameExpr
    | ItemExpr
    | CallExpr
    | SetExpr
    | TupleExpr
    | RangeExpr
    | GeneratorExpr
    | QuantifierExpr
    | NotExpr
    | LogicExpr
    | CompareExpr
    | InExpr
    | MinusExpr
    | ArithmeticExpr
)


@dataclass(frozen=True, slots=True)
class Declaration:
    """One declared name. `shape` leaves out the time axis of a sequence.

    A given has a `type`, and is `optional` if it may be missing. A `hidden` label or class has no logit. A class or a
    category with no `values` has yet to take them from the data.
    """

    kind: str
    name: str
    shape: tuple[int, ...] = ()
    sequence: bool = False
    values: tuple[Value, ...] = ()
    type: GivenType = "number"
    optional: bool = False
    hidden: bool = False
    line: int = field(default=0, compare=False)
    column: int = field(default=0, compare=False)

    def __str__(self) -> str:
        axes = [str(size) for size in self.shape]
        if self.sequence:
            axes.insert(0, "*")
        text = f"{self.kind} {quote(self.name, RESERVED)}"
        if axes:
            text += f"[{', '.join(axes)}]"
        if self.hidden:
            text = f"hidden {text}"
        if self.optional:
            text += "?"
        if self.kind == "given" and len(self.values) == 1 and str(self.values[0]).lower() in GIVEN_TYPES:
            return f'{text}: "{self.values[0]}"'
        if self.values:
            return f"{text}: {_show_values(self.values)}"
        if self.type != "number":
            return f"{text}: {self.type}"
        return text


@dataclass(frozen=True, slots=True)
class Definition(Located):
    """`let name(parameters) = body`."""

    name: str
    parameters: tuple[str, ...]
    body: Expr

    def __str__(self) -> str:
        head = quote(self.name, RESERVED | {"xor"})
        if self.parameters:
            head += f"({', '.join(self.parameters)})"
        return f"let {head} = {self.body}"


@dataclass(frozen=True, slots=True)
class RuleTable:
    """The cells that `table("name")` stands for. They print with the rules, which then need no file."""

    name: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        encode = json.JSONEncoder(ensure_ascii=False).encode
        lines = ",\n ".join(map(encode, (self.header, *self.rows)))
        return f"table {in_quotes(self.name)} = [\n {lines}]"


@dataclass(frozen=True, slots=True)
class Rule:
    """A statement that should hold. A rule with no weight is hard.

    With `must_be_decided`, a grounding that a missing value leaves undecided fails. No text says so: it is for the
    rules that a query adds.
    """

    body: Expr
    name: str | None = None
    weight: float | None = None
    line: int = field(default=0, compare=False)
    must_be_decided: bool = False

    @property
    def title(self) -> str:
        """What messages and tables call the rule: its name, or else its text."""
        if self.name is None:
            return str(self.body)
        return self.name

    def __str__(self) -> str:
        header = []
        if self.name is not None:
            header.append(quote(self.name, RESERVED))
        if self.weight is not None:
            header.append(f"@ {self.weight!r}")
        if not header:
            return str(self.body)
        return f"{' '.join(header)}: {self.body}"


@dataclass(frozen=True, slots=True)
class Document:
    """A whole rules file."""

    declarations: tuple[Declaration, ...]
    rules: tuple[Rule, ...]
    definitions: tuple[Definition, ...] = ()
    tables: tuple[RuleTable, ...] = ()

    def __str__(self) -> str:
        statements = (*self.declarations, *self.definitions, *self.rules, *self.tables)
        return "".join(f"{statement}\n" for statement in statements)


def children(expr: Expr) -> tuple[Expr, ...]:
    """The expressions directly inside `expr`. The domains of binders come first."""
    match expr:
        case NumberExpr():
            return ()
        case NameExpr():
            return expr.indices
        case ItemExpr():
            return *expr.indices, expr.items
        case CallExpr() | LogicExpr() | CompareExpr() | ArithmeticExpr():
            return expr.operands
        case SetExpr() | TupleExpr():
            return expr.items
        case RangeExpr():
            return expr.first, expr.last
        case GeneratorExpr() | QuantifierExpr() if expr.condition is not None:
            return *_domains(expr.binders), expr.condition, expr.body
        case GeneratorExpr() | QuantifierExpr():
            return *_domains(expr.binders), expr.body
        case NotExpr() | MinusExpr():
            return (expr.operand,)
        case InExpr():
            return expr.subject, expr.domain
        case _:
            assert_never(expr)


def _domains(binders: tuple[Binder, ...]) -> list[Expr]:
    return [binder.domain for binder in binders if binder.domain is not None]


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """`expr` and everything inside it, each before its children."""
    stack = [expr]
    while stack:
        found = stack.pop()
        yield found
        stack += reversed(children(found))


def map_children(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """`expr` with `change` applied to each of its `children`."""

    def changed(binders: tuple[Binder, ...]) -> tuple[Binder, ...]:
        return tuple(replace(binder, domain=binder.domain and change(binder.domain)) for binder in binders)

    match expr:
        case NumberExpr():
            return expr
        case NameExpr():
            return replace(expr, indices=tuple(map(change, expr.indices)))
        case ItemExpr():
            return replace(expr, items=change(expr.items), indices=tuple(map(change, expr.indices)))
        case CallExpr() | LogicExpr() | CompareExpr() | ArithmeticExpr():
            return replace(expr, operands=tuple(map(change, expr.operands)))
        case SetExpr() | TupleExpr():
            return replace(expr, items=tuple(map(change, expr.items)))
        case RangeExpr():
            return replace(expr, first=change(expr.first), last=change(expr.last))
        case GeneratorExpr() | QuantifierExpr():
            condition = expr.condition and change(expr.condition)
            return replace(expr, body=change(expr.body), binders=changed(expr.binders), condition=condition)
        case NotExpr() | MinusExpr():
            return replace(expr, operand=change(expr.operand))
        case InExpr():
            return replace(expr, subject=change(expr.subject), domain=change(expr.domain))
        case _:
            assert_never(expr)


def without_probabilities(expr: Expr) -> Expr:
    """`expr` with each p(formula) as the formula, which is how `check` reads it on an assignment."""
    expr = map_children(expr, without_probabilities)
    if isinstance(expr, CallExpr) and expr.function.lower() == "p" and len(expr.operands) == 1:
        return expr.operands[0]
    return expr


def _show_values(values: tuple[Value, ...]) -> str:
    def run_key(item: tuple[int, Value]) -> int | None:
        """The same for consecutive whole numbers."""
        position, value = item
        return value - position if isinstance(value, int) else None

    pieces = []
    for key, group in groupby(enumerate(values), run_key):
        run = [value for _, value in group]
        if key is None:
            pieces += [quote(str(value), RESERVED) for value in run]
        elif len(run) > 2:
            pieces.append(f"{run[0]}..{run[-1]}")
        else:
            pieces += map(str, run)
    return ", ".join(pieces)


# How tightly each form binds.
_QUANTIFIER, _IFF, _IMPLIES, _OR, _XOR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _MINUS, _OPERAND = range(12)
_CONNECTIVE_LEVELS = {"<->": _IFF, "->": _IMPLIES, "or": _OR, "xor": _XOR, "and": _AND}


def _show(expr: Expr, context: int) -> str:
    """The text of `expr`, in brackets if it binds less tightly than its context asks."""
    text, level = _text_and_level(expr)
    if level < context:
        return f"({text})"
    return text


def _text_and_level(expr: Expr) -> tuple[str, int]:
    match expr:
        case NumberExpr():
            return repr(expr.value), _OPERAND
        case NameExpr():
            text = in_quotes(expr.name) if expr.quoted else quote(expr.name, RESERVED)
            if expr.indices:
                text += f"[{', '.join(_show(index, _SUM) for index in expr.indices)}]"
            if expr.optional:
                text += "?"
            return text, _OPERAND
        case ItemExpr():
            return _text_and_level(NameExpr(expr.name, expr.indices, expr.optional))
        case CallExpr():
            return f"{expr.function}({_show_items(expr.operands)})", _OPERAND
        case SetExpr():
            return f"{{{_show_items(expr.items)}}}", _OPERAND
        case TupleExpr():
            return f"({', '.join(_show(item, _IFF) for item in expr.items)})", _OPERAND
        case GeneratorExpr():
            return f"({_show_items((expr,))})", _OPERAND
        case RangeExpr():
            return f"{_show(expr.first, _SUM)}..{_show(expr.last, _SUM)}", _OPERAND
        case QuantifierExpr():
            head = f"{expr.quantifier} {', '.join(map(str, expr.binders))}"
            if expr.condition is not None:
                head += f" if {_show(expr.condition, _IFF)}"
            return f"{head}: {expr.body}", _QUANTIFIER
        case NotExpr():
            return f"not {_show(expr.operand, _NOT)}", _NOT
        case MinusExpr():
            return f"-{_show(expr.operand, _MINUS)}", _MINUS
        case LogicExpr(connective="->"):  # groups to the right
            return f"{_show(expr.operands[0], _IMPLIES + 1)} -> {_show(expr.operands[1], _IMPLIES)}", _IMPLIES
        case LogicExpr():
            marks = (expr.connective,) * (len(expr.operands) - 1)
            return _show_chain(expr.operands, marks, _CONNECTIVE_LEVELS[expr.connective])
        case CompareExpr():
            return _show_chain(expr.operands, expr.marks, _COMPARE)
        case InExpr():
            return _show_chain((expr.subject, expr.domain), ("in",), _COMPARE)
        case ArithmeticExpr():
            return _show_chain(expr.operands, expr.marks, _SUM if expr.is_sum else _PRODUCT)
        case _:
            assert_never(expr)


def _show_chain(operands: tuple[Expr, ...], marks: tuple[str, ...], level: int) -> tuple[str, int]:
    pieces = [_show(operands[0], level + 1)]
    for mark, operand in zip(marks, operands[1:], strict=True):
        pieces += [mark, _show(operand, level + 1)]
    return " ".join(pieces), level


def _show_items(items: tuple[Expr, ...]) -> str:
    """Arguments or members. Only the last may be a generator without brackets of its own."""
    if not items or not isinstance(last := items[-1], GeneratorExpr):
        return ", ".join(_show(item, _IFF) for item in items)
    text = f"{_show(last.body, _IFF)} for {', '.join(map(str, last.binders))}"
    if last.condition is not None:
        text += f" if {last.condition}"
    return ", ".join([*(_show(item, _IFF) for item in items[:-1]), text])
