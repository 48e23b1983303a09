"""What names mean inside a rule: bound variables, declared names and their indices."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from logicnet.errors import RuleError, did_you_mean
from logicnet.language.ast import Declaration, Expr
from logicnet.language.ir import TRUE, Node, Nodes, Place
from logicnet.language.layout import Layout

Bindings = dict[str, Any]
# A key that no name can spell: the binder whose position is the current one.
CLOCK = "\n"


class Misuse(RuleError):
    """A fault at one place in a rule. The grounder adds the place and the rule to the message."""

    def __init__(self, expr: Expr, message: str) -> None:
        super().__init__(message)
        self.expr = expr


@dataclass(frozen=True)
class Position:
    """A variable that runs over the sequence, plus an offset."""

    name: str
    offset: int = 0

    def moved(self, by: int) -> "Position":
        return replace(self, offset=self.offset + by)


@dataclass(frozen=True)
class End:
    """A variable that stands for one end of a link."""

    side: int


@dataclass(frozen=True)
class Choice:
    """A class output, which only a comparison can read. `output` is None where the index falls off the array."""

    declaration: Declaration
    output: int | None
    place: Place


@dataclass(frozen=True)
class Word:
    """A bare name in a set that a variable runs over. It may be a class value or a declared name."""

    expr: Expr


@dataclass(frozen=True)
class Each:
    """An operand that stands for one operand at each position of the sequence."""

    node: Node


class Off:
    """A label, given or number whose index falls off its array. The atom that holds it is false."""


OFF = Off()
MAX_OFFSET = 1_000


def look_up(expr: Expr, indices: list[Any], bindings: Bindings, layout: Layout, nodes: Nodes) -> Any:
    """What a declared name stands for: a `Node`, a `Choice`, `OFF`, or a list of them for a part of an array."""
    declaration = layout.declared.get(expr.data)
    if declaration is None:
        if expr.data.lower() in ("true", "false") and not indices:
            return TRUE if expr.data.lower() == "true" else nodes.negate(TRUE)
        hint = did_you_mean(expr.data, [*layout.declared, *(name for name in bindings if name != CLOCK)])
        raise Misuse(expr, f'"{expr.data}" is not declared.{hint}')
    if declaration.kind == "link":
        raise Misuse(expr, f'"{expr.data}" is a link. Start the rule with "forall (i, j) in {expr.data}:".')
    whole = declaration.sequence and not indices
    if whole and declaration.kind == "class":
        raise Misuse(
            expr, f'"{expr.data}" is a sequence, so it needs a position, as in "forall t: {expr.data}[t] ...".'
        )
    place = ("step", 0) if whole else _place(expr, declaration, indices, bindings)
    indices = indices[place is not None :]
    if len(indices) > len(declaration.shape):
        raise Misuse(expr, f'"{expr.data}" has too many indices for "{declaration}".')
    if not all(isinstance(i, Node) and type(i.data) is int for i in indices):
        raise Misuse(expr, f'an index of "{expr.data}" is not a fixed whole number.')
    items: list[Any] = []
    for rest in product(*map(range, declaration.shape[len(indices) :])):
        flat, inside = 0, not (place and place[0] == "at" and place[1] < 0)
        for index, size in zip([*(i.data for i in indices), *rest], declaration.shape, strict=True):
            flat, inside = flat * size + index, inside and 0 <= index < size
        slot = layout.first[expr.data] + flat
        if declaration.kind == "class":
            items.append(Choice(declaration, slot if inside else None, place))
        elif not inside:
            items.append(OFF)
        elif declaration.kind == "label":
            items.append(nodes.make("is", (), (slot, (1,), place)))
        else:
            items.append(nodes.make(declaration.kind, (), (slot, place)))
    nodes.spend(len(items))
    if whole:
        return [Each(item) for item in items]
    return items[0] if len(indices) == len(declaration.shape) else items


def _place(expr: Expr, declaration: Declaration, indices: list[Any], bindings: Bindings) -> Place:
    first = indices[0] if indices else None
    if isinstance(first, End):
        return "end", first.side
    if any(isinstance(bound, End) for bound in bindings.values()):
        raise Misuse(expr, f'in a rule about a link, the first index of "{expr.data}" is one of the link\'s two ends.')
    if not declaration.sequence:
        return None
    if isinstance(first, Position):
        require_current(expr, first, bindings)
        place = "step", first.offset
    elif isinstance(first, Node) and type(first.data) is int:
        place = "at", first.data
    else:
        raise Misuse(expr, f'a position in "{expr.data}" is a number, or a variable plus or minus a number.')
    if abs(place[1]) > MAX_OFFSET:
        raise Misuse(expr, f"a fixed position or an offset may be at most {MAX_OFFSET:,}.")
    return place


def require_current(expr: Expr, position: Position, bindings: Bindings) -> None:
    if bindings[CLOCK] != position.name:
        raise Misuse(
            expr,
            f'it relates two free positions, "{position.name}" and "{bindings[CLOCK]}". '
            f"Use an offset such as {position.name}-1, a count, or a link.",
        )


def indexed_axis(variable: str, expr: Expr, layout: Layout) -> int | None:
    """The size of the first axis that `variable` indexes in `expr`: 0 for a sequence, None if there is none."""
    declaration = layout.declared.get(expr.data) if expr.op == "name" else None
    if declaration:
        for index, size in zip(expr.args, (0,) * declaration.sequence + declaration.shape, strict=False):
            if _mentions(variable, index):
                return size
    return next((axis for arg in expr.args if (axis := indexed_axis(variable, arg, layout)) is not None), None)


def _mentions(variable: str, expr: Expr) -> bool:
    return (expr.op == "name" and expr.data == variable) or any(_mentions(variable, arg) for arg in expr.args)
