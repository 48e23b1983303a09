"""Training TLNN: for a formula's terms and intervals, and for the weights of a formula that is settled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from logicnet.stl.learning.features import LAST
from logicnet.stl.learning.printing import NetworkWeights
from logicnet.stl.learning.terms import Candidate, ClassTask
from logicnet.stl.learning.tlnn import TLNN
from logicnet.training.loop import Settings, Step, seeded, train

SPARE = 4  # neurons beyond `max_terms` that may be alive at once
BATCHES = 4  # in an epoch
BATCH_SIZE = 64
REVIEW = 5  # epochs between changes of structure
PATIENCE = 20
STALL = 0.97  # the error has stalled when a review leaves it above this share of what it was
WEIGHT_EPOCHS = 15


@contextmanager
def _training(rng: np.random.Generator) -> Iterator[None]:
    with seeded(int(rng.integers(2**32))), torch.inference_mode(False), torch.enable_grad():
        yield


def _squared_error(network: TLNN, rows: Tensor) -> Tensor:
    targets = torch.from_numpy(network.task.positive)[rows] * 2.0 - 1
    return (torch.tanh(network(rows) * network.log_gain.exp()) - targets).square().mean() / 2


def _batches(task: ClassTask) -> tuple[Tensor, ...]:
    return torch.multinomial(torch.from_numpy(task.weights), BATCHES * BATCH_SIZE, replacement=True).split(BATCH_SIZE)


def learn_formula(
    task: ClassTask,
    start: Candidate,
    max_terms: int,
    epochs: int,
    rng: np.random.Generator,
    polish: Callable[[Candidate], Candidate] | None = None,
) -> Candidate:
    """Train a network on squared error from `start`, or from random neurons when that has no terms.

    At each review, `polish` may improve the formula before it is compared. From a start that is not random, training
    ends when it stops finding better ones.

    Returns:
        The cheapest plain formula of any epoch, the start included.
    """
    with _training(rng):
        is_random = not start.terms
        network = TLNN.of(task, start, max_terms + SPARE)
        while is_random and None in network.neurons:
            network.grow(rng)
        best = task.pruned(network.candidate(), max_terms) if is_random else start
        errors: list[float] = []
        span = REVIEW * BATCHES
        rate = 0.03 if is_random else 0.01
        widest_edge = network.points / 16 if is_random else 1.0
        weights = [network.log_term_weights, network.log_clause_weights, network.log_gain, network.log_boosts]
        slow = [network.intervals, *network.encoder.parameters(), *network.decoder.parameters()]
        groups = [{"params": [*weights, network.shifts], "lr": 2 * rate}, {"params": slow, "lr": rate / 3}]

        def loss(step: Step) -> Tensor:
            progress = step.epoch / epochs
            network.sharpness = 1 + 4 * progress
            network.edge = max(widest_edge * (1 - 2 * progress), 1.0)
            error = _squared_error(network, step.rows)
            errors.append(error.item())
            return error

        def score() -> float:
            nonlocal best
            plain = task.pruned(network.candidate(), max_terms)
            if polish and len(errors) % span == 0:
                plain = polish(plain)
            best = min(best, plain, key=task.cost)
            return -task.cost(best)

        def review(epoch: int) -> None:
            if (epoch + 1) % REVIEW or len(errors) < 2 * span:
                return
            network.prune()
            if sum(errors[-span:]) > STALL * sum(errors[-2 * span : -span]):
                network.prune_unused(max_terms)
                for _ in range(network.neurons.count(None) // 2):
                    network.grow(rng)

        train(
            network,
            loss,
            task.signals.count,
            Settings(epochs=epochs, patience=epochs if is_random else PATIENCE),
            score,
            optimizer=torch.optim.Adam(groups, fused=True),
            batches=lambda: _batches(task),
            after_epoch=review,
        )
    return best


def learn_weights(task: ClassTask, candidate: Candidate, rng: np.random.Generator) -> NetworkWeights:
    """The weights that the network gives a formula's clauses, terms and times while its thresholds and bounds stay."""
    with _training(rng):
        network = TLNN.of(task, candidate, len(candidate.terms))
        network.sharpness = 50.0
        # At its usual gain the output saturates on a formula that fits, and would leave the weights nothing to do.
        network.log_gain.data.zero_()
        weights = [network.log_term_weights, network.log_clause_weights]
        groups = [{"params": weights, "lr": 0.02}, {"params": [network.decoder.second], "lr": 0.06}]
        train(
            network,
            lambda step: _squared_error(network, step.rows),
            task.signals.count,
            Settings(epochs=WEIGHT_EPOCHS),
            optimizer=torch.optim.Adam(groups, fused=True),
            batches=lambda: _batches(task),
        )
    with torch.no_grad():
        by_sample = network.time_weights().double().numpy().repeat(network.stride, 1)
        by_term = network.log_term_weights.exp().tolist()
        clauses = network.clause_weights().tolist()[: len(candidate.clauses)]
    terms: list[list[float]] = [[] for _ in clauses]
    times: list[list[np.ndarray]] = [[] for _ in clauses]
    for slot, (index, position) in enumerate(candidate.places()):
        feature = candidate.clauses[index][position].feature
        terms[index].append(by_term[slot])
        times[index].append(np.ones(1) if feature.start == LAST else by_sample[slot, feature.start : feature.end + 1])
    return NetworkWeights(clauses, terms, times)
