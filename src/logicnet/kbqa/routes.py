"""Routes: the chains of relations that lead from a question's topics to its answers."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logicnet.errors import InputError, did_you_mean
from logicnet.kbqa.graph import BACKWARDS, KnowledgeGraph, is_forwards, move_of, relation_of, reverse
from logicnet.kbqa.names import class_relations, short_name
from logicnet.kbqa.settings import Chain, Route

LEAST_PLAUSIBLE = 0.003  # below this `plausibility`, a route is for another kind of entity
Edge = tuple[int, int, int]  # source, move, target
_JOIN_AND_TAIL = re.compile(r"\s*\((.*)\)\s*\|(.*)")


class RouteNames:
    """Reads and writes routes as text: `a|b^-1` is a chain, `a & b` joins two, and `(a & b)|c` goes on from there."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph = graph

    @cached_property
    def _relations(self) -> dict[str, int]:
        """Each relation by its name, by the last part of its IRI, and by its labels."""
        exact = {name: index for index, name in enumerate(self.graph.relations)}
        labels = {label: exact[name] for name, label in self.graph.labels if name in exact}
        return labels | {short_name(name): index for name, index in exact.items()} | exact

    def move(self, step: str, place: str, hint: str | None = None) -> int:
        """The move that a step names. `hint` is given if no relation is spelled like it."""
        name = step.removesuffix(BACKWARDS)
        local_name = name.removeprefix("<").removesuffix(">").rpartition(":")[2]  # of Turtle's ex:knows
        for spelling in name, name.removeprefix("<").removesuffix(">"), local_name:
            if spelling in self._relations:
                return move_of(self._relations[spelling], backwards=name != step)
        raise InputError(
            f'{place}: the path has "{name}", which is not a relation of the graph.',
            hint=did_you_mean(name, self._relations).strip() or hint,
        )

    def parse(self, text: str, place: str) -> Route:
        """The route that a text spells."""
        if text.removesuffix(BACKWARDS) in self._relations:  # whose name may hold "&" or "|"
            return Route.along([self.move(text, place)])

        def chain(steps: str) -> Chain:
            return tuple(self.move(step.strip(), place) for step in steps.split("|"))

        tail: Chain = ()
        if match := _JOIN_AND_TAIL.fullmatch(text):
            text = match[1]
            tail = chain(match[2])
        branches = tuple(chain(branch) for branch in text.split("&"))
        if len(branches) == 1:
            return Route.along(branches[0] + tail)
        return Route(branches, tail)

    def step(self, move: int) -> str:
        """A move's name: its label or the end of its IRI, if no other relation goes by that."""
        relation = relation_of(move)
        full = self.graph.relations[relation]
        spellings = self.graph.first_labels.get(full, full), short_name(full)
        name = next((text for text in spellings if text != full and self._relations[text] == relation), full)
        return name if is_forwards(move) else name + BACKWARDS

    def spell(self, route: Route) -> str:
        """The text that `parse` reads."""
        joined = " & ".join("|".join(map(self.step, branch)) for branch in route.branches)
        if not route.tail:
            return joined
        return "|".join([f"({joined})", *map(self.step, route.tail)])


class Walk(NamedTuple):
    """A route as it runs in a graph. For each branch, and for the tail: the entities before and after each move."""

    route: Route
    branches: list[list[np.ndarray]]
    tail: list[np.ndarray]

    @property
    def ends(self) -> np.ndarray:
        """The sorted entities that the route leads to."""
        return self.tail[-1]

    def dead_end(self) -> tuple[np.ndarray, int] | None:
        """The first entities from which a move led nowhere, and that move. None if there are none."""
        chains = zip((*self.route.branches, self.route.tail), (*self.branches, self.tail), strict=True)
        for chain, stages in chains:
            for move, before, after in zip(chain, stages, stages[1:], strict=False):
                if len(before) and not len(after):
                    return before, move
        return None


class Walker:
    """Follows routes through a graph exactly, with no limit on hubs.

    Args:
        through_topic: Whether a walk may pass a topic entity again on its way.
        topic_answers: Whether it may end on one.
    """

    def __init__(self, graph: KnowledgeGraph, through_topic: bool, topic_answers: bool) -> None:
        self.graph = graph
        self.through_topic = through_topic
        self.topic_answers = topic_answers
        self._class_moves = [move_of(relation, backwards=False) for relation in class_relations(graph)]
        self._shares: dict[int, np.ndarray] = {}

    def walk(self, route: Route, named: Sequence[np.ndarray]) -> Walk:
        """Follow each branch from the entities of one name, and then the tail from where the branches meet."""
        topics = np.concatenate(named)
        branches = [
            self._stages(start, chain, topics, is_last=not route.tail)
            for start, chain in zip(named, route.branches, strict=True)
        ]
        met = branches[0][-1]
        for stages in branches[1:]:
            met = np.intersect1d(met, stages[-1], assume_unique=True)
        return Walk(route, branches, self._stages(met, route.tail, topics, is_last=True))

    def _stages(self, start: np.ndarray, chain: Chain, topics: np.ndarray, is_last: bool) -> list[np.ndarray]:
        stages = [start]
        for number, move in enumerate(chain, 1):
            reached = self.graph.follow(stages[-1], move)
            is_end = is_last and number == len(chain)
            may_return = self.topic_answers if is_end else self.through_topic
            if not may_return:
                reached = reached[(reached[:, None] != topics).all(1)]
            stages.append(reached)
        return stages

    def leads_anywhere(self, route: Route) -> bool:
        """Whether a route has ends when it starts from every entity at once."""
        unbarred = Walker(self.graph, through_topic=True, topic_answers=True)
        return len(unbarred.walk(route, [self.graph.starts_of(branch[0]) for branch in route.branches]).ends) > 0

    def edges_to(self, walk: Walk, end: int) -> list[Edge]:
        """Edges from each topic to one of a walk's ends, in walking order."""
        tail = self._edges_back(walk.route.tail, walk.tail, end)
        met = tail[0][0] if tail else end
        edges = []
        for chain, stages in zip(walk.route.branches, walk.branches, strict=True):
            edges += self._edges_back(chain, stages, met)
        return edges + tail

    def _edges_back(self, chain: Chain, stages: list[np.ndarray], end: int) -> list[Edge]:
        edges: list[Edge] = []
        for move, before in zip(chain[::-1], stages[-2::-1], strict=True):
            back = move_of(relation_of(move), backwards=is_forwards(move))
            source = int(np.intersect1d(self.graph.follow(np.array([end]), back), before, assume_unique=True)[0])
            edges.insert(0, (source, move, end))
            end = source
        return edges

    def plausibility(self, route: Route, named: Sequence[np.ndarray]) -> float:
        """How usual a route's first moves are for things like the topics.

        It tells a fact that is missing, such as a film's year, from one that makes no sense, such as an actor's.
        """
        return min(self._usualness(start, branch[0]) for start, branch in zip(named, route.branches, strict=True))

    def _usualness(self, entities: np.ndarray, move: int) -> float:
        """A move's largest share among the entities that have some move of these."""
        moves = self.graph.adjacency.moves
        if move not in self._shares:
            alongside = moves[self.graph.groups_of(self.graph.starts_of(move))]
            self._shares[move] = np.bincount(alongside, minlength=self.graph.moves) / self._owner_counts
        own_moves = moves[self.graph.groups_of(entities)]
        own_moves = np.setdiff1d(own_moves, self._class_moves)  # everything has a class, so that tells nothing
        if not len(own_moves):
            return 1.0
        return float(self._shares[move][own_moves].max())

    def largest_share(self, entity: int) -> float:
        """Over an entity's relations, the largest share of those who have one that have it to this entity."""
        _, moves, edges, *_ = self.graph.adjacency
        groups = self.graph.groups_of(np.array([entity]))
        shares = (edges[groups + 1] - edges[groups]) / self._owner_counts[reverse(moves[groups])]
        return float(shares.max(initial=0))

    @cached_property
    def _owner_counts(self) -> np.ndarray:
        """For each move, how many entities have it, and at least one."""
        return np.bincount(self.graph.adjacency.moves, minlength=self.graph.moves).clip(1)


def route_of(edges: Sequence[Edge], named: Sequence[np.ndarray]) -> Route | None:
    """The route of some chains of edges that end at one entity. None unless each name starts one of them."""
    if not edges:
        return None
    if len(named) == 1:
        return Route.along([move for _, move, _ in edges])
    chains: list[list[Edge]] = []
    for edge in edges:
        if not chains or chains[-1][-1][2] != edge[0]:
            chains.append([])
        chains[-1].append(edge)
    by_start = {chain[0][0]: chain for chain in chains}
    chains = [by_start[start] for entities in named for start in entities.tolist() if start in by_start]
    if len(chains) != len(named):
        return None
    tail: list[int] = []
    while all(len(chain) > 1 and chain[-1] == chains[0][-1] for chain in chains):
        tail.insert(0, chains[0][-1][1])
        chains = [chain[:-1] for chain in chains]
    return Route(tuple(tuple(move for _, move, _ in chain) for chain in chains), tuple(tail))
