"""A knowledge graph as sparse arrays, in which every fact can be walked both ways."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from logicnet.errors import InputError, did_you_mean
from logicnet.io.files import PathLike
from logicnet.kbqa.readers.triples import Triples, from_tuples, read_triples

# A move is a relation with a direction. Move 0 stays in place; relation r is move 2r + 1, and backwards 2r + 2.
STAY = 0
BACKWARDS = "^-1"
MOST_ENTITIES, MOST_RELATIONS = 10_000_000, 40_000  # so that (entity, move, entity) fits one int64


class Adjacency(NamedTuple):
    """Entity e owns groups `groups[e]:groups[e + 1]`. Group g leads by `moves[g]` to `targets[edges[g]:edges[g + 1]]`.

    Targets are sorted within a group. Entities of one `kind` have the same set of moves.
    """

    groups: np.ndarray
    moves: np.ndarray
    edges: np.ndarray
    targets: np.ndarray
    kinds: np.ndarray


def reverse(moves: np.ndarray) -> np.ndarray:
    """The same relations, walked the other way. `STAY` is not among `moves`."""
    return ((moves - 1) ^ 1) + 1


def spans(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The ranges `starts[i]:stops[i]`, joined."""
    sizes = stops - starts
    return np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())


def _firsts(ordered: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.diff(ordered, prepend=-1))


class Graph:
    """Distinct facts over named entities and relations. It never changes: `extended` makes another."""

    def __init__(self, triples: Triples) -> None:
        self.entities, self.relations, self.labels = triples.entities, triples.relations, triples.labels
        size, self.moves = len(self.entities), 2 * len(self.relations) + 1
        if size > MOST_ENTITIES or len(self.relations) > MOST_RELATIONS:
            raise InputError(
                f"The graph has {size:,} entities and {len(self.relations):,} relations; the limits are "
                f"{MOST_ENTITIES:,} and {MOST_RELATIONS:,}. Is the relation in the middle column?"
            )
        subjects, relations, objects = triples.ids.T.astype(np.int64)
        keys = np.concatenate(
            [
                (subjects * self.moves + 2 * relations + 1) * size + objects,
                (objects * self.moves + 2 * relations + 2) * size + subjects,
            ]
        )
        keys.sort()
        keys, targets = np.divmod(keys[_firsts(keys)], size)
        edges = _firsts(keys)
        owners, moves = np.divmod(keys[edges], self.moves)
        groups = np.concatenate([[0], np.bincount(owners, minlength=size).cumsum()])
        # A sum of random 64-bit numbers stands for a set of moves.
        marks = np.random.default_rng(0).integers(2**64, size=self.moves, dtype=np.uint64)
        totals = np.concatenate([np.zeros(1, np.uint64), marks[moves].cumsum()])
        kinds = np.unique(np.diff(totals[groups]), return_inverse=True)[1]
        self.adjacency = Adjacency(groups, moves, np.append(edges, len(keys)), targets.astype(np.int32), kinds)

    @classmethod
    def of(cls, source: "Facts") -> "Graph":
        """A graph from a file or from `(subject, relation, object)` tuples."""
        return source if isinstance(source, Graph) else cls(_triples(source))

    def __len__(self) -> int:
        return len(self.adjacency.targets) // 2

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each entity's position, by its exact name."""
        return dict(zip(self.entities, range(len(self.entities)), strict=True))

    def triples(self) -> Triples:
        """Every fact once."""
        groups, moves, edges, targets, _ = self.adjacency
        owners = np.repeat(np.arange(len(self.entities), dtype=np.int32), np.diff(edges[groups]))
        each = np.repeat(moves.astype(np.int32), np.diff(edges))
        forwards = each % 2 == 1
        ids = np.stack([owners[forwards], each[forwards] // 2, targets[forwards]], 1)
        return Triples(self.entities, self.relations, ids, self.labels)

    def extended(self, source: "Facts", keep: bool = True) -> tuple["Graph", list[str]]:
        """This graph (or, without `keep`, only its relations) with more facts, and the relations it had to leave out.

        A trained network has a vector for each relation, so the relations and their order never change.
        """
        new = _triples(source)
        old = self.triples() if keep else Triples([], self.relations, np.zeros((0, 3), np.int32))
        entities = dict(self.ids) if keep else {}
        known = {name: position for position, name in enumerate(self.relations)}
        renamed = np.array([entities.setdefault(name, len(entities)) for name in new.entities], np.int32)
        relations = np.array([known.get(name, -1) for name in new.relations], np.int32)
        ids = np.stack([renamed[new.ids[:, 0]], relations[new.ids[:, 1]], renamed[new.ids[:, 2]]], 1)
        ids = ids[ids[:, 1] >= 0]
        unknown = [name for name in new.relations if name not in known]
        if not len(ids):
            raise InputError(
                f'None of the new facts has a relation that the model was trained with: the first is "{unknown[0]}".'
                f"{did_you_mean(unknown[0], known) or ' A new relation needs a new fit.'}"
            )
        merged = Triples(list(entities), self.relations, np.concatenate([old.ids, ids]), old.labels + new.labels)
        return Graph(merged), unknown

    def neighbours(self, entities: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The move and the target of each edge that leaves `entities`, less any group of more than `most` edges."""
        groups, moves, edges, targets, _ = self.adjacency
        owned = spans(groups[entities], groups[entities + 1])
        sizes = edges[owned + 1] - edges[owned]
        if most is not None:
            owned, sizes = owned[sizes <= most], sizes[sizes <= most]
        return np.repeat(moves[owned], sizes), targets[spans(edges[owned], edges[owned + 1])]

    def fact(self, source: int, move: int, target: int) -> tuple[str, str, str]:
        """The triple that a move walks along, the way round that the graph states it."""
        subject, other = (source, target) if move % 2 else (target, source)
        return self.entities[subject], self.relations[(move - 1) // 2], self.entities[other]

    def stored(self) -> tuple[dict[str, np.ndarray], str]:
        """Arrays and JSON text for `restore`."""
        names = {"entities": self.entities, "relations": self.relations, "labels": self.labels}
        return {"facts": self.triples().ids}, json.dumps(names)

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], text: bytes) -> "Graph":
        """The graph that `stored` described. The kernels do not check bounds, so the facts are checked here."""
        names, ids = json.loads(text), arrays["facts"]
        sizes = [len(names[part]) for part in ("entities", "relations", "entities")]
        if ids.min() < 0 or (ids.max(0) >= sizes).any():
            raise ValueError("the facts do not match the names")
        if set(map(type, chain(names["entities"], names["relations"], *names["labels"]))) != {str}:
            raise ValueError("a name is not text")
        return cls(Triples(names["entities"], names["relations"], ids, [(a, b) for a, b in names["labels"]]))


Facts = PathLike | Graph | Iterable[Sequence[object]]


def _triples(source: Facts) -> Triples:
    if isinstance(source, Graph):
        return source.triples()
    return read_triples(source) if isinstance(source, str | os.PathLike) else from_tuples(source)
