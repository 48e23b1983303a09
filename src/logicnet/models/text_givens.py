"""Givens that `fit` works out from the text, so that no column has to hold them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from logicnet._words import find_phrase, split_words, word_spans
from logicnet.errors import InputError, Option, did_you_mean
from logicnet.language.layout import Layout

FORMS = "NAME=has:WORD, NAME=after:WORD:OUTPUT or NAME=before:WORD:OUTPUT"
_HAS = re.compile(r"\s*(?P<name>.+?)\s*=\s*(?P<kind>has):(?P<phrase>.+)")
_BESIDE = re.compile(r"\s*(?P<name>.+?)\s*=\s*(?P<kind>after|before):(?P<phrase>.+):(?P<output>.+)")


@dataclass(frozen=True)
class TextGiven:
    """A given whose value comes from a row's text.

    Attributes:
        name: The given that the rules declare.
        kind: "has" is 1 where the text holds the phrase, in any letter case. "after" and "before" are the network's
            own probability of logit `column` on that side of the phrase.
        phrase: The words to look for.
        column: A logit, or -1 for "has".

    >>> after = TextGiven("s", "after", ("but",), 0)
    >>> after.found_in("Slow, but lovely"), after.part("Slow, but lovely")
    (True, 'lovely')
    """

    name: str
    kind: str
    phrase: tuple[str, ...]
    column: int

    @classmethod
    def parse(cls, text: str, layout: Layout) -> "TextGiven":
        """Read one of `FORMS`, whose names must be in `layout`."""
        option = Option("given", text)
        match = _HAS.fullmatch(text) or _BESIDE.fullmatch(text)
        if not match or not split_words(match["phrase"]):
            raise InputError(option, f" should read {FORMS}.")
        name = match["name"]
        givens = [declaration.name for declaration in layout.of_kind("given") if not declaration.shape]
        if name not in givens:
            raise InputError(option, f' names "{name}", which the rules do not declare.{did_you_mean(name, givens)}')
        phrase = tuple(split_words(match["phrase"]))
        if match["kind"] == "has":
            return cls(name, "has", phrase, -1)
        output = match["output"].strip()
        if layout.sequence or output not in layout.columns:
            raise InputError(
                option,
                " needs a label, or a class value written as size=small, of rules without a sequence.",
                did_you_mean(output, layout.columns),
            )
        return cls(name, match["kind"], phrase, layout.columns.index(output))

    def places(self, words: Sequence[str]) -> list[int]:
        """The positions at which the phrase starts."""
        return find_phrase(words, self.phrase)

    def found_in(self, text: str) -> bool:
        """Whether the text holds the phrase as whole words."""
        return bool(self.places(split_words(text)))

    def part(self, text: str) -> str | None:
        """The text on one side of the first place that has words on both sides; None if there is no such place."""
        spans = word_spans(text)
        for first in self.places([text[start:end] for start, end in spans]):
            following = first + len(self.phrase)
            if first == 0 or following == len(spans):
                continue
            if self.kind == "before":
                return text[: spans[first - 1][1]]
            return text[spans[following][0] :]
        return None
