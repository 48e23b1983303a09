"""One definition of numbers and truths, which every query follows."""

import itertools
import math
import pickle

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln
from logicnet.language import ir
from logicnet.language.grounder import Grounder
from logicnet.language.layout import Layout
from logicnet.language.migration import migrate_rules
from logicnet.language.parser import parse
from logicnet.language.value_set import ValueSet


def bits(size):
    return torch.tensor(list(itertools.product((0, 1), repeat=size)))


def grounded(text):
    """The groundings, and the steps that they took."""
    document = parse(text)
    grounder = Grounder(document, Layout(document.declarations))
    return grounder.ground(), grounder.nodes.steps


@pytest.mark.parametrize(
    ("size", "rule", "meaning"),
    [
        (4, "mean(x) >= 0.5", lambda x: sum(x) >= 2),
        (6, "mean(x) < 1/3", lambda x: sum(x) < 2),
        (3, "mean(x[0], x[1]) + x[2] = 1.5", lambda x: x[0] + x[1] == 1 and x[2]),
        (3, "(mean(x[0], x[1]) or x[2]) > 0.5", lambda x: x[0] + x[1] == 2 or x[2]),
        (9, "count(x) / 9 <= 1/3", lambda x: sum(x) <= 3),
        (7, "count(x) * (1/7) = 3/7", lambda x: sum(x) == 3),
        (3, "0.1 * x[0] + 0.2 * x[1] + 0.7 * x[2] <= 0.3", lambda x: not x[2]),
        (9, "abs(mean(x) - 1/3) <= 1/9", lambda x: 2 <= sum(x) <= 4),
        (9, "(mean(x[i] for i in 1..8) and x[0]) >= 0.5", lambda x: x[0] and sum(x) >= 5),
        (3, "count(x) <= 1e300 and count(x) > 1", lambda x: sum(x) > 1),
        (2, "x[0] / x[1] < 2", lambda x: x[1]),
        (3, "x[1] + x[2] + x[3]? <= 1", lambda x: x[1] + x[2] <= 1),
    ],
)
def test_every_query_reads_a_comparison_alike(size, rule, meaning):
    rules = ln.Rules(f"label x[{size}]; {rule}")
    every = bits(size)
    valid = torch.tensor([bool(meaning(x)) for x in every.tolist()])
    logits = (every - 0.5) * 2000
    assert torch.equal(rules.check(every)[:, 0], valid)
    assert torch.equal((rules.predict(logits) == every).all(1), valid)
    assert_close(rules.semantic_loss(torch.zeros(size)), -valid.float().mean().log())
    assert torch.equal(rules.dl2_loss(logits, reduction="none") == 0, valid)
    for logic in "lukasiewicz", "godel", "product":
        assert_close(rules.fuzzy_loss(logits, logic, reduction="none"), 1 - valid.float())


def test_a_comparison_that_divides_by_zero_is_false():
    rules = ln.Rules("label risky; given debt, income; debt / income > 2 -> risky")
    given = {"debt": [5.0, 5.0, 0.0], "income": [0.0, 1.0, 0.0]}
    assert rules.predict(-torch.ones(3, 1), given).tolist() == [[0], [1], [0]]
    assert rules.check(torch.zeros(3, 1, dtype=torch.long), given).tolist() == [[True], [False], [True]]
    with pytest.raises(ln.RuleError, match="divides by zero"):
        ln.Rules("number y[2]; forall i: y[i] / i <= 2")


def test_arithmetic_on_constants_is_exact_beside_a_given():
    rules = ln.Rules("label a; given age; 0.1 * age + 0.2 <= 2.5 <-> a")
    assert rules.predict(torch.zeros(2, 1), {"age": [23, 24]}).tolist() == [[1], [0]]
    strict = ln.Rules("number y; given age; 0.1 * y < age / 10 - 2")
    assert strict.check(torch.ones(2, 1, dtype=torch.float64), {"age": [21, 22]}).tolist() == [[False], [True]]


@pytest.mark.parametrize(
    ("rule", "violations"),
    [
        ("forall t: d[t] + d[t+1] <= 9", 1),
        ("forall t: d[t] + d[t+1] + d[t+2] <= 9", 2),
        ("forall t: sum(d[t+k] for k in 0..2) <= 9", 2),
        ("forall t: d[t-1] + d[t] + d[t+1] <= cap", 2),
        ("forall t: d[t] + d[t+1] + d[t+2] != 0", 0),
        ("sum(d[t] for t) <= 6", 1),
        ("sum(d[t] + d[t+1] for t) = 10", 0),
    ],
)
def test_a_sum_has_no_value_off_the_end_of_a_sequence(rule, violations):
    rules = ln.Rules(f"class d[*]: 1..3; given cap; @1: {rule}")
    y = torch.tensor([[0, 1, 0, 2]])
    logits = torch.eye(3)[y] * 100
    given = {"cap": 9}
    assert rules.violations(y, given).item() == violations
    assert rules.semantic_loss(logits, given).item() == pytest.approx(violations, abs=1e-5)
    assert rules.fuzzy_loss(logits, given=given).item() == pytest.approx(violations, abs=1e-5)


@pytest.mark.parametrize("function", ["at_least", "at_most", "exactly"])
@pytest.mark.parametrize("operands", ["f, a, b", "a, b, c", "mean(a, b), c, f and a"])
def test_a_given_bound_is_read_as_a_literal_is(function, operands):
    head = "label a, b, c; given k, f\n@1:"
    rules = ln.Rules(f"{head} {function}(k, {operands})")
    logits = torch.randn(8, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    for k in range(4):
        literal = ln.Rules(f"{head} {function}({k}, {operands})")
        given = {"k": k, "f": 0.6}
        assert_close(rules.violations(bits(3), given), literal.violations(bits(3), given))
        assert_close(rules.semantic_loss(logits, given), literal.semantic_loss(logits, given))
        for logic in "lukasiewicz", "godel", "product":
            assert_close(rules.fuzzy_loss(logits, logic, given), literal.fuzzy_loss(logits, logic, given))


def test_a_comparison_of_fractional_truths_is_true_or_false():
    rules = ln.Rules("label a, b; given f; @1: at_least(1, f and a, b); @1: count(f and a, b) >= 1")
    assert_close(rules.violations(torch.tensor([1, 0]), {"f": 0.75}).tolist(), [0.25, 1.0])
    assert rules.semantic_loss(torch.tensor([50.0, -50.0]), {"f": 0.75}).item() == pytest.approx(1.25)
    many = ln.Rules("label x[9]; given f[9]; few @1: count(f[i] and x[i] for i) <= 2")
    assert many.violations(torch.ones(9, dtype=torch.long), {"f": 1}).item() == 1
    with pytest.raises(ln.RuleError, match='"few" .* 0 or 1'):
        many.semantic_loss(torch.zeros(9), {"f": 0.5})


def test_a_mean_over_the_sequence_can_be_compared():
    rules = ln.Rules("label a[*]; most: mean(a) >= 0.5")
    assert rules.check(torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0]])[..., None]).tolist() == [[True], [False]]
    assert rules.dl2_loss(torch.full((1, 4, 1), 0.2), from_logits=False).item() == pytest.approx(0.3)
    with pytest.raises(ln.RuleError, match='"most": it compares a mean'):
        rules.predict(torch.zeros(1, 4, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label x[3]; at_most(1, x[1], x[2], x[3])", r'x\[3\] is outside "x", .* x\[0\] to x\[2\].* "x\[3\]\?"'),
        ("label x[3]; forall i: x[i] -> x[i+1]", r'i = 2, x\[3\] .* "i in 0..1", or write "x\[i \+ 1\]\?" for false'),
        ("label x[5]; forall i: x[i-1] and x[i+1] -> x[i]", '"i in 1..3"'),
        ("label x[3]; x[-1]", r"x\[-1\] is outside"),
        ("class c[2, 3]: u, v; forall r, k: c[r, k] = c[r, k+1]", r'c\[0, 3\] .* 0 to 2.* "k in 0..1"'),
        ("label a; given g[2]; g[2] -> a", r"g\[2\] is outside"),
        ("number y[4]; forall i, j: y[i] <= y[i + j]", r'"0 <= i \+ j < 4 -> ..."'),
        ("label x[*, 2]; forall t: x[t, 2]", r"x\[t, 2\] is outside"),
    ],
)
def test_an_index_outside_its_array_is_refused(text, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules(text)


@pytest.mark.parametrize(
    "rule",
    ["forall i: i < 2 -> x[i] -> x[i+1]", "forall i: i > 0 and x[i-1] -> x[i]", "forall i: i = 0 or x[i-1] <= x[i]"],
)
def test_a_fixed_condition_may_keep_an_index_inside(rule):
    assert ln.Rules(f"label x[3]; {rule}").check(bits(3))[:, 0].tolist() == [x == sorted(x) for x in bits(3).tolist()]


# What version 1 of the saved format meant, at x = (1, 0, 1), c = (u, v), with the rows of m all true.
@pytest.mark.parametrize(
    ("rule", "violations"),
    [
        ("forall i: x[i] -> x[i+1]", 2),
        ("at_most(1, x[1], x[2], x[3])", 0),
        ("forall i: x[i] + x[i+1] <= 1", 1),
        ("forall i: sum(x[i], x[i+1]) <= 1", 0),
        ("forall i: max(x[i+k] for k in 0..1) = 1", 1),
        ("forall i: x[i+1] != 2", 0),
        ("forall i: x[i+1] in {0, 1}", 1),
        ("forall i: p(x[i-1]) <= 1", 1),
        ("forall r: min(m[r+1]) >= 0", 1),
        ("forall i: c[i+1] != u", 0),
    ],
)
def test_migrated_rules_keep_their_meaning_and_names(rule, violations):
    text = f"label x[3], m[2, 2]\nclass c[2]: u, v\n@ 1: {rule}\n"
    rules = ln.Rules(migrate_rules(text))
    assert rules.names == [parse(text).rules[0].title]
    for again in rules, ln.Rules(str(rules)), pickle.loads(pickle.dumps(rules)):
        assert again.violations(torch.tensor([1, 0, 1, 1, 1, 1, 1, 0, 1])).item() == violations


def test_rules_that_stay_inside_need_no_migration():
    text = "label x[3]  # as typed\nforall i in 1..2: x[i] or x[i-1]"
    assert migrate_rules(text) == text


@pytest.mark.parametrize(
    "date",
    ["2023-06-01", "2023/6/1", "6/1/2023", "01.06.2023", "1-6-23", "2023-06", "2023 - 06 - 01", "2023-06-01T12:00"],
)
def test_a_date_is_not_arithmetic(date):
    with pytest.raises(ln.RuleError, match="line 1, column 33: .* looks like a date"):
        ln.Rules(f"label a; given signup; signup < {date} -> a")


def test_what_only_looks_like_a_date_is_accepted():
    text = (
        'class c: "2023-06-01", x2023; given g  # 2023-06-01\ng < 2023 - 6 - 1 or g < 1/2000 or g in 1..12 -> c = x2023'
    )
    assert ln.Rules(text).predict(torch.zeros(2), {"g": 2015}) == 1


@pytest.mark.parametrize("rule", ["y = k", "y < k", "y != k", "y in k..49000", "y not in {k, 7..k}", "2 * y + 1 >= k"])
def test_a_class_atom_costs_the_same_for_any_size(rule):
    groundings, steps = grounded(f"class y: 0..49999; forall k in 100..199: {rule}")
    atoms = [node for node in ir.walk(g.node for g in groundings) if isinstance(node, ir.Atom)]
    assert steps < 2_000 and len(atoms) >= 50 and all(len(atom.values.ranges) == 1 for atom in atoms)


def test_value_sets_match_sets():
    for chosen in bits(5).tolist():
        members = [position for position in range(5) if chosen[position]]
        values = ValueSet.of(reversed(members))
        assert list(values) == members == [position for position in range(-1, 6) if position in values]
        assert list(values.complement(5)) == [position for position in range(5) if position not in members]
        assert values.mask() == sum(1 << position for position in members) and len(values) == len(members)


def test_a_sum_against_a_given_is_one_node():
    text = "class d[2]: 0..9; label x[3]; given s; 10 * d[0] + d[1] = s; 5000 * x[0] + 301 * x[1] + x[2] <= s"
    (digits, budget), _ = grounded(text)
    assert isinstance(digits.node, ir.GivenCount) and len(digits.node.operands) == 18
    assert isinstance(budget.node, ir.GivenCount) and budget.node.weights == (5000, 301, 1)
    assert digits.outputs == (0, 1) and budget.outputs == (2, 3, 4) and budget.givens == (0,)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_given_bound_is_compared_in_its_own_precision(dtype):
    rules = ln.Rules("label x[9]; given most; @1: 0.1 * count(x) <= most; @1: 0.1 * count(x) < most")
    y = torch.ones(9, 9, dtype=torch.long).tril()
    most = torch.tensor([k / 10 for k in range(1, 10)], dtype=dtype)
    assert rules.check(y, {"most": most}).tolist() == [[True, False]] * 9
    assert rules.check(y[:2], {"most": [math.inf, -math.inf]}).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize(
    "rule",
    [
        "forall i in 0..79, j in i+1..79: q[i] != q[j]",
        "forall i, j: i != j -> not q[i] = q[j]",
        "all(q[i] != q[j] for i, j if i < j)",
    ],
)
def test_a_large_permutation_is_grounded_value_by_value(rule):
    groundings, _ = grounded(f"class q[80]: 1..80; {rule}")
    assert len(groundings) == 80
    for value, grounding in enumerate(groundings):
        assert grounding.outputs == tuple(range(80)) and (grounding.node.least, grounding.node.most) == (-math.inf, 1)
        assert all(list(atom.values) == [value] for atom in grounding.node.args)


def test_other_equalities_of_large_classes_are_read_as_written():
    text = "class q[3]: 0..39; @: q[0] != q[1] and (q[1] = q[2] or count(q[0] = q[2], q[0] < 1) = 2)"
    y = torch.randint(3, (100, 3), generator=torch.Generator().manual_seed(0))
    expected = [a != b and (b == c or a == c == 0) for a, b, c in y.tolist()]
    for header in "hard", "@ 1":
        assert ln.Rules(text.replace("@", header)).check(y)[:, 0].tolist() == expected


def test_a_function_of_a_long_count_has_one_case_for_each_total():
    rules = ln.Rules("label x[40]; abs(mean(x) - 0.5) <= 0.05")
    valid = sum(math.comb(40, k) for k in range(18, 23))
    assert rules.semantic_loss(torch.zeros(40)).item() == pytest.approx(-math.log(valid / 2**40), abs=1e-5)


def test_sums_past_a_limit_are_refused():
    with pytest.raises(ln.RuleError, match="Round its coefficients"):
        ln.Rules("label a, b, c; 1e300 * a + 1e-300 * b + c <= 1")
    with pytest.raises(ln.RuleError, match="Product logic .* 100,000"):
        ln.Rules("label a, b; number y; given g; 100001 * a + b <= g").fuzzy_loss(torch.zeros(3), "product", {"g": 1})


def test_a_syntax_error_advises_on_its_own_statement():
    with pytest.raises(ln.RuleError, match=r'"\$" here.\n  label a; a \$ a\n {13}\^'):
        ln.Rules("label a; a $ a")
