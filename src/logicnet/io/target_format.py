"""How a table spells its targets, where that is not a column of 0 and 1 for each label."""

import msgspec


class LabelList(msgspec.Struct, omit_defaults=True):
    """One column that names each row's true labels, as in "cat; dog" or "Toys > Kites".

    Attributes:
        column: Its heading.
        labels: The labels that it stands for. One that a cell does not name is false.
        parents: For each label, the positions of the labels that naming it implies. Empty if none implies any.
        single_path: Whether a row has one path from a root to a leaf, so that a shorter path leaves the rest unknown.
        aliases: The labels by the other names that cells use, such as a category's number.
        written: How an answer spells each label. Empty if by its name.
        separator: What an answer puts between two labels, or "[]" for a JSON array.
    """

    column: str
    labels: list[str]
    parents: list[list[int]] = []
    single_path: bool = False
    aliases: dict[str, str] = {}
    written: list[str] = []
    separator: str = "; "

    def __post_init__(self) -> None:
        count = len(self.labels)
        if {len(self.parents), len(self.written)} - {0, count}:
            raise ValueError("a list of labels and what is said of them differ in length")
        if not all(0 <= parent < count for parents in self.parents for parent in parents):
            raise ValueError("a parent is not among the labels")


class TargetFormat(msgspec.Struct, frozen=True, omit_defaults=True):
    """The spelling of a table's targets, which a model's answers follow.

    Attributes:
        lists: The columns of lists or paths.
        truths: For a label whose column has words, those for false and for true.
    """

    lists: list[LabelList] = []
    truths: dict[str, tuple[str, str]] = {}

    @property
    def listed(self) -> set[str]:
        """The labels that have no column of their own."""
        return {label for found in self.lists for label in found.labels}
