"""The sparse reasoner and its losses against the paper's equations, written densely, one question at a time."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import layer_norm

from logicnet.kbqa import KnowledgeGraph
from logicnet.kbqa.frontier import EntityRows, FrontierLimits, step_from
from logicnet.kbqa.network import GAIN, QuestionBatch, StateMachine
from logicnet.kbqa.settings import StateMachineShape
from logicnet.kbqa.teacher import TwoWayTeacher, imitation_loss, reasoning_loss
from logicnet.models.word_encoders import build_encoder
from logicnet.training.loop import seeded

EVERYTHING = FrontierLimits(beam=999, least=999, fanout=999)
HOPS, WIDTH = 3, 6
TEXTS = [["a", "b", "c"], ["c", "a"], ["b", "b", "a", "c"]]


class World:
    """A random graph, three questions about it, and a list of its edges that owes nothing to the graph's arrays."""

    def __init__(self, seed, through_topic):
        random = np.random.default_rng(seed)
        facts = {(f"e{a}", f"r{r}", f"e{b}") for a, r, b in random.integers([16, 3, 16], size=(26, 3))}
        self.graph = graph = KnowledgeGraph.of(sorted(facts))
        self.size, self.through_topic = len(graph.entities), through_topic
        self.edges = [(e, 0, e) for e in range(self.size)]
        for subject, relation, target in sorted(facts):
            a, r, b = graph.entities.index(subject), graph.relations.index(relation), graph.entities.index(target)
            self.edges += [(a, 2 * r + 1, b), (b, 2 * r + 2, a)]
        self.topics = [random.choice(self.size, count, replace=False) for count in (1, 2, 1)]
        self.answers = [random.choice(self.size, count, replace=False) for count in (3, 2, 4)]
        self.encoder = build_encoder(TEXTS, width=4)
        self.batch = QuestionBatch(
            [self.encoder.prepare(text) for text in TEXTS],
            torch.tensor([len(text) for text in TEXTS]),
            EntityRows.of(graph, self.topics),
            EntityRows.of(graph, self.answers),
        )

    def network(self):
        shape = StateMachineShape(self.graph.moves, HOPS, WIDTH, self.through_topic, self.through_topic)
        return StateMachine(copy.deepcopy(self.encoder), shape).double().eval()

    def indicator(self, entities):
        return torch.tensor([e in entities for e in range(self.size)])

    def spread(self, rows, values, question):
        part = rows.part(question)
        return values.new_zeros(self.size).index_put((torch.from_numpy(rows.entities[part]),), values[part])

    def instructions(self, module, question):
        vectors = module.encoder([self.batch.words[question]])[0]
        h = module.lstm(layer_norm(vectors, (4,)))[0]
        found, i = [], torch.zeros(WIDTH)
        for layer in module.queries:
            q = layer.weight @ torch.cat([i, h[-1]]) + layer.bias
            alpha = torch.stack([module.attention @ (q * word) for word in h]).softmax(0)
            i = sum(a * word for a, word in zip(alpha, h, strict=True))
            found.append(i)
        return found

    def first_states(self, reasoner):
        incoming = [{r for _, r, target in self.edges if target == e and r} for e in range(self.size)]
        return torch.stack(
            [sum(reasoner.describe.weight @ reasoner.relations[r] for r in rs).relu() for rs in incoming]
        )

    def step(self, reasoner, k, i, states, p, allowed):
        gathered, reached = [torch.zeros(WIDTH)] * self.size, torch.zeros(self.size, dtype=torch.bool)
        for source, r, target in self.edges:
            message = (i * (reasoner.match[k].weight @ reasoner.relations[r])).relu()
            gathered[target] = gathered[target] + p[source] * message
            reached[target] |= bool(p[source] > 0)
        weight = torch.cat([reasoner.keep[k].weight, GAIN * reasoner.absorb[k].weight], 1)
        states = (torch.cat([states, torch.stack(gathered)], 1) @ weight.T + reasoner.keep[k].bias).relu()
        return states, (states @ reasoner.readout).masked_fill(~(reached & allowed), -torch.inf).softmax(0), reached

    def forwards(self, network, question):
        """The distributions from the start, the last states, and the entities met before the last hop."""
        topics = self.indicator(self.topics[question])
        ps, states, met = [topics.double() / topics.sum()], self.first_states(network.reasoner), topics
        moved = self.indicator([target for source, r, target in self.edges if r and topics[source]])
        for k, i in enumerate(self.instructions(network.instructions, question)):
            allowed = (moved | (k > 0)) if self.through_topic else ~topics
            states, p, reached = self.step(network.reasoner, k, i, states, ps[-1], allowed)
            ps, met = [*ps, p], met | reached if k < HOPS - 1 else met
        return ps, states, met

    def both_ways(self, teacher, question):
        forwards, states, met = self.forwards(teacher.network, question)
        answers, topics = self.indicator(self.answers[question]), self.indicator(self.topics[question])
        if teacher.instructions is None:
            instructions = self.instructions(teacher.network.instructions, question)[::-1]
        else:
            instructions, states = (
                self.instructions(teacher.instructions, question),
                self.first_states(teacher.reasoner),
            )
        backwards = [answers.double() / answers.sum()]
        for k, i in enumerate(instructions):
            allowed = (met | answers) & (~topics | (self.through_topic or k == HOPS - 1))
            states, p, _ = self.step(teacher.reasoner, k, i, states, backwards[-1], allowed)
            backwards.append(p.nan_to_num())
        return forwards, backwards


def kl(target, p):
    """KL(target, p), with the target confined to where p is positive."""
    keep = (target > 0) & (p > 0)
    target = target[keep].double() / target[keep].double().sum()
    return (target * (target / p[keep]).log()).sum()


def js(a, b):
    return sum((p[p > 0] * (p[p > 0] / ((a + b) / 2)[p > 0]).log()).sum() for p in (a, b)) / 2


def assert_same_gradients(model, fast, slow):
    parameters = list(model.parameters())
    ours, theirs = (torch.autograd.grad(loss, parameters, materialize_grads=True) for loss in (fast, slow))
    assert sum(gradient.abs().sum() for gradient in theirs) > 0.01
    torch.testing.assert_close(ours, theirs, atol=1e-8, rtol=1e-6)


@pytest.fixture(params=[(0, False), (1, True), (2, False), (3, True)])
def world(request):
    with seeded(request.param[0]):
        yield World(*request.param)


def test_each_step_matches_the_equations(world):
    network = world.network()
    hops = network(world.batch, EVERYTHING)
    for question in range(len(TEXTS)):
        expected, states, _ = world.forwards(network, question)
        for hop, p in zip(hops, expected, strict=True):
            torch.testing.assert_close(world.spread(hop.rows, hop.log_p.exp(), question), p)
        part = hops[-1].rows.part(question)
        torch.testing.assert_close(hops[-1].states[part], states[hops[-1].rows.entities[part]])


@pytest.mark.parametrize("hybrid", [False, True])
def test_teacher_losses_and_gradients_match_the_equations(world, hybrid):
    teacher = TwoWayTeacher(world.network(), hybrid).double().eval()
    losses, expected = torch.stack(teacher(world.batch, EVERYTHING).losses(world.batch), 1), []
    for question in range(len(TEXTS)):
        forwards, backwards = world.both_ways(teacher, question)
        forward = kl(world.indicator(world.answers[question]), forwards[HOPS])
        backward = kl(world.indicator(world.topics[question]), backwards[HOPS])
        consistency = sum(js(forwards[k], backwards[HOPS - k]) for k in range(1, HOPS))
        expected.append(torch.stack([forward, backward, consistency]))
    torch.testing.assert_close(losses, torch.stack(expected))
    assert (losses.sum(0) > 0.1).all()
    assert_same_gradients(teacher, losses.sum(), torch.stack(expected).sum())


def test_student_losses_and_gradients_match_the_equations(world):
    teacher, student = TwoWayTeacher(world.network(), hybrid=True).double().eval(), world.network()
    with torch.no_grad():
        lesson = teacher(world.batch, EVERYTHING)
    hops, expected = student(world.batch, EVERYTHING), []
    losses = [reasoning_loss(hops[-1], world.batch.answers), imitation_loss(hops, lesson.rows, lesson.targets())]
    for question in range(len(TEXTS)):
        with torch.no_grad():
            forwards, backwards = world.both_ways(teacher, question)
        ps = world.forwards(student, question)[0]
        imitation = sum(kl((forwards[k] + backwards[HOPS - k]) / 2, ps[k]) for k in range(1, HOPS))
        expected.append(torch.stack([kl(world.indicator(world.answers[question]), ps[HOPS]), imitation]))
    torch.testing.assert_close(torch.stack(losses, 1), torch.stack(expected))
    assert_same_gradients(student, sum(losses).sum(), torch.stack(expected).sum())


@pytest.fixture(scope="module")
def hub():
    return KnowledgeGraph.of([("hub", "has", f"leaf {n}") for n in range(1000)] + [("other", "likes", "leaf 0")])


@pytest.mark.parametrize(("belief", "followed"), [(0.995, 99), (0.5, 50), (0.01, 5)])
def test_a_hub_opens_as_far_as_it_is_believed(hub, belief, followed):
    rows = EntityRows.of(hub, [np.array([hub.ids["hub"], hub.ids["other"]])])
    step = step_from(
        rows, torch.tensor([belief * 1.001, 1 - belief]).log(), FrontierLimits(fanout=5, budget=100), shift=7
    )
    assert len(set(step.owners[step.slots[step.sources == 0]])) == followed + 1  # and the self-loop


def test_only_the_likeliest_rows_are_live(hub):
    rows = EntityRows.of(hub, [np.arange(1, 6), np.arange(1, 6)])
    log_p = torch.tensor([0.1, 0.4, 0.2, 0.25, 0.05, 1e-6, 0, 1e-5, 1e-7, 1]).log()
    assert set(step_from(rows, log_p, FrontierLimits(beam=3, least=2)).sources) == {1, 2, 3, 7, 9}


def test_the_way_back_finds_its_few_rows_among_a_hubs_edges(hub):
    rows = EntityRows.of(hub, [np.array([hub.ids[name] for name in ("hub", "leaf 999", "other", "leaf 0")])])
    step = step_from(rows, torch.tensor([1.0, 0, 0, 0]).log(), None)
    assert (step.heads >= 0).tolist() == [True, True, False, True]
