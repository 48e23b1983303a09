"""Several sets of rules as one."""

from collections.abc import Sequence
from typing import TypeVar

from logicnet.errors import RuleError
from logicnet.language.ast import Declaration, Definition, Document, Rule, RuleTable
from logicnet.language.definitions import definition_used
from logicnet.language.scope import free_parts

Named = TypeVar("Named", bound=Declaration | Definition | RuleTable)


def combined(first: Document, second: Document) -> Document:
    """The first document's statements, and then those of the second that it lacks.

    Raises:
        RuleError: They give one name two meanings.

    >>> from logicnet.language.parser import parse
    >>> print(combined(parse("label a, b; a -> b"), parse("label b, c; b -> c")), end="")
    label a
    label b
    label c
    a -> b
    b -> c
    """
    known = set(first.rules)
    named = {rule.name: rule for rule in first.rules if rule.name is not None}
    rules: list[Rule] = [rule for rule in second.rules if rule not in known]
    for rule in rules:
        if rule.name in named:
            raise RuleError(f'Both sets have a rule named "{rule.name}", and they differ. Rename one.')
    return Document(
        _merged(first.declarations, second.declarations),
        (*first.rules, *rules),
        _merged(first.definitions, second.definitions),
        _merged(first.tables, second.tables),
    )


def refuse_new_meanings(whole: Document, other: Document) -> None:
    """Raise if `other` defines a name that `whole`, which stands on its own, uses as a word or a function."""
    own = {definition.name for definition in whole.definitions}
    new = {definition.name: definition for definition in other.definitions if definition.name not in own}
    if not new:
        return
    bodies = [(rule.body, ()) for rule in whole.rules] + [(each.body, each.parameters) for each in whole.definitions]
    for body, parameters in bodies:
        for part in free_parts(body, parameters):
            if name := definition_used(part, new, ()):
                raise RuleError(f'One set defines "{name}", and the other uses it in another sense. Rename it.')


def _merged(first: Sequence[Named], second: Sequence[Named]) -> tuple[Named, ...]:
    by_name = {each.name: each for each in first}
    added = [each for each in second if each.name not in by_name]  # one that is there twice is reported later
    for each in second:
        if by_name.get(each.name, each) != each:
            both = f'"{by_name[each.name]!s:.80}" and "{each!s:.80}"'
            raise RuleError(f'The two sets disagree on "{each.name}": {both}.')
    return (*by_name.values(), *added)
