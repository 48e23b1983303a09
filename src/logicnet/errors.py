"""The errors that bad input raises, and the phrases they share."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Self


@dataclass(frozen=True)
class Row:
    """The part of a message that says which row is at fault.

    `index` is the row's flat index in the batch. `label` is how the message names it, such as "line 7".
    """

    index: int
    label: str = ""

    def __str__(self) -> str:
        return self.label or f"batch item {self.index}"


@dataclass(frozen=True)
class Option:
    """The part of a message that names an option: `weights="written"` in Python, `--weights written` in a command."""

    name: str
    value: str | int | float | bool | None = None

    def __str__(self) -> str:
        if self.value is None:
            return f"`{self.name}`"
        if isinstance(self.value, str):
            return f'{self.name}="{self.value}"'
        return f"{self.name}={self.value}"


class Message:
    """Text whose rows and options stay data, so that each interface can name them in its own way.

    >>> str(Message("To keep them, give ", Option("weights", "written"), "."))
    'To keep them, give weights="written".'
    """

    def __init__(self, *parts: "MessagePart") -> None:
        self.parts: list[str | Row | Option] = []
        for part in parts:
            if isinstance(part, Message):
                self.parts += part.parts
            else:
                self.parts.append(part)

    def spelled(self, spell_option: Callable[[Option], str]) -> str:
        """The text, with each option as `spell_option` writes it."""
        return "".join(spell_option(part) if isinstance(part, Option) else str(part) for part in self.parts)

    def __str__(self) -> str:
        return self.spelled(str)


MessagePart = str | Row | Option | Message


class InputError(ValueError):
    """A file, argument or tensor cannot be used. The message names the cause and the place.

    Attributes:
        cause: What is wrong, and where.
        hint: The way out, or None. It follows the cause in the message.
        rules: The names of the rules involved.

    >>> error = InputError("The logits of ", Row(3), " hold NaN.")
    >>> error.row, str(error.at(Row(40, "line 42")))
    (3, 'The logits of line 42 hold NaN.')
    """

    def __init__(self, *cause: MessagePart, hint: MessagePart | None = None, rules: Sequence[str] = ()) -> None:
        self.cause = Message(*cause)
        self.hint = None if hint is None else Message(hint)
        self.rules = tuple(rules)
        super().__init__(str(self.message))

    @property
    def message(self) -> Message:
        """The cause, and then the hint."""
        if self.hint is None:
            return self.cause
        return Message(self.cause, " ", self.hint)

    @property
    def row(self) -> int | None:
        """The flat index of the batch item at fault, or None if the fault is in no one row."""
        return next((part.index for part in self.cause.parts if isinstance(part, Row)), None)

    def at(self, row: Row) -> Self:
        """The same error, for a caller to whom its batch item is `row`."""
        return self._with_cause(*(row if isinstance(part, Row) else part for part in self.cause.parts))

    def prefixed(self, *place: MessagePart) -> Self:
        """The same error, with a wider place such as its file in front."""
        return self._with_cause(*place, self.cause)

    def _with_cause(self, *cause: MessagePart) -> Self:
        error = copy.copy(self)
        error.cause = Message(*cause)
        error.args = (str(error.message),)
        return error


class RuleError(InputError):
    """Rules are malformed or past a limit, or what was passed does not fit them.

    >>> import logicnet as ln
    >>> try:
    ...     ln.Rules("label bird; bird -> animal")
    ... except RuleError as error:
    ...     "animal" in str(error)
    True
    """


class Unsatisfiable(RuleError):
    """No output obeys the hard rules.

    `rules` names a smallest conflicting set. `row` is the flat index of the batch item whose givens or known
    outputs cause the conflict, or None when the rules contradict each other outright.

    >>> import torch
    >>> import logicnet as ln
    >>> try:
    ...     ln.Rules("label a; given g; g; a").predict(torch.zeros(2, 1), {"g": [1, 0]})
    ... except Unsatisfiable as error:
    ...     error.row, list(error.rules)
    (1, ['g'])
    """


class Intractable(RuleError):
    """The rules are too large to compile, and the approximation did not reach the tolerance. `rules` names them.

    >>> import logicnet as ln
    >>> try:
    ...     ln.CRF(ln.Rules("class tag[*]: O, X; once: at_most(1, tag[t] = X for t)", budget=0))
    ... except Intractable as error:
    ...     list(error.rules)
    ['once']
    """


class ApproximationWarning(UserWarning):
    """A query was answered approximately. Each `Rules` warns once.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
    ...     warnings.warn("not shown", ApproximationWarning)
    """


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty when nothing is near.

    >>> did_you_mean("temp", ["Door", "Temp [degrees]"]), did_you_mean("Payout", ["Product"])
    (' Did you mean "Temp [degrees]"?', '')
    """
    folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(name.casefold(), folded, n=1, cutoff=0.65)  # the default takes "Product" for "Payout"
    if not near:  # a heading with its unit, such as "Temp [°C]" for "temp"
        near = [choice for choice in folded if choice.split()[:1] == [name.casefold()]]
    return f' Did you mean "{folded[near[0]]}"?' if near else ""


def listing(names: Iterable[object], most: int = 8, quote: str = '"') -> str:
    """`"a", "b" and "c"`, cut short after `most` names."""
    quoted = [f"{quote}{name}{quote}" for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    if len(quoted) < 2:
        return "".join(quoted)
    return f"{', '.join(quoted[:-1])} and {quoted[-1]}"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that holds it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f'This needs {module}. In the logicnet checkout, run: pip install ".[{extra}]"') from error
