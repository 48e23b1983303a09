"""How rules use each name, read from their syntax tree before anything is declared or compiled."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from logicnet.language import ast
from logicnet.language.ast import Document, Expr, NameExpr


@dataclass
class NameUse:
    """What the rules do with one name.

    Attributes:
        line: Where it first stands.
        as_text: Whether it is searched, by `contains` or `matches`.
        as_date: Whether it is compared with a `date`.
        as_time: Whether `hour` reads it, or it stands in a comparison with another name.
        ordered: Whether it is one side of a `<` or the like.
        as_missing: Whether `missing` asks about it.
        as_truth: Whether it stands alone as a formula.
        words: The names that it is compared with for equality.
        concluded: Whether it stands on the right of a `->`, in a rule that names no declared output.
    """

    line: int = 0
    as_text: bool = False
    as_date: bool = False
    as_time: bool = False
    ordered: bool = False
    as_missing: bool = False
    as_truth: bool = False
    words: set[str] = field(default_factory=set)
    concluded: bool = False


def name_uses(document: Document) -> dict[str, NameUse]:
    """The uses of each free name, in the order of the rules. A name that is only ever a value is left out.

    >>> from logicnet.language.parser import parse
    >>> uses = name_uses(parse('country = DE and contains(note, "late") -> review'))
    >>> list(uses), uses["country"].words, uses["review"].concluded
    (['country', 'note', 'review'], {'DE'}, True)
    """
    walker = _UseFinder(document)
    defined = {definition.name for definition in document.definitions}
    for definition in document.definitions:
        walker.visit(definition.body, {*defined, *definition.parameters}, False, False)
    for rule in document.rules:
        walker.visit(rule.body, defined, False, True)
    return dict(sorted(walker.uses.items(), key=lambda item: item[1].line))


class _UseFinder:
    def __init__(self, document: Document) -> None:
        self.uses: dict[str, NameUse] = defaultdict(NameUse)
        self._declared = {declaration.name for declaration in document.declarations}
        self._outputs = {each.name for each in document.declarations if each.kind not in ("given", "link")}

    def visit(self, expr: Expr, bound: Collection[str], concluded: bool, as_truth: bool) -> None:
        parts = ast.children(expr)
        match expr:
            case NameExpr() if expr.name not in bound:
                use = self.uses[expr.name]
                use.line = use.line or expr.line
                use.as_truth |= as_truth
                use.concluded |= concluded
            case ast.LogicExpr(connective="->"):
                names = {part.name for part in ast.subexpressions(expr) if isinstance(part, NameExpr)}
                self.visit(parts[0], bound, False, True)
                self.visit(parts[1], bound, self._outputs.isdisjoint(names), True)
                return
            case ast.GeneratorExpr() | ast.QuantifierExpr():
                bound = {*bound, *(name for binder in expr.binders for name in binder.names)}
            case ast.CallExpr() if expr.function.lower() in ("date", "table"):
                return
            case ast.CallExpr(operands=(NameExpr() as text, *_)) if expr.function.lower() in ("contains", "matches"):
                parts = (text,)
                if text.name not in bound:
                    self.uses[text.name].as_text = True
            case ast.CallExpr(operands=(NameExpr() as given,)) if expr.function.lower() == "missing":
                if given.name not in bound:
                    self.uses[given.name].as_missing = True
            case ast.CallExpr(operands=(NameExpr() as given,)) if expr.function.lower() == "hour":
                if given.name not in bound:
                    self.uses[given.name].as_time = True
            case ast.CompareExpr(operands=(NameExpr() as left, NameExpr() as right), marks=("=" | "!=",)):
                if right.name in self._declared and left.name not in self._declared:
                    left, right = right, left
                parts = (left, *self._values(left, [right], bound))
            case ast.InExpr(subject=NameExpr(), domain=NameExpr() as text) if text.name not in {*bound, *self._outputs}:
                self.uses[text.name].as_text = True  # as in `"fraud" in note`
                parts = (text,)
            case ast.InExpr(subject=NameExpr() as subject, domain=ast.SetExpr() as domain):
                parts = (subject, *self._values(subject, list(domain.items), bound))
        if isinstance(expr, ast.CompareExpr):
            self._note_sides(expr, parts, bound)
        for part in parts:
            self.visit(part, bound, concluded, isinstance(expr, ast.LogicExpr | ast.NotExpr | ast.QuantifierExpr))

    def _note_sides(self, expr: ast.CompareExpr, sides: Sequence[Expr], bound: Collection[str]) -> None:
        """`sides` leaves out the words that are values."""
        for side in sides:
            if isinstance(side, NameExpr) and side.name not in bound and not _is_date(side):
                self.uses[side.name].as_date |= any(map(_is_date, expr.operands))
                self.uses[side.name].ordered |= not {"=", "!="}.issuperset(expr.marks)
        parts = [part for side in sides for part in ast.subexpressions(side)]
        names = {part.name for part in parts if isinstance(part, NameExpr) and not _is_date(part)}.difference(bound)
        if len(names) > 1:
            for part in parts:
                if isinstance(part, NameExpr) and part.name in names:
                    self.uses[part.name].as_time = True

    def _values(self, subject: NameExpr, items: list[Expr], bound: Collection[str]) -> list[Expr]:
        """Note the words among the items as values of the subject, and return the other items."""
        others = []
        for item in items:
            if isinstance(item, NameExpr) and not item.indices and item.name not in {*bound, *self._declared}:
                if subject.name not in bound:
                    self.uses[subject.name].words.add(item.name)
            else:
                others.append(item)
        return others


def _is_date(expr: Expr) -> bool:
    if isinstance(expr, NameExpr):
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", expr.name))
    return isinstance(expr, ast.CallExpr) and expr.function.lower() == "date"
