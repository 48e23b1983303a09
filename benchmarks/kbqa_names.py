"""Finding the topic of MetaQA's test questions without their brackets, and refusing when the graph lacks it.

python benchmarks/kbqa_names.py DATA
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from kbqa_data import load

from logicnet.cli.output import print_table
from logicnet.kbqa import KnowledgeGraph, Question
from logicnet.kbqa.linking import link
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.readers.triples import read_triples
from logicnet.kbqa.wording import learn_wording

BRACKETS = re.compile(r"\[(.*)\]")


def topics(names, text, wording):
    try:
        linked = link(names, Question(text), wording)
    except LinkFailure:
        return set()
    if len(linked.named) > wording.most:  # which a model declines as not understood
        return set()
    return {names.graph.entities[topic] for topic in linked.topics}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds metaqa/")
    split = load(parser.parse_args().data, "metaqa-3")
    triples, texts = read_triples(split.graph), [question.text for question in split.test[:1000]]
    meant = [BRACKETS.search(text)[1] for text in texts]
    gone = {name.lower() for name in meant}
    renamed = [f"removed{at}" if name.lower() in gone else name for at, name in enumerate(triples.entities)]
    whole, lacking = (
        EntityIndex(KnowledgeGraph(triples)),
        EntityIndex(KnowledgeGraph(replace(triples, entities=renamed))),
    )
    wording, rows = learn_wording(whole, split.train, near=lambda *_: False), []
    bare = [BRACKETS.sub(r"\1", text) for text in texts]
    for form, some in ("brackets", texts), ("no brackets", bare), ("lower case", [text.lower() for text in bare]):
        found = sum(name in topics(whole, text, wording) for name, text in zip(meant, some, strict=True))
        refused = sum(not topics(lacking, text, wording) for text in some)
        rows.append({"of 1,000 questions": form, "topic found": found, "refused without it": refused})
    print_table(rows)


if __name__ == "__main__":
    main()
