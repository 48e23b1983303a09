"""After the network is trained: find each wording's routes, teach a reader, and calibrate the confidence."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

import msgspec
import numpy as np

from logicnet.kbqa.english import content_words
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.interpreter import Interpreter, QuestionOutcome, network_edges, phrase_of, sigmoid
from logicnet.kbqa.lexicon import Lexicon
from logicnet.kbqa.names import EntityIndex
from logicnet.kbqa.network import StateMachine
from logicnet.kbqa.preparation import PreparedTask
from logicnet.kbqa.reader import QuestionReader
from logicnet.kbqa.reader_training import teach_reader
from logicnet.kbqa.reasoning import reason
from logicnet.kbqa.route_search import Fit, RouteFinder
from logicnet.kbqa.routes import Walker, route_of
from logicnet.kbqa.sentence_encoder import SentenceEncoder
from logicnet.kbqa.settings import ReaderSettings, Route, RouteRecord
from logicnet.models.word_encoders import WordTable

MOST_WORDINGS = 20_000  # the commonest are kept
QUESTIONS_PER_WORDING = 8
NEARLY_ALL = 0.9  # of a route's ends or of the answers, on average
MOST_CALIBRATING = 2000  # training questions that join the validation questions
PRIOR_QUESTIONS = 20  # a route's hit rate starts as the overall one, with the weight of this many questions
OUT_OF_SCOPE_SHARE = 0.05  # of the questions that a model meets, as assumed when it is calibrated
SHIFT_SPREAD = 2.0  # the prior's standard deviation


def train_reader(
    network: StateMachine,
    names: EntityIndex,
    task: PreparedTask,
    cutoff: float,
    encoder: SentenceEncoder | None,
    seed: int,
) -> QuestionReader:
    """A calibrated reader for a trained network's questions."""
    graph = names.graph
    walker = Walker(graph, task.shape.through_topic, task.shape.topic_answers)
    taught = _find_routes(network, walker, task)
    table = word_table(network)
    taught.refused = _refused(taught, task.unanswerable)
    reader = teach_reader(graph, taught, encoder, table, seed)
    interpreter = Interpreter(reader, names, walker, cutoff)

    def outcomes(examples: Sequence[LinkedQuestion], guess: bool) -> list[QuestionOutcome]:
        return [outcome for _, outcome in interpreter(examples, reason(network, graph, examples), guess)]

    # An unanswerable question in familiar words is a missing fact, unless it would get an answer.
    new = [example for example in task.unanswerable if " ".join(phrase_of(example)) not in taught.wordings]
    answered = [" ".join(phrase_of(example)) for example, o in zip(new, outcomes(new, False), strict=True) if o.count]
    reader.settings.refused = list(dict.fromkeys(taught.refused + answered))

    sample = [task.train[row] for row in np.random.default_rng(seed).permutation(len(task.train))[:MOST_CALIBRATING]]
    _calibrate(reader, [*task.watched, *sample], outcomes([*task.watched, *sample], True), len(task.watched))
    return reader


def word_table(network: StateMachine) -> WordTable | None:
    """The network's word vectors, if it started from a file of them."""
    table = network.instructions.encoder
    if isinstance(table, WordTable) and table.start.any():
        return table
    return None


def _find_routes(network: StateMachine, walker: Walker, task: PreparedTask) -> ReaderSettings:
    """The routes of the commonest wordings. A template's is given."""
    groups: dict[str, list[LinkedQuestion]] = defaultdict(list)
    for example in task.train:
        groups[" ".join(phrase_of(example))].append(example)
    texts = sorted(groups.keys() - task.templates.keys(), key=lambda text: (-len(groups[text]), text))[:MOST_WORDINGS]
    samples = {text: _spread(groups[text]) for text in texts}
    reasonings = reason(network, walker.graph, [example for sample in samples.values() for example in sample])
    finder = RouteFinder(walker, task.shape.hops)
    explained: dict[str, list[tuple[Route, Fit]]] = {
        text: [(route, Fit(1, 1)) for route in routes] for text, routes in task.templates.items()
    }
    for text, sample in samples.items():
        pairs = zip(sample, islice(reasonings, len(sample)), strict=True)
        proposed = [route_of(network_edges(reasoning), example.named) for example, reasoning in pairs]
        explained[text] = list(finder.explain(sample, proposed))
    return _as_settings(explained)


def _spread(examples: Sequence[LinkedQuestion]) -> Sequence[LinkedQuestion]:
    """A few of a wording's questions, from all over the file."""
    return examples[:: max(len(examples) // QUESTIONS_PER_WORDING, 1)][:QUESTIONS_PER_WORDING]


def _as_settings(explained: Mapping[str, list[tuple[Route, Fit]]]) -> ReaderSettings:
    fits = defaultdict(list)
    for pairs in explained.values():
        for route, fit in pairs:
            fits[route].append(fit)
    records = []
    for route, some in fits.items():
        precision, recall = np.mean(some, 0)
        is_complete = bool(recall >= NEARLY_ALL)
        records.append(RouteRecord(route, is_complete, is_exact=is_complete and bool(precision >= NEARLY_ALL)))
    positions = {route: position for position, route in enumerate(fits)}
    wordings = {
        text: Counter(positions[route] for route, _ in pairs).most_common() for text, pairs in explained.items()
    }
    return ReaderSettings(routes=records, wordings=wordings)


def _refused(taught: ReaderSettings, unanswerable: Sequence[LinkedQuestion]) -> list[str]:
    """The wordings of unanswerable questions that have a word of their own, and so are out of scope."""
    familiar = Lexicon({word: [] for text in taught.wordings for word in text.split()})
    phrases = dict.fromkeys(map(phrase_of, unanswerable))
    return [" ".join(phrase) for phrase in phrases if not all(map(familiar.familiar_form, content_words(phrase)))]


def _calibrate(
    reader: QuestionReader, examples: Sequence[LinkedQuestion], outcomes: Sequence[QuestionOutcome], held_out: int
) -> None:
    """Set the routes' reliabilities and the two shifts from best guesses. The first `held_out` were not trained on."""
    settings = reader.settings
    right = np.array([o.count > 0 and o.entities[0] in e.answers for e, o in zip(examples, outcomes, strict=True)])
    # Where the answer is no end of the right route, the fault is the reading's, which `understood` accounts for.
    is_sure = np.array([outcome.count > 0 and outcome.understood > 0.9 for outcome in outcomes])
    is_counted = is_sure.copy()
    if is_sure[:held_out].sum() >= PRIOR_QUESTIONS:
        # A route was chosen to fit its training questions. That flatters it only if its wording had few of them.
        uses = Counter(phrase_of(example) for example in examples[held_out:])
        is_counted[held_out:] &= np.array([uses[phrase_of(example)] > 2 for example in examples[held_out:]])
    settings.reliability = float((right[is_counted].sum() + 0.5) / (is_counted.sum() + 1))
    by_route = defaultdict(list)
    for position in np.flatnonzero(is_counted).tolist():
        by_route[outcomes[position].route].append(right[position])
    for position, record in enumerate(settings.routes):
        hits = by_route[record.route]
        rate = (sum(hits) + PRIOR_QUESTIONS * settings.reliability) / (len(hits) + PRIOR_QUESTIONS)
        settings.routes[position] = msgspec.structs.replace(record, reliability=float(rate))

    validated = outcomes[:held_out]
    new = [position for position, outcome in enumerate(validated) if outcome.has_new_words is False]
    understood = np.array([outcomes[position].understood for position in new])
    settings.new_wording_shift = _best_shift(understood, right[new], reader)
    # The more often real questions bring a new word, the less a new word says that a question is out of scope.
    new_word_share = sum(bool(outcome.has_new_words) for outcome in validated) / max(held_out, PRIOR_QUESTIONS)
    settings.new_word_shift = float(np.log1p(new_word_share / OUT_OF_SCOPE_SHARE))


def _best_shift(understood: np.ndarray, right: np.ndarray, reader: QuestionReader) -> float:
    """The shift of the logits of `understood` that is likeliest, given which answers were right."""
    shifts = np.linspace(-4, 6, 41)
    understood = understood.clip(1e-3, 1 - 1e-6)
    shifted = sigmoid(np.log(understood / (1 - understood)) + shifts[:, None])
    chances = reader.settings.reliability * reader.weights.calibrated(shifted)
    log_likelihoods = np.log(np.where(right, chances, 1 - chances)).sum(1)
    return float(shifts[np.argmax(log_likelihoods - (shifts / SHIFT_SPREAD) ** 2 / 2)])
