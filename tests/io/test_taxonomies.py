"""Taxonomy files in each form, and the rules for a single path against a search of the graph."""

import itertools
import os
import random
import re
from contextlib import suppress

import pytest
import torch
from fuzzing import damaged_bytes, damaged_text

import logicnet as ln
from logicnet.io import taxonomies
from logicnet.language.taxonomy import Taxonomy
from logicnet.rule_files import read_rules

PETS = {("cat", "pet"), ("dog", "pet"), ("tabby", "cat")}
PATHS = {("Toys > Kites", "Toys"), ("Home > Pots, Pans", "Home"), ("Toys > Kites > Box", "Toys > Kites")}
OBO = """format-version: 1.4

[Term]
id: pet

[Term]
id: cat
name: house cat
alt_id: moggy
is_a: pet ! a comment

[Term]
id: dog
relationship: part_of pet
relationship: regulates cat

[Term]
id: tabby
is_a: moggy {source="x"}

[Term]
id: dodo
is_a: pet
is_obsolete: true

[Typedef]
id: part_of
is_a: overlaps
"""


def edges(path):
    document = read_rules(path).document
    taxonomy = Taxonomy.in_rules(document, [declaration.name for declaration in document.declarations])
    return {
        (label, taxonomy.labels[p])
        for label, parents in zip(taxonomy.labels, taxonomy.parents, strict=True)
        for p in parents
    }


FORMS = [
    ("t.csv", "child,parent\npet,\ncat,pet\ndog,Pet\ntabby,cat\n", PETS),
    ("t.csv", "Parent;Child\npet;cat\npet;dog\ncat;tabby\n", PETS),
    ("t.txt", "parent\tchild\npet\tcat\npet\tdog\ncat\ttabby\n", PETS),
    ("t.csv", "id,name,parent\n1,pet,NULL\n2,cat,pet\n3,dog,pet\n4,tabby,cat\n", PETS),
    ("t.csv", "id,name,parent_id\n1,pet,\n2,cat,1.0\n3,dog,1.0\n", {("2", "1"), ("3", "1")}),
    ("t.json", '[{"id": "a", "parents": []}, {"id": "b", "parents": ["a", "c"]}]', {("b", "a"), ("b", "c")}),
    ("t.obo", OBO, PETS),
    ("ontology.txt", OBO, PETS),
    ("t.txt", "# v1\n7 - Toys\n8 - Toys > Kites\n9 - toys>Kites  > Box\n\n3 - Home > Pots, Pans\n", PATHS),
    ("t.csv", 'id,path\n1,Toys > Kites > Box\n2,"Home > Pots, Pans"\n', PATHS),
    ("t.csv", 'level 1,level 2,level 3\nToys,Kites,Box\nHome,"Pots, Pans",\n', PATHS),
    ("t.csv", 'L3,L2,L1\nBox,Kites,Toys\n,"Pots, Pans",Home\n', PATHS),
    ("t.csv", 'lvl0,lvl1,lvl2\nToys,Toys > Kites,Toys > Kites > Box\nHome,"Home > Pots, Pans",\n', PATHS),
    ("t.csv", "level 1,level 2\nTV,Screens >50 in\nTV,Arms\n", {("TV > Screens >50 in", "TV"), ("TV > Arms", "TV")}),
]


@pytest.mark.parametrize(("name", "text", "expected"), FORMS)
def test_each_form_gives_its_edges(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert edges(tmp_path / name) == expected


def test_a_damaged_file_is_refused_or_gives_rules_that_print_and_parse_back(tmp_path):
    draw = random.Random(0)
    runs = 150 * int(os.environ.get("FUZZ", 1))
    accepted = 0
    for _ in range(runs):
        name, text, _ = draw.choice(FORMS)
        by_token = damaged_text([text], draw).encode(errors="replace")
        (tmp_path / name).write_bytes(draw.choice([by_token, damaged_bytes(text.encode(), draw)]))
        rules = None
        with suppress(ln.InputError):
            rules = ln.Rules.load(tmp_path / name, single_path=draw.random() < 0.5)
        if rules is not None:
            assert ln.Rules(str(rules)) == rules
            accepted += 1
    assert 0.2 < accepted / runs < 0.9


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_LABELS", "MAX_CHARACTERS"])
def test_a_taxonomy_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(taxonomies, limit, 3)
    (tmp_path / "t.csv").write_text(FORMS[0][1])
    with pytest.raises(ln.InputError, match=" 3 .*, which is the limit"):
        ln.Rules.load(tmp_path / "t.csv")


def test_rules_with_comparisons_are_no_paths(tmp_path):
    (tmp_path / "r.txt").write_text("number high, low\nhigh > low\n")
    assert ln.Rules.load(tmp_path / "r.txt").names == ["high > low"]
    with pytest.raises(ln.InputError, match="is no taxonomy"):
        ln.Rules.load(tmp_path / "r.txt", single_path=True)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "child,parent\na,b\nx,a\nb,c\nc,a\n", "t.csv, line 5: closes a cycle through"),
        ("t.csv", "child,parent\na,\nb,b\n", 't.csv, line 3: "b" is its own parent'),
        ("t.obo", "[Term]\nid: a\nis_a: b\n[Term]\nid: b\nis_a: a\n", "t.obo, line 6: closes a cycle"),
        ("t.obo", "[Term]\nname: a\n", 't.obo, line 1: a term should have one "id:"'),
        ("t.txt", "Toys > Kites\nToys > > Box\n", "t.txt, line 2: the path"),
        ("t.txt", "Toys > Kites\n" + "a > " * 1001 + "b", "t.txt, line 2: a path passes 1,000 steps"),
        ("t.csv", "from,to\na,b\n", 'Head them "child" and "parent"'),
    ],
)
def test_a_fault_is_one_error_with_its_place(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ln.InputError, match=re.escape(message)):
        ln.Rules.load(tmp_path / name)


@pytest.mark.parametrize("seed", range(15))
def test_single_path_allows_just_the_paths_from_a_root_to_a_leaf(seed):
    draw = random.Random(seed)
    parents = {child: draw.sample(range(child), min(child, draw.choice([0, 1, 1, 2, 3]))) for child in range(8)}

    def paths_from(label):
        children = [child for child in parents if label in parents[child]]
        return [{label, *rest} for child in children for rest in paths_from(child)] or [{label}]

    paths = [path for root in parents if not parents[root] for path in paths_from(root)]
    graph = {f"n{child}": [f"n{parent}" for parent in above] for child, above in parents.items()}
    rules = ln.Rules.hierarchy(graph, list(graph), single_path=True)
    rows = torch.tensor(list(itertools.product([0, 1], repeat=8)))
    expected = [set(row.nonzero()[:, 0].tolist()) in paths for row in rows]
    assert rules.check(rows).all(1).tolist() == expected
    assert (rules.teacher(torch.zeros(256, 8)).log_prob(rows) > -torch.inf).tolist() == expected
    again = Taxonomy.in_rules(ln.Rules(str(rules)).document, list(graph))
    assert again.single_path and [set(each) for each in again.parents] == [set(each) for each in parents.values()]
