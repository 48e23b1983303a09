"""Indexing a list that `let` defines, or a tuple that a variable stands for."""

from logicnet.language import ast
from logicnet.language.ast import Expr
from logicnet.language.quantifiers import ExpressionGrounder
from logicnet.language.scope import (
    NO_VALUE,
    Bindings,
    Item,
    Meaning,
    Misuse,
    OutsideList,
    Tupled,
    array_index,
    is_written_out,
)


class Lists:
    """Finds items by fixed indices. A bare name among them stays a word, since it may be a class value."""

    def __init__(self, grounder: ExpressionGrounder) -> None:
        self.grounder = grounder
        self._written_out: dict[int, tuple[Expr, bool]] = {}

    def item(self, expr: ast.ItemExpr, bindings: Bindings) -> Meaning:
        """What `name[indices]` stands for."""
        if (part := self.written_item(expr, bindings)) is not None:
            return self.grounder.operand(part, bindings)
        return self.part_of(self._nested(expr.items, bindings), expr, bindings)

    def written_item(self, expr: ast.ItemExpr, bindings: Bindings) -> Expr | None:
        """The expression at these indices, if the lists on the way are written out and hold it.

        This spares grounding a long list again for each of its items.
        """
        part = expr.items
        for index in expr.indices:
            if id(part) not in self._written_out:
                self._written_out[id(part)] = part, is_written_out(part)  # holding it keeps its id from being reused
            items = ast.children(part) if self._written_out[id(part)][1] else ()
            at = array_index(self.grounder.index(index, bindings), len(items))
            if at is None or not 0 <= at < len(items):
                return None
            part = items[at]
        return part

    def part_of(self, item: Item, expr: ast.NameExpr | ast.ItemExpr, bindings: Bindings) -> Item:
        """The part of a tuple, or of a list that is held as one, at the indices of `expr`."""
        for index in expr.indices:
            if not isinstance(item, Tupled):
                raise Misuse(expr, f'"{expr.name}" has too many indices.')
            at = array_index(self.grounder.index(index, bindings), len(item.items))
            if at is None:
                raise Misuse(expr, f'an index of "{expr.name}" is not a fixed whole number.')
            if not 0 <= at < len(item.items):
                if expr.optional:
                    return NO_VALUE
                raise OutsideList(expr, at, len(item.items))
            item = item.items[at]
        return item

    def _nested(self, expr: Expr, bindings: Bindings) -> Item:
        """A list as a tuple, with the lists inside it kept apart."""
        if is_written_out(expr):
            return Tupled(tuple(self._nested(item, bindings) for item in ast.children(expr)))
        read = self.grounder.members if isinstance(expr, ast.SetExpr) else self.grounder.operand
        found = read(expr, bindings)
        return Tupled(tuple(found)) if isinstance(found, list) else found
