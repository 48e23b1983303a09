"""`logicnet fit` with its defaults on public data sets, over several seeds.

python benchmarks/accuracy.py DATA eisen_FUN grid --seeds 3 [-- more options for fit]

DATA holds the folders hmc, grid-shortest-path, sst2, wnut17, wikigold and glove-50d, as
docs/benchmarks/tables.md describes.
"""

import argparse
import contextlib
import io
import json
import lzma
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd

from logicnet.cli.main import app
from logicnet.io.table_files import read_table

HMC = {
    name: (f"{name}.train.arff", f"{name}.valid.arff", f"{name}.test.arff")
    for name in ("eisen_FUN", "cellcycle_FUN", "derisi_FUN", "eisen_GO")
}
HMC["Enron"] = "Enron_corr_trainvalid.arff.xz", None, "Enron_corr_test.arff.xz"
HMC["Diatoms"] = "Diatoms_train.arff.xz", None, "Diatoms_test.arff.xz"
HMC["ImCLEF07A"] = "ImCLEF07A_Train.arff.xz", None, "ImCLEF07A_Test.arff"
# The Gene Ontology's three roots say nothing about a gene, and published scores leave them out.
ONTOLOGY_ROOTS = ["GO0003674", "GO0005575", "GO0008150"]
BUT_RULES = "label positive\ngiven has_but, s\nbut @ 1: has_but -> mean(positive -> s, s -> positive)\n"
BUT_OPTIONS = ["--given", "has_but=has:but", "--given", "s=after:but:positive", "--strength", "6"]


def grid_rules(use_removed: bool = True) -> str:
    """The chosen edges form one path between the two ends. The data lists the downward edges column by column."""
    pairs = [(4 * (e // 3) + e % 3, 4 * (e // 3) + e % 3 + 1) for e in range(12)]
    pairs += [(4 * (k % 3) + k // 3, 4 * (k % 3) + k // 3 + 4) for k in range(12)]
    lines = ["label edge[24]", "given present[24], end[16]", f"path(edge, {pairs}, end)"]
    if use_removed:
        lines.append("forall e: edge[e] -> present[e]")
    return "\n".join(lines)


def grid_tables(folder: Path) -> list[pd.DataFrame]:
    rows = []
    for line in (folder / "test.data").read_text().split():
        removed, ends, path = ({int(n) for n in part.split("-") if n} for part in line.split(",")[:3])
        row = {f"present[{e}]": e not in removed for e in range(24)} | {f"end[{n}]": n in ends for n in range(16)}
        rows.append(row | {f"edge[{e}]": e in path for e in range(24)})
    split = json.loads((folder / "split.json").read_text())
    return [pd.DataFrame(rows).astype(int).iloc[split[part]] for part in ("train", "valid", "test")]


def sst_tables(folder: Path, name: str, seed: int) -> list[pd.DataFrame]:
    """sst2 trains on sentences and sst2-phrases on phrases. sst2-5 keeps 5% of the sentences' labels."""
    variant = name.partition("-")[2]
    texts = [(folder / f"stsa.binary.{part}").read_bytes() for part in ("train", "dev", "test")]
    texts[0] = lzma.decompress((folder / "phrases.train.derived.xz").read_bytes()) if variant == "phrases" else texts[0]
    tables = [
        pd.DataFrame([line.split(" ", 1) for line in text.decode().strip().split("\n")], columns=["positive", "text"])
        for text in texts
    ]
    if variant.isdigit():
        tables[0].loc[tables[0].sample(frac=1 - int(variant) / 100, random_state=seed).index, "positive"] = ""
    return tables


def arguments(data: Path, name: str, seed: int, scratch: Path) -> list[str]:
    """The files and options of `fit` for one set."""
    options: list[str] = []
    if name in HMC:
        files = [file and data / "hmc" / file for file in HMC[name]]
        if name.endswith("_GO"):  # a target that the test rows lack is not scored
            read_table(files[2]).frame.drop(columns=ONTOLOGY_ROOTS).to_parquet(scratch / "test.parquet", index=False)
            files[2] = scratch / "test.parquet"
    elif name == "wnut17":
        files = [data / name / file for file in ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")]
    elif name == "wikigold":
        documents = (data / name / "wikigold.conll.txt").read_text().split("-DOCSTART- O\n")[:-1]
        random.Random(0).shuffle(documents)
        files = [scratch / f"{part}.conll" for part in ("train", "valid", "test")]
        for file, some in zip(files, (documents[:95], documents[95:115], documents[115:]), strict=True):
            file.write_text("-DOCSTART- O\n".join(some))
    else:
        sst = name.startswith("sst2")
        tables = sst_tables(data / "sst2", name, seed) if sst else grid_tables(data / "grid-shortest-path")
        files = [scratch / f"{part}.csv" for part in ("train", "valid", "test")]
        for file, table in zip(files, tables, strict=True):
            table.to_csv(file, index=False)
        (scratch / "rules").write_text(BUT_RULES if sst else grid_rules(name == "grid"))
        options = ["--rules", str(scratch / "rules"), *(BUT_OPTIONS if sst else [])]
    options += ["--scheme", "bio"] if name in ("wnut17", "wikigold") else []
    named = [
        word for flag, file in zip(("--valid", "--test"), files[1:], strict=True) if file for word in (flag, str(file))
    ]
    return [str(files[0]), *named, *options]


def main() -> None:
    ours, more = (
        (sys.argv[1:], [])
        if "--" not in sys.argv
        else (sys.argv[1 : sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :])
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args(ours)
    for name in options.sets:
        scores, seconds, kept = defaultdict(lambda: defaultdict(list)), [], []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()) as printed:
                start = time.process_time()
                command = (
                    ["demo"] if name == "demo" else ["fit", *arguments(options.data, name, seed, Path(scratch)), *more]
                )
                app([*command, "--out", f"{scratch}/out", "--seed", str(seed), "--json"], standalone_mode=False)
            seconds.append(time.process_time() - start)
            summary = json.loads(printed.getvalue())
            kept.append(summary["saved"]["variant"])
            for row in [*summary["variants"], {**summary["saved"], "variant": "saved"}]:
                for metric, value in {
                    **row["test"],
                    **({"validation": row["score"]} if "score" in row else {}),
                }.items():
                    scores[row["variant"]][metric].append(value)
            print(name, seed, f"{seconds[-1]:.0f} s", summary["saved"], file=sys.stderr, flush=True)
        print(f"{name}: mean ± standard deviation in %; at most {max(seconds):.0f} CPU seconds a run; saved {kept}")
        for variant, metrics in scores.items():
            cells = [
                f"{metric} {100 * statistics.mean(v):.2f} ± {100 * statistics.pstdev(v):.2f}"
                for metric, v in metrics.items()
            ]
            print(f"  {variant:20}", "  ".join(cells), flush=True)


if __name__ == "__main__":
    main()
