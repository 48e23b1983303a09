"""Every query against enumeration, on generated rules, for both back ends."""

import math
import os
from dataclasses import dataclass
from functools import cache

import pytest
import torch
from oracle import World, random_case
from standin_device import device  # noqa: F401
from torch.utils._pytree import tree_map_only
from torch_versions import needs_export

import logicnet as ln
from logicnet.capture.exported import exported_query

CASES = int(os.environ.get("LOGICNET_CASES", 30))
ROWS, LENGTH = 5, 4


@dataclass
class Batch:
    """Rows of a generated case, split by whether they have a valid output, with what enumeration says of them."""

    case: object
    sequence: bool
    logits: torch.Tensor
    weight: torch.Tensor
    rows: list

    def arguments(self, rows, dtype=torch.float64):
        def stack(name):
            values = torch.stack([row[name] for row in rows])
            return values if self.sequence or name == "age" else values[:, 0]

        index = [row["index"] for row in rows]
        given = {"g": stack("given")[..., 0], "h": stack("given")[..., 1], "age": stack("age")}
        logits = self.logits[index] if self.sequence else self.logits[index, 0]
        weights = dict.fromkeys(rows[0]["weights"], self.weight[index])
        mask = stack("mask") if self.sequence else None
        options = {"given": given, "mask": mask, "known": stack("known"), "strength": 1.5, "weights": weights}
        return logits.to(dtype), options


@cache
def batch(seed, sequence, scale=2.0):
    case, random = random_case(seed, sequence), torch.Generator().manual_seed(seed)
    length = LENGTH if sequence else 1
    logits = torch.randn(ROWS, length, case.width, generator=random).double() * scale
    weight = torch.rand(ROWS, generator=random).double().requires_grad_()
    masks = torch.rand(ROWS, length, generator=random) < (0.65 if sequence else 2)
    logits = logits.masked_fill(~masks[..., None], math.nan).requires_grad_()
    rows = []
    for index, mask in enumerate(masks):
        given = torch.rand(length, 2, generator=random).double()
        given[:, 1] = given[:, 1].round()
        given[~mask] = math.nan
        age = torch.randint(10, 40, (), generator=random).double()
        known = torch.randint(2, (length, len(case.sizes)), generator=random)
        known[torch.rand(known.shape, generator=random) > 0.2 * (index % 2)] = -100
        weights = {"r0": weight[index]} if case.rules[0][0] else {}
        ys, scores = case.enumerate(logits[index][mask], given[mask].tolist(), float(age), known[mask], weights, 1.5)
        valid = scores > -math.inf
        rows.append({"index": index, "mask": mask, "given": given, "age": age, "known": known, "weights": weights})
        rows[-1] |= {"ys": ys[valid], "scores": scores[valid], "all": ys}
    return Batch(case, sequence, logits, weight, rows)


def satisfiable_rows(seed, sequence, scale=2.0, **options):
    """The rules, the batch and its rows that have an answer. Checks that the other rows are refused."""
    data = batch(seed, sequence, scale)
    good = [row for row in data.rows if len(row["scores"])]
    try:
        rules = ln.Rules(data.case.text, **options)
    except ln.Unsatisfiable:
        assert not any(row["mask"].any() for row in good)
        return None, data, []
    for row in [row for row in data.rows if not len(row["scores"])][:1]:
        logits, arguments = data.arguments([*good[:1], row])
        with pytest.raises(ln.Unsatisfiable) as error:
            rules.predict(logits, **arguments)
        assert error.value.row == len(good[:1]) and error.value.rules
    return rules, data, good


def score_of(row, assignment):
    """The enumerated score of one row's assignment, which must be valid, and -100 just where it is masked."""
    assignment = assignment.reshape(len(row["mask"]), -1)
    assert (assignment[~row["mask"]] == -100).all()
    (match,) = (row["ys"] == assignment[row["mask"]]).flatten(1).all(1).nonzero()
    return row["scores"][match[0]]


def gradients(value, data):
    return torch.autograd.grad(
        value + 0 * data.weight.sum(), (data.logits, data.weight), retain_graph=True, materialize_grads=True
    )


def close(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, check_dtype=False)


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_every_query_matches_enumeration(backend, seed, sequence):
    match_enumeration(*satisfiable_rows(seed, sequence, backend=backend), torch.device("cpu"))


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("seed", range(CASES // 15))
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_every_query_matches_enumeration_on_a_device(device, backend, seed, sequence):  # noqa: F811
    match_enumeration(*satisfiable_rows(seed, sequence, backend=backend), device)


def match_enumeration(rules, data, rows, target):
    def fetched(tensor):
        assert tensor.device == target
        return tensor.cpu()

    for dtype, tolerance in ((torch.float64, 1e-9), (torch.float32, 1e-4)) if rows else ():
        logits, arguments = tree_map_only(torch.Tensor, lambda t: t.to(target), data.arguments(rows, dtype))
        q = rules.teacher(logits, **arguments)
        assert q.exact
        log_z = torch.stack([row["scores"].logsumexp(0) for row in rows])
        entropy = torch.stack([-(r["scores"].softmax(0) * r["scores"].log_softmax(0)).sum() for r in rows])
        marginals = torch.zeros(len(rows), len(rows[0]["mask"]), rules.width, dtype=torch.float64)
        for i, row in enumerate(rows):
            marginals[i, row["mask"]] = data.case.marginals(row["ys"], row["scores"])
        for found, expected in ((q.log_partition, log_z), (q.marginals, marginals), (q.entropy(), entropy)):
            assert (found := fetched(found)).dtype == dtype
            expected, probe = expected.reshape(found.shape), torch.linspace(-1, 2, found.numel()).reshape(found.shape)
            close(found, expected, tolerance)
            close(gradients((found * probe).sum(), data), gradients((expected * probe).sum(), data), tolerance)
        loss, samples = fetched(rules.semantic_loss(logits, **arguments)), q.sample((3,))
        close(gradients(loss, data), gradients(-log_z.mean(), data), tolerance)
        answers = q.mode, q.topk(4), samples, q.log_prob(samples)
        mode, best, samples, log_probs = tree_map_only(torch.Tensor, fetched, answers)
        for i, row in enumerate(rows):
            ranked = row["scores"].sort(descending=True).values[:4]
            close(score_of(row, mode[i]), ranked[0], tolerance)
            close(torch.stack([score_of(row, y) for y in best.assignments[: len(ranked), i]]), ranked, tolerance)
            close(best.log_probs[: len(ranked), i], ranked - log_z[i], tolerance)
            assert (best.log_probs[len(ranked) :, i] == -math.inf).all()
            close(log_probs[:, i], torch.stack([score_of(row, y) for y in samples[:, i]]) - log_z[i], tolerance)


@pytest.mark.parametrize("scale", [1e4, 1e6])
@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_huge_logits(backend, sequence, scale):
    for seed in range(6):
        rules, data, rows = satisfiable_rows(seed, sequence, scale, backend=backend)
        if rows:
            logits, arguments = data.arguments(rows, torch.float32)
            q = rules.teacher(logits, **arguments)
            log_z = torch.stack([row["scores"].logsumexp(0) for row in rows])
            close(q.log_partition, log_z, 1e-4)
            close(gradients(q.log_partition.sum(), data), gradients(log_z.sum(), data), 1e-4)
            close(
                torch.stack([score_of(*pair) for pair in zip(rows, q.mode, strict=True)]),
                torch.stack([row["scores"].max() for row in rows]),
                1e-4,
            )


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_samples_follow_the_marginals(backend, sequence):
    torch.manual_seed(0)
    for seed in range(4):
        rules, data, rows = satisfiable_rows(seed, sequence, backend=backend)
        if rows:
            logits, arguments = data.arguments(rows, torch.float32)
            samples = rules.teacher(logits, **arguments).sample((3000,))
            for i, row in enumerate(rows):
                drawn = samples[:, i].reshape(3000, len(row["mask"]), -1)[:, row["mask"]]
                close(
                    data.case.marginals(drawn, torch.zeros(3000)), data.case.marginals(row["ys"], row["scores"]), 0.04
                )


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("seed", range(CASES))
def test_check_and_violations_match_the_rules_as_written(seed, sequence):
    rules, data, _ = satisfiable_rows(seed, sequence)
    for row in data.rows[:2] if rules else ():
        ys = row["all"][:: max(len(row["all"]) // 40, 1)]
        full = ys.new_full((len(ys), len(row["mask"]), ys.shape[2]), 7)
        full[:, row["mask"]] = ys
        _, arguments = data.arguments([row] * len(ys))
        full, given = full if sequence else full[:, 0], row["given"][row["mask"]]
        for method, as_truth in ((rules.violations, float), (rules.check, round)):
            worlds = [World(y, given.tolist(), float(row["age"])).binding("as truth", as_truth) for y in ys.tolist()]
            expected = torch.tensor([[float(f(w)) for _, f in data.case.rules] for w in worlds], dtype=torch.float64)
            found = method(full, arguments["given"], arguments["mask"])
            close(found, expected < 1e-9 if found.dtype == torch.bool else expected, 1e-9)


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.filterwarnings("ignore::logicnet.ApproximationWarning")
def test_forced_approximation_is_close_and_always_valid(seed, sequence):
    rules, data, rows = satisfiable_rows(seed, sequence, budget=0)
    if not rows:
        return
    logits, arguments = data.arguments(rows)
    q = rules.teacher(logits, **arguments)
    assert not q.exact or not rules.groundings
    marginals, mode, best, samples = q.marginals, q.mode, q.topk(3), q.sample((4,))
    # Rules this small are summed exactly even past the budget.
    close(q.log_partition, torch.stack([row["scores"].logsumexp(0) for row in rows]), 1e-6)
    close(q.entropy(), torch.stack([torch.special.entr(row["scores"].softmax(0)).sum() for row in rows]), 1e-6)
    for i, row in enumerate(rows):
        close(marginals[i].reshape(-1, rules.width)[row["mask"]], data.case.marginals(row["ys"], row["scores"]), 1e-6)
        ranked = row["scores"].sort(descending=True).values[:3]
        close(score_of(row, mode[i]), ranked[0], 1e-9)
        close(torch.stack([score_of(row, y) for y in best.assignments[: len(ranked), i]]), ranked, 1e-9)
        assert all(score_of(row, y).isfinite() for y in samples[:, i])


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
def test_most_cases_have_rows_to_compare(sequence):
    """A case with no valid row tests only the refusal."""
    useful = [any(len(row["scores"]) for row in batch(seed, sequence).rows) for seed in range(CASES)]
    assert sum(useful) >= 0.9 * CASES


@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize("seed", range(CASES))
@needs_export
def test_the_operators_of_an_exported_graph(seed, sequence):
    """They run here without the exporter, which is slow. The teacher is checked against enumeration above."""
    data = batch(seed, sequence)
    possible = torch.tensor([len(row["ys"]) > 0 for row in data.rows])
    if not possible.any():
        return
    rules = ln.Rules(data.case.text)
    logits, options = data.arguments(data.rows)
    arguments = {"self": rules, "logits": logits, **options}
    mode, marginals = exported_query("mode", arguments), exported_query("marginals", arguments)
    assert (mode[~possible] == -100).all() and marginals[~possible].isnan().all()
    logits, options = data.arguments([row for row in data.rows if len(row["ys"])])
    teacher = rules.teacher(logits, **options)
    torch.testing.assert_close((mode[possible], marginals[possible]), (teacher.mode, teacher.marginals))
