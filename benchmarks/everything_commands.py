"""The commands that everything.py times, in groups, each with the function that writes its files."""

import shlex
from pathlib import Path

import everything_inputs as inputs
import numpy as np


def tables(folder: Path, large: bool) -> None:
    import pandas as pd

    rows, size = (30_000, 60) if large else (200, 20)
    features, targets = inputs.labelled(rows, size)
    labels = [f"x[{i}]" for i in range(size)]
    table = pd.DataFrame(features).add_prefix("f").join(pd.DataFrame(targets, columns=[*labels, "kind"]))
    scores = pd.DataFrame(np.random.default_rng(0).random((rows, size)), columns=labels)
    scores = scores.assign(**{f"kind={k}": 1 / 6 for k in range(6)})
    for name, frame in ("table", table), ("scores", scores):
        frame.assign(hint=features[:, 0] > 1).to_csv(folder / f"{name}.csv", index=False, float_format="%.5f")
    (folder / "table.rules").write_text(inputs.catalogue(size))


def loans(folder: Path, large: bool) -> None:
    inputs.loans(50_000 if large else 500).to_csv(folder / "loans.csv", index=False)
    (folder / "desk.rules").write_text(inputs.LOAN_DESK)


def messages(folder: Path, large: bool) -> None:
    (folder / "messages.csv").write_text("\n".join(["text", *inputs.messages(100_000 if large else 500)[0]]))
    (folder / "keywords.rules").write_text(inputs.KEYWORDS)


def products(folder: Path, large: bool) -> None:
    rows, size = (10_000, 400) if large else (300, 12)
    paths = ["n0"]
    for child, parent in enumerate(inputs.parents(size)[1:], 1):
        paths.append(f"{paths[parent]} > n{child}")
    random = np.random.default_rng(0)
    chosen = random.integers(size, size=rows)
    features = random.normal(size=(size, 8))[chosen] + random.normal(size=(rows, 8)) / 2
    lines = [",".join([*(f"{x:.3f}" for x in row), paths[at]]) for row, at in zip(features, chosen, strict=True)]
    (folder / "products.csv").write_text("\n".join(["a,b,c,d,e,f,g,h,category", *lines]))
    (folder / "taxonomy.txt").write_text("\n".join(paths))


def sentences(folder: Path, large: bool) -> None:
    random, lines = np.random.default_rng(0), []
    for words in random.zipf(1.3, (3000 if large else 50, 15)) % 5000:
        lines += [f"w{word} {inputs.TAGS[1 + 2 * (word % 6)] if word % 5 == 0 else 'O'}" for word in words] + [""]
    (folder / "text.conll").write_text("\n".join(lines))


def recordings(folder: Path, large: bool) -> None:
    walks, kinds = inputs.signals(*((2000, 200) if large else (60, 40)))
    np.savez(folder / "walks.npz", X=walks, y=kinds)
    samples = inputs.signals(1, 1_000_000 if large else 300)[0][0].T
    np.savetxt(folder / "drive.csv", samples, "%.4f", ",", header="x,y", comments="")


def facts(folder: Path, large: bool) -> None:
    triples, questions = inputs.knowledge(200_000 if large else 150)
    (folder / "graph.tsv").write_text("".join("\t".join(triple) + "\n" for triple in triples))
    (folder / "questions.txt").write_text("".join(f"{text}\t{answers[0]}\n" for text, answers in questions))


def network(folder: Path, large: bool) -> None:
    x, edges, y = inputs.graph(50_000 if large else 200)
    np.savez(folder / "nodes.npz", x=x, edge_index=edges, y=y)


def _lines(**lines: str) -> dict[str, list[str]]:
    return {f"logicnet {name.replace('_', ' ')}": shlex.split(line) for name, line in lines.items()}


STARTS = {
    "import torch": ["-c", "import torch"],
    "import logicnet": ["-c", "import logicnet"],
    "logicnet --help": ["-m", "logicnet", "--help"],
    "a script's first loss": [
        "-c",
        "import torch, logicnet as ln\n"
        "ln.Rules('label a, b\\na -> b').semantic_loss(torch.zeros(4, 2, requires_grad=True)).backward()",
    ],
    "logicnet demo": ["-m", "logicnet", "demo"],
    "logicnet kbqa example": ["-m", "logicnet", "kbqa", "example", "labs"],
}
GROUPS = [
    (
        tables,
        _lines(
            check="check table.csv --rules table.rules",
            repair="repair scores.csv --rules table.rules --out repaired.csv",
            fit="fit table.csv --rules table.rules --out model --epochs 3",
            predict="predict model table.csv --out answers.csv",
            report="report model --data table.csv --out report.html",
        ),
    ),
    (
        loans,
        _lines(
            check_loans="check loans.csv --rules desk.rules",
            suggest="suggest loans.csv --target approved review --out found.rules --force",
            fit_one_target="fit loans.csv --target approved --ignore review --ignore note --out approver",
            fit_loans="fit loans.csv --rules desk.rules --out desk",
            predict_loans="predict desk loans.csv --out decisions.csv",
        ),
    ),
    (messages, _lines(fit_no_labels="fit messages.csv --rules keywords.rules --out sorter")),
    (
        products,
        _lines(fit_taxonomy="fit products.csv --rules taxonomy.txt --target category --out shelver --epochs 3"),
    ),
    (
        sentences,
        _lines(
            check_CoNLL="check text.conll --scheme bio",
            fit_CoNLL="fit text.conll --scheme bio --out tagger --epochs 1",
            predict_CoNLL="predict tagger text.conll --out tagged.conll",
        ),
    ),
    (
        recordings,
        _lines(
            stl_check="stl check drive.csv --formula 'always(x > 1 -> eventually[0,25](y < 0))'",
            stl_fit="stl fit walks.npz --out formulas",
            stl_predict="stl predict formulas walks.npz --out kinds.csv",
        ),
    ),
    (
        facts,
        _lines(
            kbqa_fit="kbqa fit --graph graph.tsv --train questions.txt --out answerer --steps 40",
            kbqa_ask="kbqa ask answerer 'who wrote Book 7?'",
            kbqa_eval="kbqa eval answerer questions.txt",
        ),
    ),
    (
        network,
        _lines(cyfa_fit="cyfa fit nodes.npz --out nodes", cyfa_predict="cyfa predict nodes nodes.npz --out nodes.csv"),
    ),
]
