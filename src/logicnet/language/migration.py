"""The rules of a model folder of format version 1, in today's language and with the meaning that they had.

In version 1 an index could fall off its array without a "?". A label there was false as a truth, as it is today, but
as a number it had no value, where today it is 0. Dividing by the truth "the index fits" says just that.
"""

from dataclasses import replace

from logicnet.language import ast
from logicnet.language.ast import Expr, NameExpr
from logicnet.language.grounder import Grounder
from logicnet.language.layout import Layout
from logicnet.language.parser import parse

_NEED_VALUES = ("abs", "min", "max", "norm")  # the functions that have no value where an operand has none


def migrate_rules(text: str) -> str:
    """Rewrite the rules of a version-1 model. Text that needs no change comes back as it is.

    A rule that changes and had no name is named by its old text, so that saved weights still find it.

    >>> print(migrate_rules("label x[2]; next: forall i: x[i] -> x[i + 1]"), end="")
    label x[2]
    next: forall i: x[i] -> x[i + 1]?
    """
    if "[" not in text:
        return text
    document = parse(text)
    layout = Layout(document.declarations)
    grounder = Grounder(document, layout)
    grounder.names.overruns = set()
    grounder.ground()
    if not grounder.names.overruns:
        return text
    rewriter = _OverrunRewriter(layout, grounder.names.overruns)
    names = {rule.name for rule in document.rules}
    rules = []
    for rule in document.rules:
        body = rewriter.rewritten(rule.body)
        if body != rule.body and rule.title not in names:
            names.add(rule.title)
            rule = replace(rule, name=rule.title)
        rules.append(replace(rule, body=body))
    return str(replace(document, rules=tuple(rules)))


class _OverrunRewriter:
    def __init__(self, layout: Layout, overruns: set[int]) -> None:
        self.layout = layout
        self.overruns = overruns

    def rewritten(self, expr: Expr) -> Expr:
        if isinstance(expr, ast.ArithmeticExpr | ast.MinusExpr | ast.CompareExpr | ast.InExpr):
            return ast.map_children(expr, self._as_number)
        if isinstance(expr, ast.CallExpr):
            function = expr.function.lower()
            if function in _NEED_VALUES:
                return ast.map_children(expr, lambda operand: self._as_number(operand, function))
            if function == "p":
                return self._guarded(ast.map_children(expr, self.rewritten), expr.operands[0])
        if isinstance(expr, NameExpr) and id(expr) in self.overruns:
            return replace(expr, optional=True)
        return ast.map_children(expr, self.rewritten)

    def _as_number(self, expr: Expr, function: str | None = None) -> Expr:
        """An operand of arithmetic, of a comparison, or of `function`."""
        if isinstance(expr, ast.SetExpr):
            return ast.map_children(expr, lambda item: self._as_number(item, function))
        if isinstance(expr, ast.GeneratorExpr):
            return ast.map_children(
                expr, lambda part: self._as_number(part, function) if part is expr.body else self.rewritten(part)
            )
        changed = self.rewritten(expr)
        if function is not None and self._is_overrunning_label(expr):
            # It may be a row of an array, which cannot be divided. These functions may be applied twice.
            changed = ast.CallExpr(function, (changed,))
        return self._guarded(changed, expr)

    def _is_overrunning_label(self, expr: Expr) -> bool:
        overruns = isinstance(expr, NameExpr) and id(expr) in self.overruns
        return overruns and isinstance(expr, NameExpr) and self.layout.declared[expr.name].kind == "label"

    def _guarded(self, number: Expr, reference: Expr) -> Expr:
        """`number`, with no value where `reference` is a label that falls off its array."""
        if not isinstance(reference, NameExpr) or not self._is_overrunning_label(reference):
            return number
        declaration = self.layout.declared[reference.name]
        zero = ast.NumberExpr(0)
        # The last indices are the array's. One before them is a position, or the end of a link.
        placed = declaration.sequence or len(reference.indices) > len(declaration.shape)
        indices = reference.indices[1:] if placed else reference.indices
        for index, size in zip(indices, declaration.shape, strict=False):
            fits = ast.CompareExpr((zero, index, ast.NumberExpr(size)), ("<=", "<"))
            number = ast.ArithmeticExpr((number, fits), ("/",))
        if declaration.sequence and isinstance(reference.indices[0], ast.MinusExpr):
            fits = ast.CompareExpr((zero, reference.indices[0]), ("<=",))
            number = ast.ArithmeticExpr((number, fits), ("/",))
        return number
