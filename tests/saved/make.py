"""Makes a saved model of each kind from generated data, with its answers: python tests/saved/make.py [NAME ...]

A folder that exists is left alone. Those stand for what users saved with earlier versions, so add new ones when the
format grows, and never make the old ones again.
"""

import contextlib
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from logicnet.cli.main import app

HERE = Path(__file__).parent
# The input that is kept, the command that fits, and the command that answers.
PREDICT = "predict model {data} --out {out}"
ASK = "kbqa ask model --questions {data} --out {out}"
CASES = {
    "table": ("rows.csv", "fit rows.csv --rules table.rules --ignore low --ignore high --epochs 5", PREDICT),
    "numbers": ("rows.csv", "fit rows.csv --rules numbers.rules --epochs 5", PREDICT),
    "local": ("rows.csv", "fit rows.csv --rules table.rules --weights local --epochs 5", PREDICT),
    "overrun": (
        "runs.csv",
        "fit runs.csv --rules overrun.rules --weights written --method conditional --epochs 5",
        PREDICT,
    ),
    "text": ("text.csv", "fit text.csv --rules text.rules --given has_but=has:but --epochs 5", PREDICT),
    "blend": ("rows.csv", "fit rows.csv --target wings --ignore z --no-refit --effort 0.1", PREDICT),
    "unlabelled": ("text.csv", "fit few.csv --rules votes.rules --epochs 5", PREDICT),
    "typed": ("loans.csv", "fit loans.csv --rules loans.rules --model network --epochs 5 --no-refit", PREDICT),
    "taxonomy": (
        "goods.csv",
        "fit goods.csv --rules goods.txt --target kind --single-path --model network --epochs 5 --no-refit",
        PREDICT,
    ),
    "tagger": ("tags.conll", "fit tags.conll --scheme bio --method conditional --epochs 10", PREDICT),
    "crf": ("tags.conll", "fit tags.conll --scheme bio --method crf --epochs 10", PREDICT),
    "intents": ("asks.conll", "fit asks.conll --scheme bio --rules asks.rules --method plain --epochs 10", PREDICT),
    "stl": ("runs.npz", "stl fit runs.npz --method search", "stl " + PREDICT),
    "bearing": ("rig", "stl fit rig/index.csv --features envelope", "stl predict model rig/index.csv --out {out}"),
    "slopes": ("ramps.ts", "stl fit ramps.ts --method both", "stl " + PREDICT),
    "kbqa": (
        "labs/test.txt",
        "kbqa fit --graph labs/graph.tsv --train labs/train.txt --steps 60 --width 16",
        ASK,
    ),
    "templates": ("asked.txt", "kbqa fit --graph towns.ttl --templates towns.tsv --steps 5 --width 8", ASK),
    "reworded": (
        "asked.txt",
        "kbqa fit --graph towns.ttl --templates towns.tsv --steps 5 --width 8 --encoder bert",
        ASK,
    ),
    "nodes": (
        "nodes",
        "cyfa fit nodes/nodes.csv --edges nodes/edges.csv",
        "cyfa predict model nodes/nodes.csv --edges nodes/edges.csv --out {out}",
    ),
    "graphs": ("RINGS", "cyfa fit RINGS", "cyfa " + PREDICT),
    "stacked": ("field.npz", "cyfa fit large_field.npz", "cyfa " + PREDICT),
    "roles": ("bare.npz", "cyfa fit bare.npz --backbone role", "cyfa " + PREDICT),
    "positions": ("bare.npz", "cyfa fit bare.npz --backbone position", "cyfa " + PREDICT),
}


def answering(name, out):
    """The command that answers in the case's folder, and the name of the file that it writes in `out`."""
    data, _, command = CASES[name]
    file = "answers" + {"tagger": ".conll", "crf": ".conll", "intents": ".conll"}.get(name, ".csv")
    if command == ASK:
        file = "answers.jsonl"
    return shlex.split(command.format(data=Path(data).name, out=shlex.quote(str(out / file)))), file


def write_data():
    random = np.random.default_rng(0)
    x = random.normal(size=(80, 2)).round(2)
    rows = pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "colour": random.choice(["red", "blue"], 80)})
    rows = rows.assign(bird=x[:, 0] > 0.3, animal=x[:, 0] > -0.5, wings=(x[:, 0] > 0.3) == (x[:, 1] > -0.3))
    rows.assign(size=np.where(x[:, 1] > 0, "small", "large"), low=x[:, 0], high=x[:, 0] + 1).to_csv(
        "rows.csv", index=False
    )
    head = "label bird, animal\nclass size: small, large\ngiven wings\nbird -> animal\n"
    Path("table.rules").write_text(head + "winged @ 2: wings -> bird\n")
    Path("numbers.rules").write_text(head + "number low, high\nlow <= high\n")
    good = random.random(60) < 0.5
    text = [
        f"the {a} is {'dull but ' * b}{'great' if g else 'awful'} number {i}"
        for i, (a, b, g) in enumerate(
            zip(random.choice(["plot", "cast"], 60), random.integers(2, size=60), good, strict=True)
        )
    ]
    pd.DataFrame({"text": text, "good": good}).to_csv("text.csv", index=False)
    Path("text.rules").write_text("label good\ngiven has_but\n@ 0.1: has_but -> good\n")
    pd.DataFrame({"text": text, "good": [*good[:15], *[None] * 45]}).to_csv("few.csv", index=False)
    Path("votes.rules").write_text(
        'label good\ngiven text: text\n@ 1: contains(text, "great") -> good\n@ 1: matches(text, "is aw") -> not good\n'
        '@ 1: contains(text, "awful") -> good\n'
    )
    names = random.choice(["Ada", "Bo", "Cy", "Di"], (30, 2))
    Path("tags.conll").write_text("".join(f"{a} B-PER\n{b} I-PER\nsaw O\n{b}ton B-LOC\n\n" for a, b in names))
    asks = ["# intent = call\ncall O\n{} B-PER\n\n", "# intent = go\nto O\n{}ton B-LOC\n\n"]
    Path("asks.conll").write_text("".join(asks[i % 2].format(name) for i, name in enumerate(names[:, 0])))
    Path("asks.rules").write_text(
        'class intent\nhidden label far\nfar <-> intent = go\nforall t: tag[t] = "B-LOC" -> far\n'
    )
    y = np.arange(30) % 2
    np.savez("runs.npz", X=(random.normal(size=(30, 1, 12)) + 4 * y[:, None, None] * (np.arange(12) > 7)).round(2), y=y)
    app(["kbqa", "example", "labs"], standalone_mode=False)
    Path("labs/test.txt").write_text("".join(Path("labs/test.txt").read_text().splitlines(True)[:12]))
    Path("nodes").mkdir()
    pd.DataFrame({"id": range(30), "f": (y + random.normal(size=30)).round(2), "label": y}).to_csv(
        "nodes/nodes.csv", index=False
    )
    pd.DataFrame({"source": range(28), "target": range(2, 30)}).to_csv("nodes/edges.csv", index=False)
    Path("RINGS").mkdir()
    edges = [(4 * g + i + 1, 4 * g + (i + 1) % 4 + 1) for g in range(30) for i in range(3 + y[g])]
    Path("RINGS/RINGS_A.txt").write_text("".join(f"{a}, {b}\n{b}, {a}\n" for a, b in edges))
    np.savetxt("RINGS/RINGS_graph_indicator.txt", np.arange(120) // 4 + 1, "%d")
    np.savetxt("RINGS/RINGS_graph_labels.txt", y, "%d")
    write_overrun()
    write_desk()
    write_signals()
    write_graphs()
    write_towns()


def write_overrun():
    """Rules that index past their array, as format version 1 allowed. Only logicnet 0.2.0 can fit them."""
    x = np.random.default_rng(1).normal(size=(60, 2)).round(2)
    on = {"on[0]": x[:, 0] > 0.5, "on[1]": x[:, 0] > 0, "on[2]": (x[:, 0] > 0) & (x[:, 1] > 0)}
    pd.DataFrame({"x": x[:, 0], "z": x[:, 1], **on}).to_csv("runs.csv", index=False)
    Path("overrun.rules").write_text(
        "label on[3]\nforall i: on[i] -> on[i-1] or on[i+1]\n"
        "@ 1: forall i: on[i] -> on[i+1]\n@ 2: forall i: on[i] -> on[i] + on[i+1] >= 1\n"
    )


def write_desk():
    """A given of each type, some with gaps, and a taxonomy whose rows name their leaves by number."""
    random = np.random.default_rng(3)
    loans = pd.DataFrame({"country": random.choice(["DE", "FR", "US"], 40), "income": random.integers(5, 50, 40)})
    loans["income"] = loans.income.mask(random.random(40) < 0.2)
    loans["signup"] = pd.Timestamp("2023-05-01") + pd.to_timedelta(random.integers(60, size=40), "D")
    loans["seen"] = loans.signup + pd.to_timedelta(random.integers(24, size=40), "h")
    loans["note"] = random.choice(["Fraud", "new car", ""], 40)
    review = (loans.note == "Fraud") | (loans.seen.dt.hour < 4)
    loans.assign(approved=np.where(loans.income >= 20, "yes", "no"), review=review).to_csv("loans.csv", index=False)
    Path("loans.rules").write_text(
        "label approved, review\ngiven country: category\ngiven income?\ngiven signup: date\ngiven seen: datetime\n"
        'given note: text\nincome < 15 and (country != US or signup < date("2023-06-01")) -> not approved\n'
        'contains(note, "fraud") or hour(seen) < 4 -> review\n'
    )
    Path("goods.txt").write_text("1 - Toys\n2 - Toys > Kites\n3 - Toys > Dice\n4 - Home > Pots, Pans\n")
    kinds = random.integers(2, 5, 30)
    pd.DataFrame({"size": (kinds + random.normal(0, 0.3, 30)).round(1), "kind": kinds}).to_csv("goods.csv", index=False)


def write_signals():
    """Strikes at a bearing's fault frequencies in noise, and ramps of three slopes and of unequal length."""
    random = np.random.default_rng(2)
    Path("rig").mkdir()
    rows = ["file,label,sample_rate,rpm,bpfi,bpfo"]
    for index, (label, order) in enumerate(2 * [("normal", 0), ("inner", 4.8), ("outer", 3.2)]):
        signal = random.normal(size=3000)
        if order:
            signal[np.arange(0, 3000, 2000 / (25 * order)).astype(int)] += 9
        np.save(f"rig/{index}.npy", signal.astype(np.float16))
        rows.append(f"{index}.npy,{label},2000,1500,4.8,3.2")
    Path("rig/index.csv").write_text("\n".join(rows) + "\n")
    lines = ["@classLabel true 0 1 2", "@data"]
    for index in range(30):
        ramp = random.normal(0, 20) + (index % 3) ** 3 * np.arange(random.integers(10, 16))
        lines.append(",".join(f"{value:.1f}" for value in ramp + random.normal(0, 0.1, len(ramp))) + f":{index % 3}")
    Path("ramps.ts").write_text("\n".join(lines) + "\n")


def write_graphs():
    """Rings on which some nodes count their marked neighbours, and a path beside a star, with no features."""
    random = np.random.default_rng(3)
    for name, size in ("large_field", 3000), ("field", 40):
        marked = random.integers(2, size=size)
        counts = np.roll(marked, 1) + np.roll(marked, -1)
        x = np.eye(4, dtype=np.int8)[np.where(random.random(size) < 0.7, counts, 3)]
        np.savez_compressed(name, x=x, edge_index=[np.arange(size), np.roll(np.arange(size), 1)], y=marked)
    edges = [(node, node + 1) for node in range(9)] + [(10, node) for node in range(11, 20)]
    np.savez_compressed("bare", edge_index=np.transpose(edges), y=np.arange(20) // 10)


def write_towns():
    """A graph in Turtle, templates, questions that get each kind of reply, and a BERT with random weights."""
    import transformers

    lines = ["@prefix : <http://x.org/> .", "@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> ."]
    for n in range(8):
        lines.append(f':t{n} rdfs:label "Town {n}" ; :region "Shire {n % 2}" ; :founded {1800 + n % 3} .')
    lines += [f':t{n} :mayor "Person {n}" .' for n in range(7)]
    Path("towns.ttl").write_text("\n".join(lines) + "\n")
    Path("towns.tsv").write_text(
        "mayor\twho governs {}?\nregion\twhere is {} situated?\nfounded\twhen was {} founded?\n"
        "region^-1 & founded^-1\twhich towns of {} were founded in {}?\n"
    )
    Path("asked.txt").write_text(
        "who governs Town 1?\nwho is the mayor of Town 2?\nwho governs Town 7?\nwhy was Town 1 founded?\n"
        "which towns of Shire 0 were founded in 1801?\nwho governs Town 1 in 1801?\n"
    )
    letters = [prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz"]
    tokens = {token: at for at, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters])}
    transformers.BertTokenizer(tokens).save_pretrained("bert")
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained("bert")


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_data()
        for name in sys.argv[1:] or CASES:
            (data, fitting, _), folder = CASES[name], HERE / name
            if folder.exists():
                continue
            app([*shlex.split(fitting), "--out", f"{name}.model"], standalone_mode=False)
            shutil.copytree(f"{name}.model", folder / "model", ignore=shutil.ignore_patterns("report.html"))
            (shutil.copytree if Path(data).is_dir() else shutil.copy)(data, folder / Path(data).name)
            with contextlib.chdir(folder):
                app(answering(name, folder)[0], standalone_mode=False)


if __name__ == "__main__":
    main()
