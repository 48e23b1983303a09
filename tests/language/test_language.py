import itertools
import random
import unicodedata

import pytest
import torch
from oracle import random_case

import logicnet as ln

BITS = torch.tensor(list(itertools.product((0, 1), repeat=3)))


def truths(rule):
    return ln.Rules(f"label a, b, c\n@ 1: {rule}").check(BITS)[:, 0].tolist()


@pytest.mark.parametrize(
    ("rule", "meaning"),
    [
        ("a or b and c", lambda a, b, c: a or (b and c)),
        ("not a and b", lambda a, b, c: not a and b),
        ("a -> b -> c", lambda a, b, c: not a or not b or c),
        ("a or b -> c <-> a", lambda a, b, c: (not (a or b) or c) == a),
        ("not not a", lambda a, b, c: a),
        ("a - b - c = -1", lambda a, b, c: a - b - c == -1),
        ("a - b + 1 > c * 2", lambda a, b, c: a - b + 1 > c * 2),
        ("a * b = c", lambda a, b, c: a * b == c),
        ("0.1 * a + 0.2 * b = 0.3 * c", lambda a, b, c: a == b == c),
        ("1 <= count(a, b, c) < 3", lambda a, b, c: 1 <= a + b + c < 3),
        ("a AND !b | ~c => c", lambda a, b, c: not (a and not b or not c) or c),
        ("¬a ∧ b ∨ c → a ↔ b ≥ c", lambda a, b, c: (not (not a and b or c) or a) == (b >= c)),
        ("exactly(1, [a, b]) && at_most(0, c)", lambda a, b, c: a != b and not c),
        ("forall x in {a, b}: x -> c", lambda a, b, c: c or not (a or b)),
        ("a -> exists x in {b, c}: not x", lambda a, b, c: not (a and b and c)),
        ("all() and not any() and (forall i in 1..0: false)", lambda a, b, c: True),
    ],
)
def test_meaning(rule, meaning):
    assert truths(rule) == [bool(meaning(*bits)) for bits in BITS.tolist()]


def test_indices_off_either_end_are_false():
    rules = ln.Rules(
        "label x[2]\nclass c[2]: u, v\n@ 1: x[-1]? or x[2]? or c[2]? = u\nc[-1]? != u\n@ 1: forall i: x[i+1]?"
    )
    assert rules.violations(torch.tensor([1, 1, 0, 0])).tolist() == [1, 0, 1]


def test_columns_and_unknown_outputs():
    rules = ln.Rules('label "a b", e[2, 1]\nclass label: small, 2\n"a b" -> e[1][0] or label = 2')
    assert rules.columns == ["a b", "e[0,0]", "e[1,0]", "label=small", "label=2"] and rules.width == 5
    assert rules.check(torch.tensor([[1, -100, 0, 0], [1, 0, -100, 0], [-100, 0, 0, 0]])).tolist() == [[0], [1], [1]]


def test_text_as_people_save_it():
    clean = ln.Rules("label café, 鳥, पक्षी\nr @ 2: café -> (鳥 or पक्षी)")
    typed = '\ufeff# notes "\r\nLabel\tcafé, 鳥,पक्षी  # why (\r\n\r\n“r”@2.0 :café\xa0=>(鳥 OR\r\n पक्षी);'
    assert ln.Rules(unicodedata.normalize("NFD", typed)) == clean


@pytest.mark.parametrize("seed", range(20))
def test_printing_parses_back(seed):
    from logicnet.language.parser import parse

    document = parse(random_case(seed, seed % 2).text)
    assert parse(str(document)) == document


def test_awkward_names_survive_printing():
    names = ['a "b"', "back\\slash", "and", "#1", "two\nlines", "true", "1", "x[0]", "\x1e", "(;"]
    rules = ln.Rules.hierarchy(zip(names[1:], names, strict=False), labels=names)
    assert ln.Rules(str(rules)) == rules and rules.columns == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "label dog, pet\npets: pet -> dgo",
            'line 2, column 14: in rule "pets", "dgo" is not declared. Did you mean "dog"',
        ),
        ("class size: small, large\nsize = smal", 'line 2, column 8: .* not a value of "size". Did you mean "small"'),
        ("class n: 1..3\nn = 4", '"4" is not a value of "n"'),
        ("class n: 1..3\nn", "compare it with a value"),
        ("label a\na and", "line 2, column 6: it stops before"),
        ("label a\n(a and\na", 'line 2, column 1: this "\\(" is never closed'),
        ("label a\na $ a", 'did not expect "\\$"'),
        ("label a, a", "declared twice"),
        ("label a\nr: a\nr: a", "same name"),
        ("label a\n@ -1: a", "cannot be negative"),
        ("label a[2]\na", "stands for several"),
        ("label a[2]\natmost(1, a)", 'Did you mean "at_most"'),
        ("label a, b, c\nat_most(a, b, c)", "takes a whole number first"),
        ("label a\ngiven g\ng + 1", "is a number where a truth"),
        ("label a[*]\nforall t, s: a[t] -> a[s]", "two free positions"),
        ("label a[*]\nforall t: a[t] -> exists s: a[s] and a[t+1]", "two free positions"),
        ("# nothing", "declare no output"),
        ("label a\n" + "(" * 5000 + "a" + ")" * 5000, "more than 100 deep"),
        ("label a\n" + "not " * 5000 + "a", "more than 100 deep"),
        ("label a\nforall i in 0..99999999999: a", "more than 2,000,000 terms"),
        ("label a\nforall i in 0..9999, j in 0..9999, k in 0..9999: a", "more than 2,000,000 terms"),
        ("label a[100000, 100000]", "limit of 200,000 columns"),
    ],
    ids=lambda value: value[:40],
)
def test_errors_name_the_place(text, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules(text)


def test_rules_at_the_nesting_limit_work():
    rules = ln.Rules("label x[99]\n" + " <-> (".join(f"x[{i}]" for i in range(99)) + ")" * 98)
    assert rules.semantic_loss(torch.zeros(99)).item() == pytest.approx(0.693147, abs=1e-4)


def test_mangled_text_raises_only_rule_errors():
    rng, refused = random.Random(0), 0
    for seed in range(400):
        words = (
            random_case(seed, seed % 2).text.replace("(", " ( ").replace(")", " ) ").replace("\n", " \n ").split(" ")
        )
        words[rng.randrange(len(words))] = rng.choice([*words, "p(a)", "1e999", "{}", "sum(a)", "t", "0..2", "/", '""'])
        try:
            ln.Rules(" ".join(words), budget=20_000)
        except ln.RuleError:
            refused += 1
    assert 200 < refused < 400


def test_hierarchies():
    rules = ln.Rules.hierarchy(
        [("cat", "pet"), ("cat", "feline"), ("lion", "feline")], ["pet", "feline", "cat", "lion", "x"]
    )
    assert rules.predict(torch.tensor([-1.0, -1, 5, -1, 1])).tolist() == [1, 1, 1, 0, 1]
    with pytest.raises(ln.RuleError, match="cycle"):
        ln.Rules.hierarchy([("a", "b"), ("b", "a")])
    with pytest.raises(ln.RuleError, match='Did you mean "cat"'):
        ln.Rules.hierarchy([("cats", "pet")], ["cat", "pet"])


def test_dimacs(tmp_path):
    path = tmp_path / "rules.txt"
    path.write_text("c two clauses\np cnf 3 2\n1 -2\n0 2 0\n%\n0\n")
    rules = ln.Rules.load(path)
    assert rules.columns == ["x1", "x2", "x3"] and rules.predict(-torch.ones(3)).tolist() == [1, 1, 0]
    for text, message in (("p cnf 2 1\n1 3 0", "line 2: variable 3"), ("p cnf 2 2\n1 0", "declares 2 clauses")):
        path.write_text(text)
        with pytest.raises(ln.RuleError, match=message):
            ln.Rules.load(path)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("a <-> " * 2000 + "?", "nested more than 100 deep"),  # before the parser reaches the last fault
        ("!" * 1_000_000 + "a", "nested more than 100 deep"),
        ('"\\' * 100_000, "line 2, column 1: this quotation mark is never closed"),
        ("forall i in 0..9999, v in {" + "a, " * 9999 + "}: v", "more than 2,000,000 terms"),
    ],
    ids=["chain", "nesting", "quotation marks", "combinations"],
)
def test_huge_faults_are_refused_before_the_work(rule, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules(f"label a\n{rule}")
