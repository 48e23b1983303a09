"""The targets of some rows or sentences, whatever kinds of output they are for."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from logicnet.language.layout import Layout
from logicnet.tensors.plain import UNKNOWN


def output_mask(layout: Layout, kind: str) -> Tensor:
    """[outputs]: whether each output is of this kind, which is "label", "class" or "number"."""
    return torch.tensor([output.kind == kind for output in layout.outputs])


@dataclass(frozen=True)
class Targets:
    """The known values of labels, classes and numbers. Each reader takes the view that it needs.

    Attributes:
        codes: [rows, outputs] for a table, or a [length, outputs] tensor for each sentence. A label is 0 or 1, a class
            is the position of its value, and a known number is 0. Whatever is unknown is -100, and so is a row
            output at every token of a sentence but the first.
        numbers: [rows, number outputs], with NaN where a number is unknown.
        is_number: [outputs].
        one_class: Whether the outputs other than numbers are a single class, whose assignments have no last axis.
        is_sequence: [outputs].

    >>> from logicnet.rules import Rules
    >>> layout = Rules("label big; number size").layout
    >>> targets = Targets.of(layout, torch.tensor([[1, 0], [0, -100]]), torch.tensor([[2.5], [torch.nan]]))
    >>> targets.assignment().tolist(), targets.discrete().tolist()
    ([[1.0, 2.5], [0.0, nan]], [[1], [0]])
    """

    codes: Tensor | list[Tensor]
    numbers: Tensor
    is_number: Tensor
    one_class: bool
    is_sequence: Tensor

    @classmethod
    def of(cls, layout: Layout, codes: Tensor | list[Tensor], numbers: Tensor | None = None) -> "Targets":
        """Targets for a layout's outputs. Without `numbers`, every number is unknown."""
        is_number = output_mask(layout, "number")
        if numbers is None:
            numbers = torch.full((len(codes), int(is_number.sum())), torch.nan)
        kinds = [output.kind for output in layout.outputs if output.kind != "number"]
        is_sequence = torch.tensor([output.sequence for output in layout.outputs], dtype=torch.bool)
        return cls(codes, numbers.double(), is_number, kinds == ["class"], is_sequence)

    @property
    def has_numbers(self) -> bool:
        """Whether any output is a number."""
        return self.numbers.shape[1] > 0

    def take(self, rows: Tensor) -> "Targets":
        """The targets of the rows with these indices."""
        if isinstance(self.codes, Tensor):
            return replace(self, codes=self.codes[rows], numbers=self.numbers[rows])
        return replace(self, codes=[self.codes[row] for row in rows.tolist()], numbers=self.numbers[rows])

    def join(self, other: "Targets") -> "Targets":
        """These rows, and then those of `other`."""
        numbers = torch.cat([self.numbers, other.numbers])
        if isinstance(self.codes, Tensor):
            return replace(self, codes=torch.cat([self.codes, other.cells()]), numbers=numbers)
        return replace(self, codes=[*self.codes, *other.codes], numbers=numbers)

    def without(self, rows: Tensor) -> "Targets":
        """With every target made unknown in the rows that are True in `rows` [rows]."""
        numbers = self.numbers.masked_fill(rows[:, None], torch.nan)
        if isinstance(self.codes, Tensor):
            return replace(self, codes=self.codes.masked_fill(rows[:, None], UNKNOWN), numbers=numbers)
        codes = [sentence.masked_fill(hidden, UNKNOWN) for sentence, hidden in zip(self.codes, rows, strict=True)]
        return replace(self, codes=codes, numbers=numbers)

    def with_cells(self, cells: Tensor) -> "Targets":
        """With other codes, which are given as `cells` returns them."""
        if isinstance(self.codes, Tensor):
            return replace(self, codes=cells)
        return replace(self, codes=list(cells.split([len(sentence) for sentence in self.codes])))

    def count_known(self) -> Tensor:
        """[rows]: how many targets each row has."""
        if isinstance(self.codes, Tensor):
            return (self.codes != UNKNOWN).sum(1)
        return torch.stack([(sentence != UNKNOWN).sum() for sentence in self.codes])

    def has_gaps(self) -> Tensor:
        """[rows]: whether some target of the row is unknown."""
        if isinstance(self.codes, Tensor):
            return (self.codes == UNKNOWN).any(1)
        unknown = pad_sequence(self.codes, batch_first=True) == UNKNOWN
        return unknown[:, 0].any(1) | (unknown & self.is_sequence).flatten(1).any(1)

    def mask(self) -> Tensor | None:
        """[rows, longest]: where sentences have a token. None for a table."""
        if isinstance(self.codes, Tensor):
            return None
        lengths = torch.tensor([len(sentence) for sentence in self.codes])
        return torch.arange(int(lengths.max())) < lengths[:, None]

    def cells(self) -> Tensor:
        """The codes of every row or token, [rows or tokens, outputs]."""
        if isinstance(self.codes, Tensor):
            return self.codes
        return torch.cat(self.codes)

    def padded(self) -> Tensor:
        """The codes as one tensor: [rows, outputs], or [rows, longest, outputs] with -100 past a sentence's end."""
        if isinstance(self.codes, Tensor):
            return self.codes
        return pad_sequence(self.codes, batch_first=True, padding_value=UNKNOWN)

    def discrete(self) -> Tensor:
        """The labels and classes alone, as a teacher takes them."""
        codes = self.padded()
        if self.has_numbers:
            codes = codes[..., ~self.is_number]
        return codes[..., 0] if self.one_class else codes

    def assignment(self) -> Tensor:
        """Every output, as `Rules.check` takes them: with the numbers in place, and NaN for an unknown one."""
        if not self.has_numbers:
            return self.discrete()
        values = self.cells().double()
        values[:, self.is_number] = self.numbers
        return values
