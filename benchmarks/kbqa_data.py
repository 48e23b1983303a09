"""MetaQA and PathQuestion as lists of questions. docs/benchmarks/kbqa.md gives their sources and layout."""

from dataclasses import dataclass, field
from pathlib import Path

from logicnet.io.files import open_text
from logicnet.kbqa import Question

NAMES = ("metaqa-1", "metaqa-2", "metaqa-3", "metaqa-all", "oneshot-1", "oneshot-2", "oneshot-3")
NAMES += tuple(f"{name}-{hops}{split}" for name in ("pq", "pql") for hops in (2, 3) for split in ("", "-grouped"))


@dataclass
class Split:
    """Gold paths stand only in `valid` and `test`, where nothing but `evaluate` reads them."""

    graph: Path
    train: list[Question] = field(default_factory=list)
    valid: list[Question] = field(default_factory=list)
    test: list[Question] = field(default_factory=list)

    def add(self, role: str, text: str, answers: list[str], path: list[str]) -> None:
        getattr(self, role).append(Question(text, tuple(answers), path=() if role == "train" else tuple(path)))


def stored(path: Path) -> Path:
    return path if path.exists() else path.with_name(f"{path.name}.xz")


def lines(path: Path) -> list[str]:
    with open_text(stored(path)) as stream:
        return [line.rstrip("\n") for line in stream]


def load(data: Path, name: str) -> Split:
    family, hops, *grouped = name.split("-")
    if name == "metaqa-all":
        return all_hops(data / "metaqa")
    if family in ("metaqa", "oneshot"):
        return metaqa(data / "metaqa", hops, family == "oneshot")
    return pathquestion(data / "pathquestion", family.upper(), int(hops), bool(grouped))


def metaqa(folder: Path, hops: str, oneshot: bool) -> Split:
    split, here = Split(stored(folder / "kb.txt")), folder / f"{hops}-hop"
    paths = dict(line.split("\t") for line in lines(folder / "qtype_paths.tsv"))
    for part in "dev", "test":
        rows = lines(here / "vanilla" / f"qa_{part}.txt")
        roles = lines(here / "qa_dev_role.txt") if part == "dev" else ["test"] * len(rows)
        for row, role, kind in zip(rows, roles, lines(here / f"qa_{part}_qtype.txt"), strict=True):
            if not (oneshot and role == "train"):
                text, answers = row.split("\t")
                split.add(role.replace("oneshot", "train"), text, answers.split("|"), paths[kind].split("|"))
    return split


def all_hops(folder: Path) -> Split:
    """Every third question of each of the three sets, for one model that answers them all."""
    parts = [metaqa(folder, hops, oneshot=False) for hops in "123"]
    mixed = Split(parts[0].graph)
    for part in parts:
        mixed.train += part.train[::3]
        mixed.valid += part.valid[::3]
        mixed.test += part.test[::3]
    return mixed


def pathquestion(folder: Path, family: str, hops: int, grouped: bool) -> Split:
    """The topic is not marked, so it is found by matching names, as in a user's own questions."""
    split = Split(folder / (f"{hops}H-kb.txt" if family == "PQ" else f"PQL{hops}-KB.txt"))
    stem = f"{family}-{hops}H"
    for row, roles in zip(lines(folder / f"{stem}.txt"), lines(folder / f"{stem}.split.tsv"), strict=True):
        text, answers, path = row.split("\t")
        steps = path.split("#")
        listed = answers.removeprefix(f"{steps[-1]}(").removesuffix("/)").split("/")
        split.add(roles.split("\t")[grouped], text, listed, steps[1 : 2 * hops : 2])
    return split
