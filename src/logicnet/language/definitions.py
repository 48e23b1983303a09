"""Checking the `let` definitions of a file against each other, before any is used."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from logicnet.language import ast
from logicnet.language.ast import Definition, Expr
from logicnet.language.lark_utils import MAX_DEPTH, error_at

MAX_SHOWN = 8  # definitions of a cycle that a message names


def check_definitions(definitions: Sequence[Definition]) -> dict[str, Definition]:
    """The definitions by name, each after those that it uses.

    Raises:
        RuleError: One is made twice, depends on itself, or nests too deep once it is spelled out.
    """
    by_name: dict[str, Definition] = {}
    for definition in definitions:
        if definition.name in by_name:
            raise error_at(definition.line, definition.column, f'"{definition.name}" is defined twice.')
        by_name[definition.name] = definition
    parts = {name: list(_parts(each.body, by_name, each.parameters, 1)) for name, each in by_name.items()}
    uses = {name: [used for used, _ in found if used is not None] for name, found in parts.items()}
    try:
        order = list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        first = by_name[cycle[0]]
        if len(cycle) > MAX_SHOWN:
            cycle[MAX_SHOWN - 1 : -1] = ["..."]
        message = f'"{first.name}" is defined by itself: {" uses ".join(cycle)}.'
        raise error_at(first.line, first.column, message) from None
    depths: dict[str | None, int] = {None: 0}
    for name in order:
        depths[name] = max(depth + depths[used] for used, depth in parts[name])
        if depths[name] > MAX_DEPTH:
            message = (
                f'with the definitions that it uses, "{name}" nests more than {MAX_DEPTH} deep, which is the limit.'
            )
            raise error_at(by_name[name].line, by_name[name].column, message)
    return {name: by_name[name] for name in order}


def definition_used(expr: Expr, definitions: Mapping[str, Definition], bound: Collection[str]) -> str | None:
    """The definition that `expr` itself names or calls, if any. `bound` holds the variables and parameters there."""
    if isinstance(expr, ast.CallExpr) and expr.function in definitions and definitions[expr.function].parameters:
        return expr.function
    if isinstance(expr, ast.NameExpr) and expr.name in definitions and not expr.quoted and expr.name not in bound:
        return expr.name
    return None


def _parts(
    expr: Expr, definitions: Mapping[str, Definition], bound: Collection[str], depth: int
) -> Iterator[tuple[str | None, int]]:
    """For each part of `expr`, the definition that it names, if any, and how deep it lies."""
    yield definition_used(expr, definitions, bound), depth
    if isinstance(expr, ast.GeneratorExpr | ast.QuantifierExpr):
        bound = {*bound, *(name for binder in expr.binders for name in binder.names)}
    for child in ast.children(expr):
        yield from _parts(child, definitions, bound, depth + 1)
