"""Rules as they were given, and each form that is read from them. A form is made when it is first needed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from logicnet.language.ast import Declaration, Document, Rule
from logicnet.language.grounder import ground, ground_decided
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.language.parser import parse


class RuleSource:
    """A rules file as text, as a tree, and as ground rules.

    Reading large rules takes as long as compiling them. Most queries on a stored circuit need only the layout, so with
    the `declarations` that were stored beside it, the text may never be parsed.
    """

    def __init__(self, given: str | Document, declarations: tuple[Declaration, ...] | None = None) -> None:
        self._given = given
        self.layout = Layout(self.document.declarations if declarations is None else declarations)
        self.rules: Sequence[Rule] = self.document.rules if declarations is None else _UnreadRules(self)
        self._is_printed = declarations is not None

    @cached_property
    def document(self) -> Document:
        if isinstance(self._given, Document):
            return self._given
        return parse(self._given)

    @cached_property
    def text(self) -> str:
        """The document as it prints."""
        if self._is_printed and isinstance(self._given, str):
            return self._given
        return str(self.document)

    @cached_property
    def groundings(self) -> list[Grounding]:
        return ground(self.document, self.layout)

    @cached_property
    def decided_groundings(self) -> list[Grounding]:
        """Groundings that are broken just where a missing value leaves one of `groundings` undecided."""
        return ground_decided(self.document, self.layout)


class GroundRules(NamedTuple):
    """Rules that have no text: what an engine reads of a `RuleSource`."""

    layout: Layout
    rules: Sequence[Rule]
    groundings: list[Grounding]


Compilable = RuleSource | GroundRules


class _UnreadRules(Sequence[Rule]):
    """A document's rules, which can be handed on without parsing them."""

    def __init__(self, source: RuleSource) -> None:
        self._source = source

    def __getitem__(self, index: Any) -> Any:
        return self._source.document.rules[index]

    def __len__(self) -> int:
        return len(self._source.document.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._source.document.rules)
