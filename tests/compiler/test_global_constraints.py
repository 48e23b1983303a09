"""all_different, tables, patterns and paths, in every query, against brute force on plain Python definitions."""

import itertools
import math
import pickle
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch

import logicnet as ln
from logicnet.compiler import lowering
from logicnet.compiler.analysis import gate_builder
from logicnet.compiler.analysis.redundancy import implied_rules
from logicnet.language.global_constraints import grid_edges
from logicnet.losses.penalties import fuzzy
from logicnet.teachers.best_answer import cycle_cuts

WEIGHT = 0.7
LENGTH = 4


@dataclass
class Case:
    """A formula, and `holds(y, **givens)` for the positions of the outputs' values. A label's size is 0.

    `other` is a second formula about the same outputs. For a sequence, `y` has an entry for each position.
    """

    declarations: str
    sizes: list[int]
    formula: str
    holds: Callable
    other: str
    other_holds: Callable
    givens: list[dict] = field(default_factory=lambda: [{}])

    @property
    def sequence(self):
        return "*" in self.declarations


def is_path(pairs, chosen, start, end):
    """Walk from the start. There must be just one way on at each node, and no edge left at the end."""
    left = [pair for pair, is_chosen in zip(pairs, chosen, strict=True) if is_chosen]
    if not {start, end} <= {node for pair in pairs for node in pair}:
        return False
    while start != end:
        ways = [pair for pair in left if start in pair]
        if len(ways) != 1:
            return False
        left.remove(ways[0])
        start = ways[0][ways[0][0] == start]
    return not left


def written(rows):
    return "{" + ", ".join(f"({', '.join(map(str, row))})" for row in rows) + "}"


def some_rows(seed, count, *sizes):
    return set(random.Random(seed).sample(list(itertools.product(*map(range, sizes))), count))


def tags_match(pattern):
    return lambda y: re.fullmatch(pattern, "".join("obi"[step[0]] for step in y)) is not None


def differ(values):
    return len(set(values)) == len(values)


TRIPLES = some_rows(0, 17, 4, 3, 5)
PAIRS = some_rows(1, 8, 5, 4)
STEPS = some_rows(2, 5, 3, 3)
KITE = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 3), (1, 4), (0, 1)]  # two triangles, and a double edge
ABC = ("class a: 0..3; class b: 0..2; class c: 0..4; given g, h", [4, 3, 5])
A_BELOW_C = ("a < c", lambda y, **_: y[0] < y[2])
KEYS = [{"g": 1, "h": 2}, {"g": 3, "h": 0}, {"g": 0, "h": 1}, {"g": 9, "h": 1}]
TAGS = ('class tag[*]: O, "B-x", "I-x"', [3])
FEW_O = ("count(tag[t] = O for t) <= 1", lambda y: [step[0] for step in y].count(0) <= 1)
FEW_EDGES = ("count(e) <= 2", lambda y, **_: sum(y[:9]) <= 2)

CASES = {
    "all different": Case(*ABC, "all_different(a, b, c)", differ, *A_BELOW_C),
    "permutation": Case("class p[4]: w, x, y, z", [4] * 4, "all_different(p)", differ, "p[0] = w", lambda y: y[0] == 0),
    "different terms": Case(
        *ABC,
        "all_different(a + 1, 2 * b, c, 4, g, a + b)",
        lambda y, g, h: differ([y[0] + 1, 2 * y[1], y[2], 4, g, y[0] + y[1]]),
        *A_BELOW_C,
        KEYS,
    ),
    "table": Case(*ABC, f"(a, b, c) in {written(TRIPLES)}", lambda y: y in TRIPLES, *A_BELOW_C),
    "two tables": Case(
        *ABC,
        f"(a, b, c) in {written(TRIPLES)}",
        lambda y: y in TRIPLES,
        f"(c, a) in {written(PAIRS)}",
        lambda y: (y[2], y[0]) in PAIRS,
    ),
    "table with givens": Case(
        *ABC, f"(g, h, c) in {written(TRIPLES)}", lambda y, g, h: (g, h, y[2]) in TRIPLES, *A_BELOW_C, KEYS
    ),
    "table of givens": Case(
        *ABC,
        f"((g, h) in {written(PAIRS)} <-> b = 1)",
        lambda y, g, h: ((g, h) in PAIRS) == (y[1] == 1),
        *A_BELOW_C,
        KEYS,
    ),
    "table of terms": Case(
        *ABC,
        f"(a, a, b + c - g) in {written(TRIPLES)}",
        lambda y, g, h: (y[0], y[0], y[1] + y[2] - g) in TRIPLES,
        *A_BELOW_C,
        KEYS,
    ),
    "table of labels": Case(
        "label x, z; class c: 0..4",
        [0, 0, 5],
        "(x, c, z, 1) in {(1, 0, 1, 1), (0, 3, 1, 1), (0, 4, 0, 1), (1, 1, 1, 2)}",
        lambda y: y in [(1, 1, 0), (0, 1, 3), (0, 0, 4)],
        "x -> z",
        lambda y: y[0] <= y[1],
    ),
    "table of steps": Case(
        "class n[*]: 0..2",
        [3],
        f"all(t = 0 or (n[t-1], n[t]) in {written(STEPS)} for t)",
        lambda y: all((before, now) in STEPS for (before,), (now,) in itertools.pairwise(y)),
        "n[0] = 1",
        lambda y: y[:1] == ((1,),),
    ),
    "different steps": Case(*TAGS, "all_different(tag[t] for t)", differ, *FEW_O),
    "one span": Case(*TAGS, 'matches(tag, "O* B-x I-x* O*")', tags_match("o*bi*o*"), *FEW_O),
    "two patterns": Case(
        *TAGS,
        "matches(tag, \"([^I-x] | 'B-x' I-x{1,2})+\")",
        tags_match("([^i]|bi{1,2})+"),
        'matches(tag, ".* B-x .?")',
        tags_match(".*b.?"),
    ),
    "pattern of a label": Case(
        "label on[*]",
        [0],
        'matches(on, "0* (1 1)+ false*")',
        tags_match("o*(bb)+o*"),
        "on[1]",
        lambda y: y[1:2] == ((1,),),
    ),
    "fixed ends": Case(
        "label e[9]", [0] * 9, f"path(e, {written(KITE)}, 0, 5)", lambda y: is_path(KITE, y, 0, 5), *FEW_EDGES
    ),
    "given ends": Case(
        "label e[9]; given s, t",
        [0] * 9,
        f"path(e, {written(KITE)}, s, t)",
        lambda y, s, t: is_path(KITE, y, s, t),
        *FEW_EDGES,
        [{"s": 0, "t": 1}, {"s": 5, "t": 2}, {"s": 3, "t": 3}, {"s": 0, "t": 6}],
    ),
    "given marks": Case(
        "label e[7]; given end[6]",
        [0] * 7,
        "path(e, grid(2, 3), end)",
        lambda y, end: sum(end) == 2 and is_path(grid_edges(2, 3), y, *(n for n in range(6) if end[n])),
        "e[0] -> e[6]",
        lambda y, end: y[0] <= y[6],
        [{"end": [1, 0, 0, 0, 0, 1]}, {"end": [0, 0, 1, 0, 0, 1]}, {"end": [0] * 6}, {"end": [1, 1, 0, 1, 1, 0]}],
    ),
    "chosen end": Case(
        "label e[7]; class goal: 0..5",
        [0] * 7 + [6],
        "path(e, grid(2, 3), 1, goal)",
        lambda y: is_path(grid_edges(2, 3), y[:7], 1, y[7]),
        "goal > 2",
        lambda y: y[7] > 2,
    ),
}

# Each use as its rules, and as their truths from those of the formula and the other one.
USES = {
    "hard": (["{0}"], lambda first, other: [first]),
    "soft": ([f"@ {WEIGHT}: {{0}}", "{1}"], lambda first, other: [first, other]),
    "negated": (["not {0}", f"@ {WEIGHT}: {{1}}"], lambda first, other: [not first, other]),
    "nested": (["({0}) <-> ({1})"], lambda first, other: [first == other]),
}


class Trial:
    """One use of one case, with each of its rows enumerated. A sequence's rows have different lengths."""

    def __init__(self, name, use):
        self.case = case = CASES[name]
        templates, self.truths_of = USES[use]
        self.text = "\n".join([case.declarations, *(rule.format(case.formula, case.other) for rule in templates)])
        self.costs = torch.tensor([WEIGHT if rule.startswith("@") else math.inf for rule in templates]).double()
        self.widths = [size or 1 for size in case.sizes]

    def rows(self):
        """Each row's logits, keywords, assignments [n, time, outputs], their rules' truths, and their scores."""
        case = self.case
        generator = torch.Generator().manual_seed(0)
        steps = list(itertools.product(*(range(size or 2) for size in case.sizes)))
        for length in (0, 1, 3, LENGTH) if case.sequence else (1,):
            for given in case.givens:
                ys = list(itertools.product(steps, repeat=length))
                whole = ys if case.sequence else steps
                truths = [self.truths_of(case.holds(y, **given), case.other_holds(y, **given)) for y in whole]
                truths = torch.tensor(truths)
                ys = torch.tensor(ys, dtype=torch.long).view(len(ys), length, len(case.sizes))
                logits = torch.randn(LENGTH, sum(self.widths), generator=generator, dtype=torch.float64)
                scores = self.log_probs(logits[:length], ys) - torch.where(truths, 0, self.costs).sum(1)
                keywords = {"given": {name: torch.tensor(value) for name, value in given.items()}}
                if case.sequence:
                    keywords["mask"] = torch.arange(LENGTH) < length
                yield logits if case.sequence else logits[0], keywords, ys, truths, scores

    def log_probs(self, logits, ys):
        total = torch.zeros(len(ys), dtype=torch.float64)
        for output, some in enumerate(logits.split(self.widths, -1)):
            if not self.case.sizes[output]:
                some = torch.cat([0 * some, some], -1)
            total += some.log_softmax(-1)[torch.arange(len(logits)), ys[..., output]].sum(1)
        return total

    def one_hot(self, ys):
        sizes = enumerate(self.case.sizes)
        columns = [torch.eye(size)[ys[..., i]] if size else ys[..., i, None] for i, size in sizes]
        return torch.cat(columns, -1).double()

    def padded(self, values):
        """[n, time, columns] as the rules take them."""
        if not self.case.sequence:
            return values[:, 0]
        return torch.nn.functional.pad(values, (0, 0, 0, LENGTH - values.shape[1]))

    def assignments(self, ys):
        ys = self.padded(ys)
        return ys[..., 0] if len(self.case.sizes) == 1 and self.case.sizes[0] else ys

    def score_of(self, answer, ys, scores):
        answer = answer.reshape(-1, ys.shape[2])[: ys.shape[1]]
        return scores[(ys == answer).flatten(1).all(1)].item()


def repeated(keywords, count):
    given = {name: value.expand(count, *value.shape) for name, value in keywords["given"].items()}
    return {"given": given, "mask": keywords["mask"].expand(count, -1) if "mask" in keywords else None}


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-6, check_dtype=False)


def match_brute_force(trial, rules):
    answered = 0
    for logits, keywords, ys, _, scores in trial.rows():
        if scores.max() == -math.inf:
            with pytest.raises(ln.Unsatisfiable):
                rules.predict(logits, **keywords)
            continue
        q = rules.teacher(logits, **keywords)
        close(q.log_partition, scores.logsumexp(0))
        close(q.marginals, torch.tensordot(scores.softmax(0), trial.padded(trial.one_hot(ys)), 1))
        assert trial.score_of(q.mode, ys, scores) == scores.max()
        answered += 1
    assert answered


every_use = pytest.mark.parametrize("use", USES)
every_case = pytest.mark.parametrize("name", CASES)


@every_use
@every_case
def test_the_exact_teacher(name, use):
    trial = Trial(name, use)
    rules = ln.Rules(trial.text)
    assert rules.exact
    match_brute_force(trial, rules)


@every_use
@pytest.mark.parametrize("name", [name for name in CASES if "table" in name])
def test_tables_as_diagrams_and_stored(name, use, monkeypatch):
    monkeypatch.setattr(lowering, "SMALL_TABLE", 0)
    trial = Trial(name, use)
    saved = pickle.dumps(ln.Rules(trial.text))
    monkeypatch.setattr("logicnet.teachers.engine.compile_rules", None)
    match_brute_force(trial, pickle.loads(saved))


@pytest.mark.filterwarnings("ignore::logicnet.ApproximationWarning")
@pytest.mark.parametrize("use", ["hard", "negated"])
@every_case
def test_with_no_circuit(name, use, monkeypatch):
    """The solvers give the best answer, and the approximate teacher is exact on rules this small."""
    monkeypatch.setattr(lowering, "SMALL_TABLE", 0)
    trial = Trial(name, use)
    rules = ln.Rules(trial.text, budget=0)
    assert not rules.exact
    match_brute_force(trial, rules)


@every_case
def test_check_and_the_penalties(name):
    trial = Trial(name, "nested")
    rules = ln.Rules(trial.text)
    for _, keywords, ys, truths, _ in trial.rows():
        keywords = repeated(keywords, len(ys))
        assert torch.equal(rules.check(trial.assignments(ys), **keywords), truths)
        certain = trial.padded(trial.one_hot(ys) * 2 - 1) * 2000
        for logic in ("lukasiewicz", "godel", "product"):
            close(rules.fuzzy_loss(certain, logic=logic, reduction="none", **keywords), 1.0 - truths[:, 0].double())
        assert torch.equal(rules.dl2_loss(certain, reduction="none", **keywords) == 0, truths[:, 0])


@pytest.mark.parametrize("use", ["hard", "negated"])
@every_case
def test_unknown_outputs_get_the_benefit_of_the_doubt(name, use):
    trial = Trial(name, use)
    rules = ln.Rules(trial.text)
    generator = torch.Generator().manual_seed(0)
    for _, keywords, ys, truths, _ in trial.rows():
        partial = ys[torch.randint(len(ys), (40,), generator=generator)]
        partial[torch.rand(partial.shape, generator=generator) < 0.25] = -100
        completes = ((partial[:, None] == ys) | (partial[:, None] < 0)).flatten(2).all(2)
        possible = (completes & truths[:, 0]).any(1)
        certain = (~completes | truths[:, 0]).all(1)
        found = rules.check(trial.assignments(partial), **repeated(keywords, 40))[:, 0]
        assert (found >= possible).all()
        is_whole = completes.sum(1) == 1
        assert torch.equal(found[is_whole], certain[is_whole])
        if (name, use) in (("table", "hard"), ("one span", "hard"), ("one span", "negated")):
            assert torch.equal(found, possible)


@pytest.mark.parametrize("name", ["table", "one span", "fixed ends", "permutation"])
def test_the_penalties_have_gradients(name):
    trial = Trial(name, "hard")
    rules = ln.Rules(trial.text)
    *_, (logits, keywords, _, _, scores) = trial.rows()
    logits.requires_grad_()
    for loss in (lambda x: rules.fuzzy_loss(x, logic="product", **keywords), lambda x: rules.dl2_loss(x, **keywords)):
        assert torch.autograd.grad(loss(logits), logits)[0].abs().sum() > 0
        assert torch.autograd.gradcheck(loss, logits, fast_mode=True)
    if name == "one span":
        close(rules.fuzzy_loss(logits, logic="product", **keywords), 1 - scores.exp().sum())


def test_a_stray_cycle_breaks_a_path():
    rules = ln.Rules("label e[12]; path(e, grid(3, 3), 0, 1)")
    path = torch.zeros(12, dtype=torch.long).index_fill(0, torch.tensor([0]), 1)
    with_square = path.index_fill(0, torch.tensor([3, 5, 10, 11]), 1)
    assert rules.check(torch.stack([path, with_square])).tolist() == [[True], [False]]
    assert rules.dl2_loss(with_square * 40.0 - 20) > 0.9


@pytest.mark.parametrize("side, paths", [(3, 12), (5, 8_512), (6, 1_262_816)])
def test_paths_between_corners_are_counted_as_published(side, paths):
    """OEIS A007764."""
    edges = 2 * side * (side - 1)
    rules = ln.Rules(f"label e[{edges}]; path(e, grid({side}, {side}), 0, {side * side - 1})")
    log_z = rules.teacher(torch.zeros(edges, dtype=torch.float64)).log_partition
    assert math.exp(log_z + edges * math.log(2)) == pytest.approx(paths, rel=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_paths_in_random_graphs(seed):
    rng = random.Random(seed)
    pairs = [tuple(rng.sample(range(8), 2)) for _ in range(11)]
    rules = ln.Rules(f"label e[11]; given s, t; @ 2: path(e, {written(pairs)}, s, t)")
    ys = list(itertools.product((0, 1), repeat=11))
    logits = torch.randn(11, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    log_probs = torch.nn.functional.logsigmoid((2 * torch.tensor(ys) - 1) * logits).sum(1)
    for start, end in [(rng.randrange(8), rng.randrange(8)) for _ in range(4)]:
        holds = torch.tensor([is_path(pairs, y, start, end) for y in ys])
        given = {"s": start, "t": end}
        assert torch.equal(rules.violations(torch.tensor(ys), given)[:, 0] == 0, holds)
        close(rules.teacher(logits, given).log_partition, (log_probs - 2 * ~holds).logsumexp(0))


def test_a_large_soft_table_beside_other_rules():
    rows = sorted(some_rows(0, 1_500, 70, 1_100, 3))
    text = f"class a: 0..69; class b: 0..1099; class c: 0..2\n@ 3: (a, b, c) in {written(rows)}\nb > 500 -> c != 0"
    logits = torch.randn(1173, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a, b, c = (some.log_softmax(0) for some in logits.split([70, 1100, 3]))
    scores = a[:, None, None] + b[:, None] + c - 3
    scores[tuple(torch.tensor(rows).T)] += 3
    scores[:, 501:, 0] = -math.inf
    rules = ln.Rules(text)
    assert rules.exact
    close(rules.teacher(logits).log_partition, scores.flatten().logsumexp(0))


def random_pattern(rng, depth):
    """The same pattern over the values o, b and i, for logicnet and for `re`."""
    if not depth:
        return rng.choice([("o", "o"), ("b", "b"), ("'i'", "i"), (".", "."), ("[o i]", "[oi]"), ("[^b]", "[^b]")])
    parts = [random_pattern(rng, rng.randrange(depth)) for _ in range(rng.randint(1, 3))]
    between = rng.choice(["", "", "|"])
    repeat = rng.choice(["", "*", "+", "?", "{2}", "{0}", "{2,}", "{0,2}", "{,1}", "{1,3}"])
    ours, theirs = zip(*parts, strict=True)
    return f"({f' {between} '.join(ours)}){repeat}", f"({between.join(theirs)}){repeat}"


def test_patterns_agree_with_re():
    rng = random.Random(0)
    patterns = [random_pattern(rng, 3) for _ in range(60)]
    lines = [f'p{number} @ 1: matches(tag, "{ours}")' for number, (ours, _) in enumerate(patterns)]
    rules = ln.Rules("\n".join(["class tag[*]: o, b, i", *lines]), budget=0)
    words = [word for length in range(6) for word in itertools.product(range(3), repeat=length)]
    y = torch.tensor([word + (0,) * (5 - len(word)) for word in words])
    mask = torch.tensor([[at < len(word) for at in range(5)] for word in words])
    expected = [[tags_match(theirs)(zip(word)) for _, theirs in patterns] for word in words]
    assert rules.check(y, mask=mask).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "class a, b, c: 0..2; fine: a != 1; one: all_different(a, b, c); two: a = b",
        "class a, b: 0..2; fine: a != 1; one: (a, b) in {(0, 1), (2, 0)}; two: a = b",
        "label e[12]; fine: not e[1]; one: path(e, grid(3, 3), 0, 1); two: e[3] and e[5] and e[10] and e[11]",
        'class tag[*]: o, b; fine: tag[0] = o; one: matches(tag, "o+ b"); two: matches(tag, ".* o")',
    ],
)
def test_conflicts_are_named(text):
    with pytest.raises(ln.Unsatisfiable) as error:
        ln.Rules(text)
    assert sorted(error.value.rules) == ["one", "two"]


@pytest.mark.parametrize(
    "text",
    [
        "class a, b, c: 0..3; all_different(a, b, c); a != c",
        "class a, b: 0..2; (a, b) in {(0, 1), (2, 0)}; a != b",
        "label e[12]; path(e, grid(3, 3), 0, 1); not (e[3] and e[5] and e[10] and e[11])",
    ],
)
def test_implied_rules_are_found(text):
    rules = ln.Rules(text)
    assert implied_rules(rules.layout, rules.hard, rules.groundings).reasons == {1: [0]}


@pytest.mark.parametrize(
    "rule, message",
    [
        ('matches(tag, "O* B-y")', 'character 4 of the pattern, "B-y" is not a value of "tag". Did you mean'),
        ('matches(tag, "(O B-x")', '"(" is never closed'),
        ('matches(tag, "O)")', '")" closes nothing'),
        ('matches(tag, "[O B-x")', '"[" is never closed'),
        ('matches(tag, "O**")', '"*" stands where a value'),
        ('matches(tag, "O{3,1}")', "larger number first"),
        ('matches(tag, "O{x}")', "a count is written as"),
        ('matches(tag, "A+ O")', "Write 'A+' for the value"),
        ('matches(tag, "((O{50}){50}){50}")', "at most 2,000 items"),
        ('matches(tag, ".* O .{20}")', "more than 5,000 states"),
        (f'matches(tag, "{"(" * 99}O{")" * 99}")', "nested more than 50"),
        ("path(e[0], grid(2, 3), 0, 3)", "has 7 edges, so it needs as many truths; got 4"),
        ("path(e[0], grid(2, 2), 0, 4)", "the end of its path is not a node"),
        ("path(e[0], {(0, 1), (1, 1), (1, 2), (2, 3)}, 0, 3)", "edge 1 of its graph joins a node to itself"),
        ("path(e[0], grid(1000, 1000), 0, 3)", "at most 100,000 nodes"),
        ("(tag[0], tag[1]) in {(O, O, O)}", "a tuple of 2 items"),
    ],
)
def test_faults_are_refused_with_their_place(rule, message):
    with pytest.raises(ln.RuleError) as error:
        ln.Rules(f'class tag[*]: O, "B-x", A, "A+"; label e[*, 4]\n{rule}')
    assert "line 2" in str(error.value) and message in str(error.value)


@pytest.mark.filterwarnings("ignore::logicnet.ApproximationWarning")
@pytest.mark.parametrize("rounds", [0, cycle_cuts.MAX_ROUNDS])
def test_cuts_remove_the_cycles_that_a_network_wants(rounds, monkeypatch):
    monkeypatch.setattr(gate_builder, "MAX_SPELLED", 0)
    monkeypatch.setattr(cycle_cuts, "MAX_ROUNDS", rounds)
    text = "label e[40]; path(e, grid(5, 5), 0, 6)"
    logits = torch.randn(4, 40, generator=torch.Generator().manual_seed(0)) + 1
    exact = ln.Rules(text)
    answers = ln.Rules(text, budget=0).predict(logits)
    assert exact.check(answers).all()
    assert torch.equal(answers, exact.predict(logits)) == bool(rounds)


def test_a_path_far_past_the_budget_is_given_up_before_any_state_is_listed(monkeypatch):
    monkeypatch.setattr("logicnet.compiler.paths.distinct_rows", None)
    assert not ln.Rules("label e[220]; @ 1: path(e, grid(11, 11), 0, 120)", budget=30_000).exact


def test_what_is_too_large_to_write_out_is_refused_or_named(monkeypatch):
    monkeypatch.setattr(gate_builder, "MAX_SPELLED", 0)
    monkeypatch.setattr(fuzzy, "MAX_TABLE_CELLS", 3)
    text = "class a, b: 0..2; label x; apart: x; listed: (a, b) in {(0, 1), (1, 0)}"
    with pytest.raises(ln.Unsatisfiable) as error:
        ln.Rules(text).teacher(torch.zeros(7), known=torch.tensor([0, 0, -100])).log_partition  # noqa: B018
    assert list(error.value.rules) == ["listed"]
    with pytest.raises(ln.Intractable, match="too large for the solver"):
        ln.Rules(text, budget=0).predict(torch.zeros(7))
    with pytest.raises(ln.RuleError, match="at most 3 cells.*semantic_loss"):
        ln.Rules(text).dl2_loss(torch.zeros(7))


def test_a_few_large_classes_that_all_differ():
    rules = ln.Rules("class a, b: 0..69; class c: 5..79; all_different(a, b, c)")
    logits = torch.randn(215, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a, b, c = (some.log_softmax(0) for some in logits.split([70, 70, 75]))
    y = torch.cartesian_prod(torch.arange(70), torch.arange(70), torch.arange(75))
    holds = (y[:, 0] != y[:, 1]) & (y[:, 0] != y[:, 2] + 5) & (y[:, 1] != y[:, 2] + 5)
    close(rules.teacher(logits).log_partition, (a[y[:, 0]] + b[y[:, 1]] + c[y[:, 2]])[holds].logsumexp(0))
    assert torch.equal(rules.check(y[::97])[:, 0], holds[::97])


@pytest.mark.parametrize("small", [0, lowering.SMALL_TABLE])
def test_a_table_on_linked_rows(small, monkeypatch):
    monkeypatch.setattr(lowering, "SMALL_TABLE", small)
    rules = ln.Rules("class a: 0..2; link near; forall (i, j) in near: (a[i], a[j]) in {(0, 1), (1, 0), (2, 2)}")
    logits = torch.randn(2, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    first, second = logits.log_softmax(1)
    chances = (first + second[[1, 0, 2]]).softmax(0)
    close(rules.teacher(logits, {"near": torch.tensor([0, 0])}).marginals, torch.stack([chances, chances[[1, 0, 2]]]))
