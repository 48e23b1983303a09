"""`let`, `last`, `%`, `xor` and filters, and the names that they must leave alone."""

import itertools
import math

import pytest
import torch

import logicnet as ln

BITS = torch.tensor(list(itertools.product((0, 1), repeat=4)))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("let k = 2; let n = k * k - 2; at_most(k, x[i] for i in 0..n)", "at_most(2, x)"),
        ("let either = a or x[0]; not either", "not a and not x[0]"),
        ("let ends = {x[0], x[last]}; exactly(1, ends)", "x[0] xor x[2]"),
        ("let next(i) = x[i + 1]?; forall i in 0..2: x[i] -> next(i)", "forall i: x[i] -> x[i + 1]?"),
        ("let w = [3, 5, 2]; sum(w[i] * x[i] for i) <= 5", "3 * x[0] + 5 * x[1] + 2 * x[2] <= 5"),
        ("let w = [[0, 1], [1, 2]]; forall i: x[w[i, 0]] -> x[w[i][1]]", "forall i in 0..1: x[i] -> x[i + 1]"),
        ("let w = [i * i for i in 0..2]; forall i: i > 0 -> x[i] >= w[i - 1]", "x[2]"),
        ("let rising(v) = forall i in 0..1: v[i] -> v[i + 1]; rising(x)", "forall i in 0..1: x[i] -> x[i + 1]"),
        (
            "let pairs = {(0, 1), (2, 0)}; forall e in pairs: x[e[0]] -> x[e[1]]",
            "forall (i, j) in {(0, 1), (2, 0)}: x[i] -> x[j]",
        ),
        # Neither a variable of the definition nor one of the rule hides what the other means by a name.
        ("let alone(i) = forall j if j != i: not x[j]; exists j in 0..2: x[j] and alone(j)", "exactly(1, x)"),
        ("let flag = a; forall a in x: a -> flag", "forall i: x[i] -> a"),
        ("let any_of(v) = exists a in x: a and v; any_of(a)", "a and any(x)"),
        ("forall i, j if i < j: not (x[i] and x[j])", "forall i, j: i < j -> not (x[i] and x[j])"),
        ("forall u, v in x if u != v: not (u and v)", "forall i, j if i != j: not (x[i] and x[j])"),
        ("forall u in {a, x} if not u = a: u", "forall i: x[i]"),
        ("forall i if x[i]: a", "forall i: x[i] -> a"),
        ("exists i if i % 2 = 0: x[i]", "x[0] or x[2]"),
        ("a xor x[0] xor x[1] xor x[2]", "(a + count(x)) % 2 = 1"),
    ],
)
def test_a_rule_means_what_it_spells_out_to(text, plain):
    rules, expected = (ln.Rules(f"label a, x[3]; {each}") for each in (text, plain))
    assert torch.equal(rules.violations(BITS), expected.violations(BITS))
    assert ln.Rules(str(rules)) == rules


def test_definitions_give_sizes_values_and_names():
    rules = ln.Rules("let n = 2; let sizes = {S, M}; let pets = {cat, dog}; class c[n - 1]: sizes; label pets")
    assert rules.columns == ["c[0]=S", "c[0]=M", "cat", "dog"]


def test_quotes_tell_a_value_from_a_definition():
    rules = ln.Rules('class c: pet, wild; label a; let pet = a; pet -> c = "pet"')
    assert rules.check([[1, 1], [0, 1]]).flatten().tolist() == [False, True]
    assert ln.Rules(str(rules)) == rules


def test_last_follows_the_mask():
    rules = ln.Rules("class tag[*]: O, X; given g[*]; tag[last] = X; g[last] -> tag[last - 1] = X")
    mask = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 0]]).bool()
    given = {"g": [[1, 1, 1, 0], [0, 0, 1, 0]]}
    found = rules.predict(torch.tensor([1.0, 0]).expand(2, 4, 2), given, mask)
    assert found.tolist() == [[0, 0, 0, 1], [1, -100, 1, -100]]


@pytest.mark.parametrize(("size", "digits"), [(3, 3), (16, 16), (100, 100), ("*", 16)])
def test_a_check_digit_is_exact(size, digits):
    rules = ln.Rules(f"class d[{size}]: 0..9; sum(d[i] for i) % 10 = 3")
    logits = torch.randn(digits, 10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    remainders = torch.eye(10, dtype=torch.float64)[0]
    for digit in logits.softmax(-1):
        remainders = sum(chance * remainders.roll(value) for value, chance in enumerate(digit))
    loss = rules.semantic_loss(logits if size == "*" else logits.flatten())
    assert rules.exact and loss.item() == pytest.approx(-math.log(remainders[3]))


@pytest.mark.parametrize(
    "word", ["let", "hidden", "xor", "last", "table", "text", "date", "contains", "missing", "path", "year", "category"]
)
def test_a_new_word_still_serves_as_a_name(word):
    texts = [
        "label NAME, b; NAME -> b; NAME: b or NAME; not NAME",
        "given NAME; label b; NAME = 1 -> b; NAME in {0, 1}; NAME and b or not NAME",
        "class NAME: NAME_, b; class c: b, NAME; c = NAME; NAME != b",
        "label NAME[2]; forall i: NAME[i]; NAME @ 2: exists i: NAME [i]",
        "label x[*]; forall NAME: x[NAME] -> x[NAME - 1]",
    ]
    for text in texts:
        rules, expected = (ln.Rules(text.replace("NAME", name)) for name in (word, "plain"))
        assert ln.Rules(str(rules)) == rules
        assert [repr(each.node) for each in rules.groundings] == [repr(each.node) for each in expected.groundings]


def chain(first, step, length):
    return "\n".join([first, *(step.format(new=f"d{n + 1}", old=f"d{n}") for n in range(length))])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("let p = a or q\nlet q = not p", 'line 2, column 5: "p" is defined by itself: p uses q uses p'),
        ("let f(x) = f(x)", "line 2, column 5: .* by itself"),
        ("let p = a\nlet p = a", "line 3, column 5: .* defined twice"),
        ("let a = 1", "line 2, column 5: .* both declared and defined"),
        ("let p < a", 'line 2, column 7: a definition reads "let p = ..."'),
        ("let p = dog\np", 'line 2, column 9: in rule "p", "dog" is not declared'),
        ("let pet = a\npets", 'Did you mean "pet"'),
        ("let f(x) = x\nf(a, a)", 'line 3, column 1: .* defined as "f\\(x\\)"'),
        ("let w = [1, 2]\na < w[2]", "line 3, column 5: .* run from 0 to 1"),
        ("label s[*]\ns[-1]", 'line 3, column 1: .* write "s\\[last\\]"'),
        ("label s[*, 2]\ns[-2, 1]", 'write "s\\[last - 1, 1\\]"'),
        ("forall u, v in {a} if u < v: a", "would compare their values"),
        ("a % 0 = 1", "divides by zero"),
        ("forall (i, j) in {1, 2}: a", "tuples of 2 items"),
        (chain("let d0 = a", "let {new} = {old} and {old}", 40) + "\nd40", "more than 2,000,000 terms"),
        (chain("let d0(x) = x", "let {new}(x) = {old}({old}(x))", 30) + "\nd30(a)", "more than 2,000,000 terms"),
        (chain("let d0(x) = x", "let {new}(x) = {old}({old}(x))", 12) + "\nd12(a)", "more than 100 deep"),
        (chain("let d0 = a", "let {new} = {old}", 2000), "line 102, column 5: .* more than 100 deep"),
        ("given g?\n" + " <-> (".join(f"(g > {n} and a)" for n in range(30)) + ")" * 29, "more than 2,000,000 terms"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_are_refused_with_their_place(text, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules(f"label a\n{text}")
