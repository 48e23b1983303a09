"""The errors that bad input raises, and the phrases they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, argument or tensor cannot be used. The message names the cause and the place."""


class RuleError(InputError):
    """Rules are malformed or past a limit, or what was passed does not fit them."""


class Unsatisfiable(RuleError):
    """No output obeys the hard rules.

    `rules` names a smallest conflicting set. `row` is the flat index of the batch item whose givens or known
    outputs cause the conflict, or None when the rules contradict each other outright.
    """

    def __init__(self, message: str, rules: Sequence[str] = (), row: int | None = None) -> None:
        super().__init__(message)
        self.rules = tuple(rules)
        self.row = row

    def at(self, row: int) -> "Unsatisfiable":
        """The same conflict, for a caller in whose batch the item is number `row`."""
        return Unsatisfiable(str(self).replace(f"batch item {self.row}", f"batch item {row}"), self.rules, row)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty when nothing is near."""
    folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(name.casefold(), folded, n=1)
    return f' Did you mean "{folded[near[0]]}"?' if near else ""


def listing(names: Iterable[object], most: int = 8, quote: str = '"') -> str:
    """`"a", "b" and "c"`, cut short after `most` names."""
    quoted = [f"{quote}{name}{quote}" for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that holds it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f'This needs {module}. In the logicnet checkout, run: pip install ".[{extra}]"') from error
