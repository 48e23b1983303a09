"""Reading a wording that training did not have: which route it asks for, and whether it asks for any."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from logicnet.kbqa import english
from logicnet.kbqa.english import TOPIC, Phrase, content_words
from logicnet.kbqa.evidence import Evidence, PhraseReading
from logicnet.kbqa.evidence_weights import WITH_ENCODER, WITHOUT_ENCODER
from logicnet.kbqa.lexicon import Lexicon, WordMatch, comparable
from logicnet.kbqa.route_regression import RouteTargets, radial_kernel, spelled_vectors, squared_distances
from logicnet.kbqa.sentence_encoder import SentenceEncoder
from logicnet.kbqa.settings import ReaderSettings, Route
from logicnet.kbqa.usage import Usage
from logicnet.models.word_encoders import WordTable

SHORTLIST = 12  # routes from each regression that are looked at word by word
SYNONYM_DOUBT = 0.4  # of an unfamiliar word, for one that word vectors replaced
LEAST_FOREIGN_FIT = 0.6  # about that of any question, so that having no foreign examples is no evidence


class _Regressed(NamedTuple):
    """What the regressions make of a phrase: its route's parts, and its cosine to each example."""

    spelled: np.ndarray
    encoded: np.ndarray
    cosines: np.ndarray
    foreign_fit: float
    scope: float


class QuestionReader:
    """Compares phrases with the training wordings, by their words and through an encoder if there is one.

    Attributes:
        asked: The routes that training questions or templates took.
        arrays: The regressions' coefficients and, with an encoder, the vectors of the examples and of the words.
    """

    def __init__(
        self,
        settings: ReaderSettings,
        arrays: Mapping[str, np.ndarray],
        encoder: SentenceEncoder | None,
        table: WordTable | None,
    ) -> None:
        self.settings = settings
        self.arrays = arrays
        self.encoder = encoder
        self.lexicon = Lexicon(settings.needs, settings.foreign, table, settings.choices)
        self.routes = [record.route for record in settings.routes]
        self.asked = {record.route for record in settings.routes if record.is_asked}
        self.targets = RouteTargets(self.routes)
        self.weights = WITHOUT_ENCODER if encoder is None else WITH_ENCODER

    def check(self, moves: int) -> None:
        """Raise `ValueError` unless what was loaded fits together, and fits a graph with this many moves."""
        settings = self.settings
        for route in self.routes:
            if not route.branches or not all(route.branches) or not all(0 < move < moves for move in route.moves):
                raise ValueError("a route does not match the relations")
        uses = [(text, position) for text, routes in settings.wordings.items() for position, _ in routes]
        for text, position in uses + settings.examples:
            if position >= len(self.routes) or text.split().count(TOPIC) != len(self.routes[position].branches):
                raise ValueError("a wording does not match its route")
        if not self.routes:
            return
        parts = len(self.targets) + 1
        shapes = {"mean_parts": (parts,), "spelled_coefficients": (len(settings.examples), parts)}
        if self.encoder is not None:
            width = self.encoder.network.width
            scope_examples = len(self.arrays["scope_coefficients"])
            shapes |= {
                "view_centre": (3 * width,),
                "view_scale": (1,),
                "encoded_weights": (3 * width, parts),
                "scope_examples": (scope_examples, 3 * width),
                "sentences": (len(settings.examples), width),
                "foreign_sentences": (len(self.arrays["foreign_sentences"]), width),
                "word_centre": (2, width),
                "word_vectors": (len(settings.needs) + len(settings.foreign), 2 * width),
            }
        if any(self.arrays[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("the reader's arrays do not match its wordings")

    @cached_property
    def _examples(self) -> list[tuple[Phrase, Route]]:
        return [(tuple(text.split()), self.routes[route]) for text, route in self.settings.examples]

    @cached_property
    def _spelled_examples(self) -> Any:
        return spelled_vectors([phrase for phrase, _ in self._examples]).T.tocsr()

    @cached_property
    def _route_targets(self) -> np.ndarray:
        return self.targets.of(self.routes)

    @cached_property
    def usage(self) -> Usage:
        return Usage(self._examples, self.lexicon)

    @cached_property
    def _wide(self) -> dict[str, np.ndarray]:
        """The arrays that are saved in half precision, ready to multiply."""
        return {name: array.astype(np.float32) for name, array in self.arrays.items() if array.dtype == np.float16}

    def read(self, phrases: Sequence[Phrase], proposed: Sequence[Route | None]) -> list[PhraseReading | None]:
        """Read some phrases, each with a route to add to its shortlist. None if no route has as many topics."""
        if not phrases or not self.routes:
            return [None] * len(phrases)
        written = phrases
        phrases = [tuple(map(self.lexicon.synonym, phrase)) for phrase in written]
        readings = list(map(self._read_one, phrases, proposed, self._regress(phrases)))
        for reading, before, after in zip(readings, written, phrases, strict=True):
            if reading is not None:
                reading.evidence.unfamiliar[:] += SYNONYM_DOUBT * len(set(before) - set(after))
        if self.encoder is not None:
            self.encoder.forget()
        return readings

    def _regress(self, phrases: Sequence[Phrase]) -> list[_Regressed]:
        familiar = [tuple(map(self._familiar_or_same, phrase)) for phrase in phrases]
        mean = self.arrays["mean_parts"]
        cosines = (spelled_vectors(familiar) @ self._spelled_examples).toarray()
        spelled = cosines @ self.arrays["spelled_coefficients"] + mean
        if self.encoder is None:
            return [_Regressed(parts, parts, row, 0.0, 0.0) for parts, row in zip(spelled, cosines, strict=True)]
        self.encoder.alone(word for phrase in phrases for word in content_words(phrase))  # in batches
        views = (self.encoder.views(phrases) - self.arrays["view_centre"]) * self.arrays["view_scale"]
        encoded = views @ self.arrays["encoded_weights"] + mean
        sentences = self.encoder.sentences(phrases)
        cosines = sentences @ self._wide["sentences"].T
        foreign_fits = (sentences @ self._wide["foreign_sentences"].T).max(1, initial=LEAST_FOREIGN_FIT)
        scopes = radial_kernel(views, self._wide["scope_examples"]) @ self.arrays["scope_coefficients"]
        return list(map(_Regressed, spelled, encoded, cosines, foreign_fits, scopes))

    def _familiar_or_same(self, word: str) -> str:
        if word in english.FUNCTION_WORDS:
            return word
        return self.lexicon.familiar_form(word) or word

    def _shortlist(self, topics: int, proposed: Route | None, predictions: np.ndarray) -> list[Route]:
        positions = np.flatnonzero([len(route.branches) == topics for route in self.routes])
        distances = squared_distances(predictions, self._route_targets[positions])
        nearest = positions[np.argsort(distances, axis=1, kind="stable")[:, :SHORTLIST]]
        routes = [self.routes[position] for position in np.unique(nearest)]
        if routes and proposed is not None and proposed not in routes:
            routes.append(proposed)
        return routes

    def _read_one(self, phrase: Phrase, proposed: Route | None, regressed: _Regressed) -> PhraseReading | None:
        predictions = np.stack([regressed.spelled, regressed.encoded])
        routes = self._shortlist(phrase.count(TOPIC), proposed, predictions)
        if not routes:
            return None

        def for_each(measure: Callable[[Route], Any]) -> np.ndarray:
            return np.array([measure(route) for route in routes], float)

        usage = self.usage
        words = content_words(phrase)
        unfamiliar = [word for word in words if self.lexicon.familiar_form(word) is None]
        match = self._match(phrase, words)
        cover = for_each(lambda route: match.familiar[:, self.lexicon.allowed(route)].max(1, initial=0))
        nearest_cue = match.familiar[:, self.lexicon.is_cue].max(1, initial=0)
        spelled_fit, encoded_fit = -squared_distances(predictions, self.targets.of(routes))
        size_gap = np.log((len(words) + 1) / (for_each(usage.usual_size) + 1))
        turns_back = for_each(lambda route: route.turns_back)
        has_hint = any(word.partition("-")[0] in english.DETOUR_HINTS for word in phrase)
        lengths = for_each(lambda route: len(route.moves))
        ones = np.ones(len(routes))
        head_gap = 0 * ones
        if head := english.head_word(phrase):
            closeness = match.familiar[words.index(head)]
            head_gap = 1 - for_each(lambda route: closeness[usage.heads(route)].max(initial=0))
        evidence = Evidence(
            spelled_fit=spelled_fit,
            encoded_fit=encoded_fit,
            familiar_fit=spelled_fit * (not unfamiliar),
            example_fit=for_each(lambda route: regressed.cosines[usage.rows.get(route, slice(None))].max()),
            foreign_fit=regressed.foreign_fit * ones,
            total_cover=cover.sum(1),
            least_cover=cover.min(1, initial=1),
            uncovered=((1 - cover) ** 2).sum(1),
            leftover=(nearest_cue - cover).max(1, initial=0),
            foreign_lead=(match.foreign - cover).max(1, initial=-0.5),
            foreign_words=sum(map(self.lexicon.is_foreign, unfamiliar)) * ones,
            unsupported=for_each(lambda route: self._unsupported(match, route)),
            head_gap=head_gap,
            length=lengths,
            surplus=size_gap.clip(0),
            shortage=(-size_gap).clip(0),
            nested=(lengths == 1) * float(english.has_clause(phrase)),
            wrong_kind=for_each(lambda route: usage.is_wrong_kind(phrase, route)),
            missed_detour=(1 - turns_back) * (not english.DETOURS.isdisjoint(phrase)),
            hinted_detour=(1 - turns_back) * has_hint,
            unasked_detour=turns_back * (not has_hint),
            unfamiliar=len(unfamiliar) * ones,
            scope=regressed.scope * ones,
            bias=ones,
        )
        return PhraseReading(phrase, routes, evidence, words, unfamiliar, cover)

    def _match(self, phrase: Phrase, words: Sequence[str]) -> WordMatch:
        spelled = self.lexicon.spelled_match(words)
        if self.encoder is None:
            return spelled
        (in_context,) = self.encoder.in_context([phrase])
        in_context = in_context[[word not in english.FUNCTION_WORDS for word in phrase]]
        vectors = comparable(np.stack([self.encoder.alone(words), in_context], 1), self.arrays["word_centre"])
        cosines = vectors @ self.arrays["word_vectors"].T
        familiar, foreign = np.split(cosines, [len(self.lexicon.words)], axis=1)
        return WordMatch(np.maximum(familiar, spelled.familiar), foreign.max(1, initial=0))

    def _unsupported(self, match: WordMatch, route: Route) -> float:
        cues = [self.lexicon.cues(relation) for relation in route.relations]
        return float(sum(1 - match.familiar[:, some].max(initial=0) for some in cues if some.any()))
