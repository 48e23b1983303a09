"""A knowledge graph as sparse arrays, in which every fact can be walked both ways."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from logicnet.compiler.arrays import joined_ranges, run_starts
from logicnet.errors import InputError, did_you_mean
from logicnet.io.files import PathLike
from logicnet.kbqa.readers.triples import Triples, from_tuples, read_triples

# A move is a relation with a direction. Move 0 stays in place; relation r is move 2r + 1, and backwards 2r + 2.
STAY = 0
BACKWARDS = "^-1"
# With these limits, an edge (entity, move, entity) fits one int64.
MOST_ENTITIES = 10_000_000
MOST_RELATIONS = 40_000


class Adjacency(NamedTuple):
    """Entity e owns groups `groups[e]:groups[e + 1]`. Group g leads by `moves[g]` to `targets[edges[g]:edges[g + 1]]`.

    Targets are sorted within a group. Entities of one `kind` have the same set of moves.
    """

    groups: np.ndarray
    moves: np.ndarray
    edges: np.ndarray
    targets: np.ndarray
    kinds: np.ndarray


def move_of(relation: int, backwards: bool) -> int:
    """The move that walks a relation in one direction."""
    return 2 * relation + (2 if backwards else 1)


def relation_of(move: int) -> int:
    """The relation that a move walks."""
    return (move - 1) // 2


def is_forwards(move: int) -> bool:
    """Whether a move walks its relation from the subject to the object."""
    return move % 2 == 1


def reverse(moves: np.ndarray) -> np.ndarray:
    """The same relations, walked the other way. `STAY` is not among `moves`."""
    return np.where(moves % 2 == 1, moves + 1, moves - 1)


def spans(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The ranges `starts[i]:stops[i]`, joined."""
    return joined_ranges(starts, stops - starts)


def _adjacency(facts: np.ndarray, entities: int, moves: int) -> Adjacency:
    """Index facts [facts, 3] in both directions, by sorting each edge as one number."""
    subjects, relations, objects = facts.T.astype(np.int64)
    forwards = (subjects * moves + 2 * relations + 1) * entities + objects
    backwards = (objects * moves + 2 * relations + 2) * entities + subjects
    keys = np.concatenate([forwards, backwards])
    del forwards, backwards  # a large graph's peak of memory is here
    keys.sort()
    keys = keys[run_starts(keys)]  # each fact once
    group_keys, targets = np.divmod(keys, entities)
    edges = run_starts(group_keys)
    owners, group_moves = np.divmod(group_keys[edges], moves)
    groups = np.concatenate([[0], np.bincount(owners, minlength=entities).cumsum()])

    # A sum of random 64-bit numbers stands for a set of moves.
    hashes = np.random.default_rng(0).integers(2**64, size=moves, dtype=np.uint64)
    totals = np.concatenate([np.zeros(1, np.uint64), hashes[group_moves].cumsum()])
    _, kinds = np.unique(np.diff(totals[groups]), return_inverse=True)
    return Adjacency(groups, group_moves, np.append(edges, len(keys)), targets.astype(np.int32), kinds)


class KnowledgeGraph:
    """Distinct facts over named entities and relations. It never changes: `extended` and `without` make another.

    Attributes:
        entities: The names of the entities. Elsewhere an entity is its position here.
        relations: The names of the relations.
        labels: Pairs of an entity's name and another name that it goes by.
        moves: The number of moves: `STAY`, and each relation in each direction.

    >>> graph = KnowledgeGraph.of([("Vell", "part_of", "Norland"), ("Vell", "part_of", "Norland")])
    >>> len(graph), graph.entities
    (1, ['Vell', 'Norland'])
    """

    def __init__(self, triples: Triples) -> None:
        self.entities = triples.entities
        self.relations = triples.relations
        self.labels = triples.labels
        self.moves = 2 * len(self.relations) + 1
        if len(self.entities) > MOST_ENTITIES or len(self.relations) > MOST_RELATIONS:
            raise InputError(
                f"The graph has {len(self.entities):,} entities and {len(self.relations):,} relations; the limits are "
                f"{MOST_ENTITIES:,} and {MOST_RELATIONS:,}.",
                hint="Is the relation in the middle column?",
            )
        self.adjacency = _adjacency(triples.ids, len(self.entities), self.moves)

    @classmethod
    def of(cls, source: "FactSource") -> "KnowledgeGraph":
        """A graph from a file or from `(subject, relation, object)` tuples."""
        if isinstance(source, KnowledgeGraph):
            return source
        return cls(_triples(source))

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
        edge_moves = np.repeat(moves.astype(np.int32), np.diff(edges))
        forwards = edge_moves % 2 == 1
        ids = np.stack([owners[forwards], edge_moves[forwards] // 2, targets[forwards]], 1)
        return Triples(self.entities, self.relations, ids, self.labels)

    def extended(self, source: "FactSource", keep: bool = True) -> tuple["KnowledgeGraph", list[str]]:
        """This graph (or, without `keep`, only its relations) with more facts, and the relations it had to leave out.

        A trained network has a vector for each relation, so the relations and their order never change.
        """
        new = _triples(source)
        if keep:
            old = self.triples()
            entities = dict(self.ids)
        else:
            old = Triples([], self.relations, np.zeros((0, 3), np.int32))
            entities = {}
        known = {name: position for position, name in enumerate(self.relations)}
        renamed = np.array([entities.setdefault(name, len(entities)) for name in new.entities], np.int32)
        relations = np.array([known.get(name, -1) for name in new.relations], np.int32)
        ids = np.stack([renamed[new.ids[:, 0]], relations[new.ids[:, 1]], renamed[new.ids[:, 2]]], 1)
        ids = ids[ids[:, 1] >= 0]
        unknown = [name for name in new.relations if name not in known]
        if not len(ids):
            raise InputError(
                f'None of the new facts has a relation that the model was trained with: the first is "{unknown[0]}".',
                hint=did_you_mean(unknown[0], known).strip() or "A new relation needs a new fit.",
            )
        merged = Triples(list(entities), self.relations, np.concatenate([old.ids, ids]), old.labels + new.labels)
        return KnowledgeGraph(merged), unknown

    def without(self, source: "FactSource") -> "KnowledgeGraph":
        """This graph less some facts, all of which it must have. Every entity stays, even with no fact left."""
        old = self.triples()
        gone = _triples(source)
        known = {name: position for position, name in enumerate(self.relations)}
        entities = np.array([self.ids.get(name, -1) for name in gone.entities])
        relations = np.array([known.get(name, -1) for name in gone.relations])
        ids = np.stack([entities[gone.ids[:, 0]], relations[gone.ids[:, 1]], entities[gone.ids[:, 2]]], 1)
        place_values = np.array([len(self.relations) * len(self.entities), len(self.entities), 1])
        old_keys = old.ids @ place_values
        gone_keys = np.where((ids >= 0).all(1), ids @ place_values, -1)
        absent = gone.ids[~np.isin(gone_keys, old_keys)]
        if len(absent):
            subject, relation, target = absent[0]
            fact = f"{gone.entities[subject]} | {gone.relations[relation]} | {gone.entities[target]}"
            place = f"{source}: " if isinstance(source, str | os.PathLike) else ""
            raise InputError(
                f'{place}{len(absent):,} of the facts to remove are not in the graph. The first is "{fact}".',
                hint="Nothing was removed. Use the graph's exact names, and its order of subject and object.",
            )
        kept = old.ids[~np.isin(old_keys, gone_keys)]
        if not len(kept):
            raise InputError("That would remove every fact of the graph.")
        return KnowledgeGraph(Triples(self.entities, self.relations, kept, self.labels))

    @cached_property
    def first_labels(self) -> dict[str, str]:
        """By name, the label to show for each entity and relation that has one."""
        return dict(reversed(self.labels))

    def groups_of(self, entities: np.ndarray) -> np.ndarray:
        """The groups that some entities own. See `Adjacency`."""
        groups = self.adjacency.groups
        return spans(groups[entities], groups[entities + 1])

    def starts_of(self, move: int) -> np.ndarray:
        """The entities that have a move."""
        groups, moves, *_ = self.adjacency
        return np.searchsorted(groups, np.flatnonzero(moves == move), side="right") - 1

    def follow(self, entities: np.ndarray, move: int) -> np.ndarray:
        """The sorted entities that one move leads to from any of `entities`."""
        _, moves, edges, targets, _ = self.adjacency
        owned = self.groups_of(entities)
        owned = owned[moves[owned] == move]
        if len(owned) == 1:
            return targets[edges[owned[0]] : edges[owned[0] + 1]]
        return np.unique(targets[spans(edges[owned], edges[owned + 1])])

    def neighbours(self, entities: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The move and the target of each edge that leaves `entities`, less any group of more than `most` edges."""
        _, moves, edges, targets, _ = self.adjacency
        owned = self.groups_of(entities)
        sizes = edges[owned + 1] - edges[owned]
        if most is not None:
            small = sizes <= most
            owned = owned[small]
            sizes = sizes[small]
        return np.repeat(moves[owned], sizes), targets[spans(edges[owned], edges[owned + 1])]

    def fact(self, source: int, move: int, target: int) -> tuple[str, str, str]:
        """The triple that a move walks along, the way round that the graph states it."""
        relation = self.relations[relation_of(move)]
        if is_forwards(move):
            return self.entities[source], relation, self.entities[target]
        return self.entities[target], relation, self.entities[source]

    def stored(self) -> tuple[dict[str, np.ndarray], str]:
        """Arrays and JSON text for `restore`."""
        names = {"entities": self.entities, "relations": self.relations, "labels": self.labels}
        return {"facts": self.triples().ids}, json.dumps(names)

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], text: bytes) -> "KnowledgeGraph":
        """The graph that `stored` described. The kernels do not check bounds, so the facts are checked here."""
        names = json.loads(text)
        ids = arrays["facts"]
        sizes = [len(names[part]) for part in ("entities", "relations", "entities")]
        if ids.min() < 0 or (ids.max(0) >= sizes).any():
            raise ValueError("the facts do not match the names")
        if set(map(type, chain(names["entities"], names["relations"], *names["labels"]))) != {str}:
            raise ValueError("a name is not text")
        return cls(Triples(names["entities"], names["relations"], ids, [(a, b) for a, b in names["labels"]]))


FactSource = PathLike | KnowledgeGraph | Iterable[Sequence[object]]


def _triples(source: FactSource) -> Triples:
    if isinstance(source, KnowledgeGraph):
        return source.triples()
    if isinstance(source, str | os.PathLike):
        return read_triples(source)
    return from_tuples(source)
