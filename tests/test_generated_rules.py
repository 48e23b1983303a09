"""The generator of rules reaches every form of the language, and every query agrees with the oracle on it."""

from collections import Counter
from functools import cache
from typing import get_args

import pytest
import torch
from oracle_queries import agree, case_of

import logicnet as ln
from logicnet.evaluation.comparisons import lower_comparisons
from logicnet.language import ast, ir, parser
from logicnet.language.grounder import FUNCTIONS, ground
from logicnet.language.lark_utils import grammar
from logicnet.language.layout import Layout

SEEDS = range(64)
outcome = cache(lambda seed: agree(seed, everything=False))


def test_the_generator_reaches_every_form():
    lark = grammar(parser._GRAMMAR)
    forms, terminals, functions, nodes = set(), set(), set(), set()
    for seed in range(240):
        text = case_of(seed)[1].text
        reader = lark.parse_interactive(parser._mark_statements(parser._without_tables(text)[0]))
        terminals.update(token.type for token in reader.iter_parse())
        forms.update(str(tree.data) for tree in reader.feed_eof().iter_subtrees())
        document = parser.parse(text)
        parts = [part for each in (*document.rules, *document.definitions) for part in ast.subexpressions(each.body)]
        functions.update(part.function for part in parts if isinstance(part, ast.CallExpr))
        layout = Layout(document.declarations)
        groundings = ground(document, layout)
        groundings += lower_comparisons(layout, document.rules, groundings)
        nodes.update(map(type, ir.walk(grounding.node for grounding in groundings)))

    def makes_a_tree(rule):
        inlined = rule.origin.name.startswith("_") or (rule.options.expand1 and len(rule.expansion) == 1)
        bracketed = rule.options.expand1 and rule.expansion[0].name == "LPAR"
        return rule.alias or not (inlined or bracketed or "___" in rule.origin.name)

    assert forms >= {str(rule.alias or rule.origin.name) for rule in lark.rules if makes_a_tree(rule)}
    # tests/teachers/test_expanded.py hides some outputs of these cases.
    assert terminals | {"HIDDEN"} == {terminal.name for terminal in lark.terminals} - set(lark.ignore_tokens)
    assert functions >= set(FUNCTIONS)
    # The grounder leaves no class value, and only the compiler shifts.
    assert nodes == set(get_args(ir.Node)) - {ir.ClassValue, ir.Shifted}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_query_agrees_with_the_oracle(seed):
    assert outcome(seed)


def test_most_cases_are_satisfiable():
    ran = Counter(query for seed in SEEDS for query in outcome(seed))
    served = ran["teacher, auto"] + ran["teacher, torch"]
    assert served >= 9 * (ran["unsatisfiable"] + ran["unsatisfiable row"] + ran["past the budget"])
    assert min(ran["fuzzy"], ran["dl2"], ran["project"], served) >= 4


def test_a_count_against_a_given_adds_nothing_for_a_position_off_the_end():
    rules = ln.Rules("""class c[*]: red, green, blue
                        given most
                        forall t: at_most(most, c[t-1] = red, c[t-1] in {green, blue}, c[t] = red)""")
    only_red = torch.tensor([[[200.0, -200, -200]]])
    assert rules.check([[0]], {"most": [1]}).all()
    assert rules.fuzzy_loss(only_red, given={"most": [1]}) == 0
    assert rules.fuzzy_loss(only_red, given={"most": [0]}) == 1


@pytest.mark.parametrize("rule", ["a + b = s", "not a - 2 * b = s", "a + b < s"])
def test_projected_probabilities_of_two_classes_pass_check(rule):
    rules = ln.Rules(f"class a, b: 0..2\ngiven s\n{rule}")
    logits = 3 * torch.randn(40, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    given = {"s": torch.arange(40) % 2 + 1}
    assert rules.check(rules.project(rules.probabilities(logits), given), given).all()


def test_probabilities_that_are_projected_out_of_a_table_pass_check():
    rules = ln.Rules("class a, b: 0..2; (a, b) not in {(0, 0), (1, 2)}")
    values = torch.tensor([[0.9, 0.1, 0, 0.9, 0.1, 0], [0, 0.8, 0.2, 0.1, 0, 0.9]], dtype=torch.float64)
    assert not rules.check(values).any()
    assert rules.check(rules.project(values)).all()


def test_a_leading_plus_prints_and_parses_back():
    rules = ln.Rules("label a, b, c; +(a - b) + c <= 1")
    assert ln.Rules(str(rules)) == rules
