"""Data sets with noisy rules, for weak.py. TREC and SMS have published rules, and the other rules are model-written."""

import json
import lzma
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import logicnet as ln

SNIPS_WORDS = {
    "AddToPlaylist": "add, playlist, my",
    "BookRestaurant": "book, table, restaurant",
    "GetWeather": "weather, forecast, cold|hot|rain, will",
    "PlayMusic": "play, music, song|album",
    "RateBook": "rate, stars, novel",
    "SearchCreativeWork": "find, show, called|game",
    "SearchScreeningEvent": "movie|movies, cinema|theatre, what",
}
SENTIMENT_WORDS = {
    1: "good, great, best, love|loved, funny, beautiful|beautifully, excellent, fun, easy, perfect, well, "
    "moving|touching, nice, wonderful|amazing, entertaining|enjoyable",
    0: "bad, worst|worse, boring|dull, n 't|n't|not, too, no, poor|poorly, problem|problems, nothing, fails|mess, "
    "only, waste|awful|terrible",
}
ANSWER_WORDS = {
    "movie": "what|which, same, appear",
    "actor": "who, actors|stars",
    "director": "director|directors, who directed",
    "writer": "wrote, screenwriter|screenwriters",
    "genre": "genre|genres, kind|sort",
    "language": "language|languages",
    "year": "when, year",
    "tags": "words|topics",
}
RELATION_WORDS = {
    "gender": "gender",
    "nationality": "nationality",
    "children": "what|who, child|son",
    "spouse": "wife|husband",
    "profession": "profession",
    "religion": "religion",
    "cause_of_death": "cause",
    "place_of_birth": "birth",
    "place_of_death": "place of death",
}
ADULT_GIVENS = "given gain, loss, age, hours, education_num\ngiven marital, occupation, sex, relationship: text"
ADULT_CONDITIONS = {
    1: 'gain > 7000; education_num >= 14; education_num >= 13 and marital = "Married-civ-spouse"; '
    'hours > 50 and age > 35; occupation = "Exec-managerial"; loss > 1800',
    0: 'age < 26; marital = "Never-married"; education_num < 9; hours < 35; occupation = "Other-service"; '
    'sex = "Female"; relationship = "Own-child"',
}


# The rules below were written after the defaults were chosen, and before any score on their sets was seen.
MOVIE_WORDS = {
    1: "masterpiece|brilliant|superb, powerful|compelling|riveting, charming|delightful|witty, performances, heart, "
    "refreshing|fresh|smart, fascinating|engrossing|absorbing, solid|worth, best, rare|remarkable, warm|sweet|tender",
    0: "bad|badly, tedious|bland|flat, stupid|silly|dumb, predictable|formulaic|stale, lacks|lack|lacking, minutes, "
    "unfunny|pointless|pretentious, too, script|plot, why|instead|unfortunately, neither|barely|hardly",
}
TITANIC_GIVENS = "given pclass, age, sibsp, fare\ngiven sex, name, embarked: text"
TITANIC_CONDITIONS = {
    1: 'sex = "female"; age < 10; pclass = 1; fare > 75; contains(name, "mrs"); embarked = "C"',
    0: 'contains(name, "mr"); pclass = 3; sibsp >= 3; age > 60; fare < 8',
}
GERMAN_GIVENS = "given duration, amount, age\ngiven checking, history, savings, employment, property: text"
GERMAN_CONDITIONS = {
    1: 'checking = "A11"; duration > 30; amount > 8000; history in {"A30", "A31"}; age < 24; employment = "A72"',
    0: 'checking = "A14"; duration <= 12; history = "A34"; savings in {"A63", "A64"}; property = "A121"',
}
DIAMOND_GIVENS = "given carat, x\ngiven color, clarity, cut: text"
DIAMOND_PRICES = [1500, 5000]
DIAMOND_CONDITIONS = {
    0: 'carat < 0.4; x < 5; carat < 0.6 and clarity in {"SI2", "I1"}; color = "J"',
    1: 'carat > 0.6 and carat < 0.9; carat > 0.45 and carat < 0.7 and clarity in {"IF", "VVS1", "VVS2"}; cut = "Fair"',
    2: 'carat > 1.3; x > 7; carat >= 1 and color in {"D", "E", "F"}; clarity = "IF"',
}


@dataclass(frozen=True)
class Task:
    """Rows whose column `y` holds a class's number, and `votes`: conditions, each with the class that it is for."""

    train: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame
    votes: list[tuple[str, int]]
    givens: str = "given text: text"
    by_f1: bool = False

    @property
    def classes(self) -> int:
        return self.train["y"].nunique()

    @property
    def output(self) -> str:
        return "label y" if self.classes == 2 else f"class y: 0..{self.classes - 1}"

    def rules(self) -> ln.Rules:
        values = ["not y", "y"] if self.classes == 2 else [f"y = {value}" for value in range(self.classes)]
        lines = [f"r{number} @ 1: {condition} -> {values[vote]}" for number, (condition, vote) in enumerate(self.votes)]
        return ln.Rules("\n".join([self.output, self.givens, *lines]))

    def as_assignment(self, classes: np.ndarray) -> np.ndarray:
        return classes[:, None] if self.classes == 2 else classes

    def score(self, answers: np.ndarray) -> float:
        truth = self.test["y"].to_numpy()
        if self.by_f1:
            return 200 * (answers * truth).sum() / (answers.sum() + truth.sum())
        return 100 * (answers == truth).mean()

    def with_random_words(self, seed: int) -> "Task":
        """With ten more rules, each from a word that is in at least 1% of the texts to a random class."""
        random = np.random.default_rng(seed)
        counts = Counter(word for text in self.train["text"] for word in set(text.split()) if word.isalpha())
        common = sorted(word for word, count in counts.items() if count >= len(self.train) / 100)
        conditions = [f'contains(text, "{word}")' for word in random.choice(common, 10, replace=False)]
        return self._with(conditions, random)

    def with_coins(self, seed: int) -> "Task":
        """With ten more rules, each of which fires on a random tenth of the rows."""
        random = np.random.default_rng(seed)
        names = [f"coin{number}" for number in range(10)]
        parts = {
            part: rows.assign(**{name: (random.random(len(rows)) < 0.1).astype(int) for name in names})
            for part, rows in (("train", self.train), ("valid", self.valid), ("test", self.test))
        }
        return replace(self._with(names, random), givens=f"{self.givens}\ngiven {', '.join(names)}", **parts)

    def with_copies(self, rule: int) -> "Task":
        """With five more copies of a rule."""
        return replace(self, votes=self.votes + [self.votes[rule]] * 5)

    def _with(self, conditions: list[str], random: np.random.Generator) -> "Task":
        return replace(
            self, votes=self.votes + [(condition, random.integers(self.classes)) for condition in conditions]
        )


def _published(folder: Path, by_f1: bool) -> Task:
    parts = [pd.read_csv(folder / f"{part}.csv").set_axis(["text", "y"], axis=1) for part in ("train", "valid", "test")]
    number_of = {value: number for number, value in enumerate(sorted(parts[0]["y"].unique()))}
    patterns = pd.read_csv(folder / "patterns.csv").to_numpy()
    votes = [(f"matches(text, {json.dumps(pattern)})", number_of[value]) for pattern, value in patterns]
    return Task(*(rows.assign(y=rows["y"].map(number_of)) for rows in parts), votes, by_f1=by_f1)


def _dealt(rows: pd.DataFrame, votes: list[tuple[str, int]], valid: int = 500, test: int = 1000, **more) -> Task:
    rows = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    return Task(rows[valid + test :][:4000], rows[:valid], rows[valid : valid + test], votes, **more)


def _word_votes(words: dict[int, str]) -> list[tuple[str, int]]:
    return [
        ("(" + " or ".join(f'contains(text, "{word}")' for word in choices.split("|")) + ")", vote)
        for vote, listed in words.items()
        for choices in listed.split(", ")
    ]


def _snips_rows(data: Path) -> pd.DataFrame:
    with lzma.open(data / "snips/train.jsonl.xz", "rt") as lines:
        records = [json.loads(line) for line in lines]
    rows = [(" ".join(record["tokens"]), list(SNIPS_WORDS).index(record["intent"])) for record in records]
    return pd.DataFrame(rows, columns=["text", "y"])


def snips(data: Path) -> Task:
    return _dealt(_snips_rows(data), _word_votes(dict(enumerate(SNIPS_WORDS.values()))))


def _column_votes(conditions: dict[int, str]) -> list[tuple[str, int]]:
    return [(f"({condition})", vote) for vote, listed in conditions.items() for condition in listed.split("; ")]


def _sentiment(content: bytes, words: dict[int, str]) -> Task:
    lines = [line.decode("utf-8", "replace") for line in content.splitlines()]
    rows = pd.DataFrame([(line[2:], int(line[0])) for line in lines if len(line) > 3], columns=["text", "y"])
    return _dealt(rows, _word_votes(words))


def skewed(data: Path) -> Task:
    """SNIPS with intents from common to rare. One of them has no rule but a catch-all."""
    rows = _snips_rows(data)
    kept = np.random.default_rng(0).random(len(rows)) < np.array([0.5, 0.05, 0.6, 1, 0.1, 1, 0.4])[rows["y"]]
    words = dict(enumerate(SNIPS_WORDS.values())) | {5: "the|a|me, find"}
    return _dealt(rows[kept], _word_votes(words))


def answers(data: Path) -> Task:
    """What kind of thing answers a question of MetaQA."""
    folder = data / "metaqa"
    two_hops = lzma.decompress((folder / "2-hop/vanilla/qa_dev.txt.xz").read_bytes()).decode()
    lines = ((folder / "1-hop/vanilla/qa_dev.txt").read_text("utf-8") + two_hops).splitlines()
    types = [name for hops in (1, 2) for name in (folder / f"{hops}-hop/qa_dev_qtype.txt").read_text().split()]
    rows = pd.DataFrame({"text": [line.split("\t")[0] for line in lines], "y": [name.split("_")[-1] for name in types]})
    return _by_names(rows, ANSWER_WORDS)


def relations(data: Path) -> Task:
    """The last relation that a question of PathQuestion asks for."""
    fields = pd.read_csv(data / "pathquestion/PQ-3H.txt.xz", sep="\t", header=None)
    rows = pd.DataFrame({"text": fields[0].str.replace("_", " "), "y": fields[2].str.split("#").str[-4]})
    return _by_names(rows.drop_duplicates("text"), RELATION_WORDS)


def _by_names(rows: pd.DataFrame, words: dict[str, str]) -> Task:
    rows = rows[rows["y"].isin(words)]
    return _dealt(rows.assign(y=rows["y"].map(list(words).index)), _word_votes(dict(enumerate(words.values()))))


def adult(data: Path) -> Task:
    rows = pd.read_csv(data / "tables/adult.train.csv.xz").rename(columns={"rich": "y"})
    return _dealt(rows.fillna("?"), _column_votes(ADULT_CONDITIONS), test=3000, givens=ADULT_GIVENS)


def _whole_table(data: Path, name: str) -> pd.DataFrame:
    return pd.concat([pd.read_csv(data / f"tables/{name}.{part}.csv") for part in ("train", "test")])


def titanic(data: Path) -> Task:
    rows = _whole_table(data, "titanic").rename(columns={"survived": "y"}).drop(columns=["ticket", "cabin"])
    return _dealt(
        rows.fillna({"age": 28, "embarked": "S"}), _column_votes(TITANIC_CONDITIONS), 50, 300, givens=TITANIC_GIVENS
    )


def german(data: Path) -> Task:
    rows = _whole_table(data, "german").rename(columns={"bad": "y"})
    return _dealt(rows, _column_votes(GERMAN_CONDITIONS), 50, 350, givens=GERMAN_GIVENS, by_f1=True)


def diamonds(data: Path) -> Task:
    """Three bands of price."""
    rows = _whole_table(data, "diamonds")
    rows["y"] = np.digitize(rows.pop("price"), DIAMOND_PRICES)
    return _dealt(rows, _column_votes(DIAMOND_CONDITIONS), 50, 3000, givens=DIAMOND_GIVENS)


def steel(data: Path) -> Task:
    """Seven faults. Each has three rules: the most precise thresholds on 300 rows that are then put aside."""
    names = (data / "tabular-faults/Faults27x7_var").read_text().split()[:27]
    values = np.random.default_rng(0).permutation(np.loadtxt(data / "tabular-faults/Faults.NNA"))
    rows = pd.DataFrame(values[:, :27], columns=names).assign(y=values[:, 27:].argmax(1))
    aside = rows[:300]
    votes = []
    for fault in range(7):
        best = []
        for name in names:
            bounds = aside[name].quantile([0.05, 0.15, 0.85, 0.95])
            conditions = [f"{name} {'<' if share < 0.5 else '>'} {bound:.4f}" for share, bound in bounds.items()]
            fired = {condition: aside["y"][aside.eval(condition)] for condition in conditions}
            best.append(max(((y == fault).sum() / (len(y) + 5), condition) for condition, y in fired.items()))
        votes += [(f"({condition})", fault) for _, condition in sorted(best)[-3:]]
    return _dealt(rows[300:], votes, 50, 500, givens=f"given {', '.join(names)}")


TASKS: dict[str, Callable[[Path], Task]] = {
    "trec": lambda data: _published(data / "weak-trec", False),
    "sms": lambda data: _published(data / "weak-sms", True),
    "snips": snips,
    "skewed": skewed,
    "answers": answers,
    "relations": relations,
    "cr": lambda data: _sentiment((data / "cr/custrev.all").read_bytes(), SENTIMENT_WORDS),
    "sst2": lambda data: _sentiment((data / "sst2/stsa.binary.train").read_bytes(), SENTIMENT_WORDS),
    "adult": adult,
    "mr": lambda data: _sentiment(lzma.decompress((data / "mr/rt-polarity.all.xz").read_bytes()), MOVIE_WORDS),
    "titanic": titanic,
    "german": german,
    "diamonds": diamonds,
    "steel": steel,
}
