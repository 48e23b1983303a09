"""The error for an index that falls off its array, with the range of the variable that would fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from logicnet.errors import RuleError
from logicnet.language import ast
from logicnet.language.ast import Expr, NameExpr
from logicnet.language.ir import Const
from logicnet.language.layout import Layout
from logicnet.language.scope import Bindings, Meaning, Misuse, OutsideArray, mentioned_names, whole_number

Evaluate = Callable[[Expr, Bindings], Meaning]


def explain_outside(fault: OutsideArray, body: Expr, layout: Layout, evaluate: Evaluate) -> Misuse:
    """Say which element the rule `body` asked for, which ones exist, and the two ways out."""
    expr = fault.expr
    axes = _fixed_axes(expr, layout, fault.bindings)
    position = list(map(str, expr.indices[: len(expr.indices) - len(axes)]))
    element = f"{expr.name}[{', '.join([*position, *map(str, fault.indices)])}]"
    index, size = next(axis for axis, at in zip(axes, fault.indices, strict=True) if not 0 <= at < axis[1])
    values = {name: whole_number(item) for name, item in fault.bindings.variables.items()}
    variables = [name for name in dict.fromkeys(mentioned_names(index)) if values.get(name) is not None]

    message = f'{element} is outside "{layout.declared[expr.name]}": that index runs from 0 to {size - 1}.'
    if len(position) + len(axes) == 1:
        message = f'{element} is outside "{expr.name}", which runs from {expr.name}[0] to {expr.name}[{size - 1}].'
    optional = f'write "{replace(expr, optional=True)}" for false outside the array.'
    if not variables:
        return Misuse(expr, f"{message} Correct the index, or {optional}")
    where = " and ".join(f"{name} = {values[name]}" for name in variables)
    fitting = None
    if len(variables) == 1:
        fitting = _fitting_range(variables[0], body, layout, fault.bindings, evaluate)
    advice = fitting or f"0 <= {index} < {size} -> ..."
    return Misuse(expr, f'at {where}, {message} Stay inside with "{advice}", or {optional}')


def _fixed_axes(expr: NameExpr, layout: Layout, bindings: Bindings) -> list[tuple[Expr, int]]:
    """Each index of `expr` that is not a position or the end of a link, with the size of its axis."""
    declaration = layout.declared[expr.name]
    indices = expr.indices
    if declaration.sequence or bindings.link is not None:
        indices = indices[1:]
    return list(zip(indices, declaration.shape, strict=False))


def _fitting_range(variable: str, body: Expr, layout: Layout, bindings: Bindings, evaluate: Evaluate) -> str | None:
    """The range of `variable` over which each index that depends on it alone fits, such as "i in 0..1"."""
    lows = []
    highs = []
    for part in ast.subexpressions(body):
        if not isinstance(part, NameExpr) or part.optional or part.name not in layout.declared:
            continue
        for index, size in _fixed_axes(part, layout, bindings):
            if set(mentioned_names(index)) != {variable}:
                continue
            try:
                at = [whole_number(evaluate(index, bindings.binding(variable, Const(value)))) for value in (0, 1, 2)]
            except RuleError:
                return None
            if at[0] is None or at[1] is None or at[0] == at[1] or at[2] != 2 * at[1] - at[0]:
                return None  # not a straight line
            ends = [Fraction(end - at[0], at[1] - at[0]) for end in (0, size - 1)]
            lows.append(math.ceil(min(ends)))
            highs.append(math.floor(max(ends)))
    if not lows:
        return None
    first = max(lows)
    if (now := whole_number(bindings.variables[variable])) is not None and first < 0 <= now:
        first = 0  # for `x[i + 1]` alone, -1 would fit too, but no one means it
    if first > min(highs):
        return None
    return f"{variable} in {first}..{min(highs)}"
