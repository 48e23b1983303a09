"""The immutable rule tree, and how it prints."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from logicnet.language.lark_utils import quote

RESERVED = frozenset(
    ["and", "or", "not", "implies", "iff", "in", "for", "if", "forall", "exists"]
    + ["label", "class", "number", "given", "link"]
)
Value = int | str


@dataclass(frozen=True, slots=True)
class Expr:
    """A formula or a term, as it was written.

    `data` holds the value of a "number", the name of a "name" or a "call", the operators between the operands of
    a "sum", "product" or "compare", and the names of a "binder". A quantifier's `args` are its binders and then
    its body. A "generator" has its binders, its filter and its body.
    """

    op: str
    args: tuple["Expr", ...] = ()
    data: Any = None
    line: int = field(default=0, compare=False)
    column: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return _show(self, 0)


ALWAYS = Expr("number", data=1)  # the filter of a generator that has none


@dataclass(frozen=True, slots=True)
class Declaration:
    """One declared name. `shape` leaves out the time axis of a sequence."""

    kind: str
    name: str
    shape: tuple[int, ...] = ()
    sequence: bool = False
    values: tuple[Value, ...] = ()
    line: int = field(default=0, compare=False)
    column: int = field(default=0, compare=False)

    def __str__(self) -> str:
        axes = ["*"] * self.sequence + [str(size) for size in self.shape]
        text = f"{self.kind} {quote(self.name, RESERVED)}" + (f"[{', '.join(axes)}]" if axes else "")
        return f"{text}: {_show_values(self.values)}" if self.values else text


@dataclass(frozen=True, slots=True)
class Rule:
    """A statement that should hold. A rule with no weight is hard."""

    body: Expr
    name: str | None = None
    weight: float | None = None
    line: int = field(default=0, compare=False)

    @property
    def title(self) -> str:
        """What messages and tables call the rule: its name, or else its text."""
        return str(self.body) if self.name is None else self.name

    def __str__(self) -> str:
        header = [] if self.name is None else [quote(self.name, RESERVED)]
        header += [] if self.weight is None else [f"@ {self.weight!r}"]
        return f"{' '.join(header)}: {self.body}" if header else str(self.body)


@dataclass(frozen=True, slots=True)
class Document:
    """A whole rules file."""

    declarations: tuple[Declaration, ...]
    rules: tuple[Rule, ...]

    def __str__(self) -> str:
        return "".join(f"{statement}\n" for statement in (*self.declarations, *self.rules))


def name(text: str, *indices: Expr) -> Expr:
    """A reference to a declared name, a bound variable or a class value."""
    return Expr("name", indices, text)


def _show_values(values: tuple[Value, ...]) -> str:
    pieces = []
    for step, group in groupby(enumerate(values), lambda item: item[1] - item[0] if isinstance(item[1], int) else None):
        run = [value for _, value in group]
        if step is not None and len(run) > 2:
            pieces.append(f"{run[0]}..{run[-1]}")
        else:
            pieces += [quote(value, RESERVED) if isinstance(value, str) else str(value) for value in run]
    return ", ".join(pieces)


_LEVELS = {"forall": 0, "exists": 0, "iff": 1, "implies": 2, "or": 3, "and": 4, "not": 5}
_LEVELS |= {"compare": 6, "in": 6, "sum": 7, "product": 8, "negative": 9}


def _show(expr: Expr, context: int) -> str:
    """The text of `expr`, in brackets if it binds less tightly than its context asks."""
    level, args = _LEVELS.get(expr.op, 10), expr.args
    match expr.op:
        case "number":
            text = repr(expr.data)
        case "name":
            text = quote(expr.data, RESERVED) + (f"[{', '.join(_show(a, 7) for a in args)}]" if args else "")
        case "call":
            text = f"{expr.data}({_show_items(args)})"
        case "set":
            text = f"{{{_show_items(args)}}}"
        case "generator":
            text = f"({_show_items((expr,))})"
        case "range":
            text = f"{_show(args[0], 7)}..{_show(args[1], 7)}"
        case "binder":
            text = expr.data[0] if len(expr.data) == 1 else f"({', '.join(expr.data)})"
            text += f" in {_show(args[0], 7)}" if args else ""
        case "forall" | "exists":
            text = f"{expr.op} {', '.join(map(str, args[:-1]))}: {args[-1]}"
        case "not" | "negative":
            text = ("not " if expr.op == "not" else "-") + _show(args[0], level)
        case "implies":
            text = f"{_show(args[0], level + 1)} -> {_show(args[1], level)}"
        case _:
            marks = expr.data or ["<->" if expr.op == "iff" else expr.op] * (len(args) - 1)
            text = _show(args[0], level + 1)
            text += "".join(f" {mark} {_show(arg, level + 1)}" for mark, arg in zip(marks, args[1:], strict=True))
    return f"({text})" if level < context else text


def _show_items(items: tuple[Expr, ...]) -> str:
    """Arguments or members. Only the last may be a generator without brackets of its own."""
    if not items or items[-1].op != "generator":
        return ", ".join(_show(item, 1) for item in items)
    *binders, condition, body = items[-1].args
    text = f"{_show(body, 1)} for {', '.join(map(str, binders))}" + ("" if condition == ALWAYS else f" if {condition}")
    return ", ".join([*(_show(item, 1) for item in items[:-1]), text])
