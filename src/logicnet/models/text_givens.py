"""Givens that `fit` works out from the text, so that no column has to hold them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from logicnet.errors import InputError, did_you_mean
from logicnet.language.layout import Layout
from logicnet.models.word_encoders import split_words

FORMS = "NAME=has:WORD, NAME=after:WORD:OUTPUT or NAME=before:WORD:OUTPUT"


@dataclass(frozen=True)
class Derived:
    """`has` is 1 where the text holds the word or phrase, in any letter case.

    `after` and `before` are the network's own probability of logit `column` on that side of it.
    """

    name: str
    kind: str
    phrase: tuple[str, ...]
    column: int

    @classmethod
    def parse(cls, text: str, layout: Layout) -> "Derived":
        match = re.fullmatch(r"\s*(.+?)\s*=\s*(?:(has):(.+)|(after|before):(.+):(.+))", text)
        if not match or not split_words(match[3] or match[5]):
            raise InputError(f'--given "{text}" should read {FORMS}.')
        name, kind, output = match[1], match[2] or match[4], (match[6] or "").strip()
        givens = [declaration.name for declaration in layout.of_kind("given") if not declaration.shape]
        if name not in givens:
            raise InputError(f'--given names "{name}", which the rules do not declare.{did_you_mean(name, givens)}')
        if kind != "has" and (layout.sequence or output not in layout.columns):
            raise InputError(
                f'--given "{text}" needs a label, or a class value written as size=small, of rules without a sequence.'
                + did_you_mean(output, layout.columns)
            )
        phrase = tuple(word.lower() for word in split_words(match[3] or match[5]))
        return cls(name, kind, phrase, layout.columns.index(output) if output else -1)

    def places(self, words: Sequence[str]) -> list[int]:
        """Where the phrase starts."""
        lower, size = tuple(word.lower() for word in words), len(self.phrase)
        return [i for i, word in enumerate(lower) if word == self.phrase[0] and lower[i : i + size] == self.phrase]

    def part(self, words: Sequence[str]) -> Sequence[str] | None:
        """The words on one side of the first place that has words on both sides; None if there is no such place."""
        at = next((i for i in self.places(words) if 0 < i < len(words) - len(self.phrase)), None)
        return None if at is None else words[:at] if self.kind == "before" else words[at + len(self.phrase) :]
