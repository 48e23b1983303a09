"""Spelling out the `let` definitions that a rule uses, so that the grounder never sees one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from logicnet.language import ast
from logicnet.language.ast import Binder, Definition, Expr, NameExpr
from logicnet.language.definitions import check_definitions, definition_used
from logicnet.language.lark_utils import MAX_DEPTH
from logicnet.language.node_store import MAX_STEPS
from logicnet.language.scope import Misuse, mentioned_names

_TOO_LARGE = MAX_STEPS + 1


@dataclass(frozen=True)
class _DefinitionScope:
    """What the local names mean where an expression was written.

    A variable maps to its name in the result, and a parameter to its argument with the scope that it was written in.
    """

    names: Mapping[str, "str | tuple[Expr, _DefinitionScope]"]
    in_definition: bool = False


@dataclass(frozen=True)
class _Cost:
    """The size of a definition once it is spelled out: `own` terms, and so many `copies` of each argument."""

    own: int
    copies: tuple[int, ...]


class Expander:
    """Replaces each use of a definition by its body. A bound variable is renamed where it would hide another name.

    >>> from logicnet.language.parser import parse
    >>> document = parse("let beaten(i) = exists j: x[j] > x[i]; forall j: beaten(j)")
    >>> print(Expander(document.definitions).expanded(document.rules[0].body))
    forall j: exists j_2: x[j_2] > x[j]
    """

    def __init__(self, definitions: Sequence[Definition]) -> None:
        self.definitions = check_definitions(definitions)
        self._costs: dict[str, _Cost] = {}
        self._free: set[str] = set()  # what the definitions mean by their global names must not be hidden
        self._literal: set[str] = set()  # the definitions that can be put in as they are
        self._taken: set[str] = set()  # the names in the rule at hand
        for name, definition in self.definitions.items():  # each comes after those that it uses
            copies = dict.fromkeys(definition.parameters, 0)
            own = self._size(definition.body, set(), copies, 1, self._free)
            self._costs[name] = _Cost(own, tuple(copies.values()))
            if not definition.parameters and not self._needs_expanding(definition.body, binders_too=True):
                self._literal.add(name)

    def size(self, expr: Expr) -> int:
        """About how many terms `expanded` would have, found without spelling them out."""
        return self._size(expr, set(), {}, 1, set())

    def expanded(self, expr: Expr) -> Expr:
        """`expr` with no definition left in it. Check its `size` first."""
        if not self.definitions or not self._needs_expanding(expr, binders_too=False):
            return expr
        self._taken = {*mentioned_names(expr), *_bound_names(expr)}
        return self._expand(expr, _DefinitionScope({}), frozenset(), 0)

    def _needs_expanding(self, expr: Expr, binders_too: bool) -> bool:
        for part in ast.subexpressions(expr):
            if definition_used(part, self.definitions, ()) is not None:
                return True
            if binders_too and isinstance(part, ast.GeneratorExpr | ast.QuantifierExpr):
                return True
        return False

    def _size(self, expr: Expr, bound: set[str], copies: dict[str, int], times: int, free: set[str]) -> int:
        """The terms in so many `times` of `expr`. Its uses of parameters go to `copies`, and other names to `free`."""
        parts = ast.children(expr)
        repeats = [1] * len(parts)
        size = times
        if isinstance(expr, ast.GeneratorExpr | ast.QuantifierExpr):
            bound = bound | {name for binder in expr.binders for name in binder.names}
        elif isinstance(expr, NameExpr) and not expr.quoted and expr.name in copies:
            copies[expr.name] = min(copies[expr.name] + times, _TOO_LARGE)
        elif (used := definition_used(expr, self.definitions, bound)) is not None:
            size += times * self._costs[used].own
            if isinstance(expr, ast.CallExpr) and len(parts) == len(self._costs[used].copies):
                repeats = list(self._costs[used].copies)
        elif isinstance(expr, NameExpr) and expr.name not in bound:
            free.add(expr.name)
        for part, repeat in zip(parts, repeats, strict=True):
            size += self._size(part, bound, copies, min(times * repeat, _TOO_LARGE), free)
        return min(size, _TOO_LARGE)

    def _expand(self, expr: Expr, scope: _DefinitionScope, enclosing: frozenset[str], depth: int) -> Expr:
        """`enclosing` holds the variables that are bound around this place in the result."""
        if depth > MAX_DEPTH:
            raise Misuse(expr, f"with its definitions, it nests more than {MAX_DEPTH} deep, which is the limit.")

        def inner(part: Expr) -> Expr:
            return self._expand(part, scope, enclosing, depth + 1)

        if isinstance(expr, ast.GeneratorExpr | ast.QuantifierExpr):
            return self._binding(expr, scope, enclosing, depth + 1)
        if isinstance(expr, NameExpr) and not expr.quoted and expr.name in scope.names:
            meant = scope.names[expr.name]
            if isinstance(meant, str):
                return replace(expr, name=meant, indices=tuple(map(inner, expr.indices)))
            return _indexed(self._expand(*meant, enclosing, depth + 1), expr, tuple(map(inner, expr.indices)))
        used = definition_used(expr, self.definitions, ())
        if used is None:
            return ast.map_children(expr, inner) if ast.children(expr) else expr
        definition = self.definitions[used]
        arguments = expr.operands if isinstance(expr, ast.CallExpr) else ()
        if len(arguments) != len(definition.parameters):
            head = f"{used}({', '.join(definition.parameters)})"
            raise Misuse(expr, f'"{used}" is defined as "{head}", and here it has {len(arguments)} operands.')
        body = definition.body
        if used not in self._literal:
            names = {name: (given, scope) for name, given in zip(definition.parameters, arguments, strict=True)}
            body = self._expand(body, _DefinitionScope(names, in_definition=True), enclosing, depth + 1)
        if isinstance(expr, NameExpr):
            return _indexed(body, expr, tuple(map(inner, expr.indices)))
        return body

    def _binding(
        self,
        expr: ast.GeneratorExpr | ast.QuantifierExpr,
        scope: _DefinitionScope,
        enclosing: frozenset[str],
        depth: int,
    ) -> Expr:
        binders = []
        for binder in expr.binders:
            domain = binder.domain and self._expand(binder.domain, scope, enclosing, depth)
            renamed = []
            for name in binder.names:
                renamed.append(self._unhiding(name, scope, enclosing))
                enclosing |= {renamed[-1]}
                scope = replace(scope, names={**scope.names, name: renamed[-1]})
            binders.append(Binder(tuple(renamed), domain, line=binder.line, column=binder.column))
        condition = expr.condition and self._expand(expr.condition, scope, enclosing, depth)
        body = self._expand(expr.body, scope, enclosing, depth)
        return replace(expr, binders=tuple(binders), condition=condition, body=body)

    def _unhiding(self, name: str, scope: _DefinitionScope, enclosing: frozenset[str]) -> str:
        """A name for a variable, under which it hides nothing that is put inside its reach."""
        if isinstance(scope.names.get(name), str):
            return str(scope.names[name])  # bound twice, which the grounder reports
        if name not in self._free and name not in enclosing and not (scope.in_definition and name in self._taken):
            return name
        others = (f"{name}_{number}" for number in count(2))
        return next(new for new in others if not (new in self._free or new in enclosing or new in self._taken))


def _indexed(meant: Expr, written: NameExpr, indices: tuple[Expr, ...]) -> Expr:
    """What a definition or a parameter stands for, with the indices that were `written` after its name."""
    if not indices:
        return meant
    if isinstance(meant, NameExpr | ast.ItemExpr):
        return replace(meant, indices=meant.indices + indices, optional=meant.optional or written.optional)
    return ast.ItemExpr(written.name, meant, indices, written.optional, line=written.line, column=written.column)


def _bound_names(expr: Expr) -> list[str]:
    binding = [part for part in ast.subexpressions(expr) if isinstance(part, ast.GeneratorExpr | ast.QuantifierExpr)]
    return [name for part in binding for binder in part.binders for name in binder.names]
