"""A training step on the live frontier, against per-edge messages on 500-node PageRank subgraphs.

python benchmarks/kbqa_speed.py DATA

Both sides train the same layers on the same batches of 3-hop MetaQA, on one thread, each in a process of its own.
They start from random weights, which is when the frontier is widest.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from kbqa_data import load
from scipy import sparse

from logicnet.cli.output import print_table
from logicnet.kbqa import AnswererOptions, KnowledgeGraph
from logicnet.kbqa.examples import LinkedQuestion, QuestionBatcher
from logicnet.kbqa.frontier import TRAINING, EntityRows
from logicnet.kbqa.graph import STAY, spans
from logicnet.kbqa.names import EntityIndex
from logicnet.kbqa.network import GAIN, Hop, StateMachine
from logicnet.kbqa.settings import StateMachineShape
from logicnet.kbqa.teacher import reasoning_loss
from logicnet.kbqa.wording import Wording
from logicnet.models.word_encoders import build_encoder

NODES, ITERATIONS, RESTART = 500, 20, 0.2


class PageRank:
    """Personalised PageRank by sparse power iteration, a whole batch at a time."""

    def __init__(self, graph):
        groups, moves, edges, self.targets, _ = graph.adjacency
        self.graph, self.starts, self.moves = graph, edges[groups], np.repeat(moves, np.diff(edges))
        degrees = np.diff(self.starts)
        weights = np.repeat((1 - RESTART) / degrees, degrees).astype(np.float32)
        self.walk = sparse.csr_array((weights, self.targets, self.starts), (len(degrees),) * 2).T.tocsr()

    def subgraphs(self, topics):
        """The batch's rows, and the source, move and target of every edge among them."""
        seeds = topics.entities, topics.questions.numpy()
        ranks = np.zeros((self.walk.shape[0], topics.batch), np.float32)
        for _ in range(ITERATIONS):
            ranks[seeds] += RESTART
            ranks = self.walk @ ranks
        ranks[seeds] = np.inf
        kept = np.argpartition(-ranks.T.copy(), NODES, axis=1)[:, :NODES]
        edges = []
        for question, nodes in enumerate(kept):
            rows, place = question * NODES + np.arange(NODES), np.full(len(ranks), -1)
            place[nodes] = rows
            out = spans(self.starts[nodes], self.starts[nodes + 1])
            sources = np.repeat(rows, self.starts[nodes + 1] - self.starts[nodes])
            found = np.stack([sources, self.moves[out], place[self.targets[out]]])
            edges += [found[:, found[2] >= 0], np.stack([rows, np.full(NODES, STAY), rows])]
        return EntityRows.of(self.graph, list(kept)), torch.from_numpy(np.concatenate(edges, 1))


def per_edge(network, batch, rows, edges):
    """The paper's equations as they stand: a message for each edge, and a feed-forward layer for each node."""
    reasoner, (sources, moves, targets) = network.reasoner, edges
    empty = torch.zeros(len(rows), network.shape.width)
    states = empty.index_add(0, targets, reasoner.describe(reasoner.relations).index_select(0, moves)).relu()
    topics = rows.among(batch.topics)
    p, questions = rows.normalise(topics.float()), rows.questions[sources]
    for hop, instruction in enumerate(network.instructions(batch)):
        relations = reasoner.match[hop](reasoner.relations).index_select(0, moves)
        messages = (instruction.index_select(0, questions) * relations).relu() * p.index_select(0, sources)[:, None]
        states = (
            reasoner.keep[hop](states) + GAIN * reasoner.absorb[hop](empty.index_add(0, targets, messages))
        ).relu()
        log_p = rows.log_softmax(states @ reasoner.readout, ~topics)
        p = log_p.exp()
    return Hop(rows, log_p, states)


def measure(data, baseline, steps):
    """Seconds of retrieval and of the rest for each question, and the peak memory in MB."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_flush_denormal(baseline)  # or tiny probabilities would slow the baseline down
    split, size = load(data, "metaqa-3"), AnswererOptions.batch_size
    graph = KnowledgeGraph.of(split.graph)
    names, pagerank = EntityIndex(graph), PageRank(graph) if baseline else None
    examples = [LinkedQuestion.attempt(question, names, Wording()) for question in split.train[: size * (steps + 1)]]
    encoder = build_encoder(example.words for example in examples)
    network = StateMachine(encoder, StateMachineShape(graph.moves, 3, AnswererOptions.width, False, False))
    optimizer, batcher = (
        torch.optim.AdamW(network.parameters(), AnswererOptions.learning_rate, fused=True),
        QuestionBatcher(graph, encoder),
    )
    times = []
    for start in range(0, len(examples), size):
        began = time.perf_counter()
        batch = batcher(examples[start : start + size])
        subgraphs = pagerank.subgraphs(batch.topics) if baseline else None
        retrieved = time.perf_counter()
        optimizer.zero_grad()
        last = per_edge(network, batch, *subgraphs) if baseline else network(batch, TRAINING)[-1]
        reasoning_loss(last, batch.answers).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        times.append((retrieved - began, time.perf_counter() - retrieved))
    return *(np.mean(times[1:], 0) / size), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds metaqa/")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, theirs = (pool.submit(measure, arguments.data, side, arguments.steps).result() for side in (False, True))
    results = [
        ("live frontier", sum(ours[:2]), ours[2]),
        ("PageRank subgraphs, with retrieval", sum(theirs[:2]), theirs[2]),
        ("PageRank subgraphs, retrieval not counted", theirs[1], theirs[2]),
    ]
    print_table(
        [
            {
                "step": name,
                "questions/s": round(1 / each),
                "time": f"{each / results[0][1]:.1f}x",
                "peak MB": round(peak),
            }
            for name, each, peak in results
        ]
    )


if __name__ == "__main__":
    main()
