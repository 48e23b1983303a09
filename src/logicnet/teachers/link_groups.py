"""The groups of rows that links tie into one joint distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


class LinkGroup(NamedTuple):
    """One row, or several that links join.

    Attributes:
        rows: Their indices in the batch, rising.
        lengths: How many unmasked positions each has.
        pair_numbers: For each link, which of its pairs lie in the group.
        pairs: For each link, the ends of those pairs, [pairs, 2], counting the group's unmasked positions.
    """

    rows: np.ndarray
    lengths: np.ndarray
    pair_numbers: list[np.ndarray]
    pairs: list[np.ndarray]

    @property
    def shape(self) -> tuple[bytes, ...]:
        """Equal for groups that the same constraints cover."""
        return self.lengths.tobytes(), *(ends.tobytes() for ends in self.pairs)


def link_groups(kept: np.ndarray, links: Sequence[np.ndarray], rows: np.ndarray | None = None) -> list[LinkGroup]:
    """The groups that hold `rows` (by default all), in order of their first rows.

    Args:
        kept: The mask, [rows, length].
        links: For each link, its pairs as indices into rows x length, [pairs, 2].
        rows: The rows wanted.

    >>> [group.rows.tolist() for group in link_groups(np.ones((4, 1), bool), [np.array([[3, 1]])])]
    [[0], [1, 3], [2]]
    """
    count, length = kept.shape
    lengths = kept.sum(1)
    end_rows = [ends // max(length, 1) for ends in links]
    tied = np.concatenate([np.empty((0, 2), np.int64), *end_rows])
    labels, label_of = connected_components(coo_array((np.ones(len(tied)), tied.T), (count, count)), directed=False)

    def by_label(item_labels: np.ndarray) -> list[np.ndarray]:
        counts = np.bincount(item_labels, minlength=labels)
        return np.split(np.argsort(item_labels, kind="stable"), counts.cumsum()[:-1])

    members = by_label(label_of)
    # Each position's place among the unmasked ones of its group.
    in_order = np.argsort(label_of, kind="stable")
    before = np.empty(count, np.int64)
    before[in_order] = lengths[in_order].cumsum() - lengths[in_order]
    before -= before[np.unique(label_of, return_index=True)[1]][label_of]
    places = (before[:, None] + kept.cumsum(1) - 1).ravel()
    numbers_by_link = [by_label(label_of[ends[:, 0]]) for ends in end_rows]
    groups = []
    for label in np.unique(label_of if rows is None else label_of[rows]).tolist():
        numbers = [of_link[label] for of_link in numbers_by_link]
        pairs = [places[ends[some]] for ends, some in zip(links, numbers, strict=True)]
        groups.append(LinkGroup(members[label], lengths[members[label]], numbers, pairs))
    return groups
