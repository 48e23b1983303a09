"""A small invented graph of people, labs, towns and projects, with questions of one to three hops about it."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from logicnet.errors import InputError
from logicnet.io.files import PathLike, replacing
from logicnet.kbqa.graph import BACKWARDS

FIRST_NAMES = "Ada", "Bruno", "Chiara", "Dev", "Edda", "Farid", "Greta", "Hugo", "Imani", "Jonas", "Keiko", "Lior"
LAST_NAMES = "Quill", "Marsh", "Okoro", "Voss", "Tanaka", "Reyes", "Lindqvist", "Haddad"
LABS = "Amber", "Basalt", "Cobalt", "Delta", "Ember", "Fathom", "Garnet", "Halo", "Indigo", "Juniper", "Kelp", "Lumen"
TOWNS = "Eastmere", "Port Sorrel", "Highcombe", "Vell", "Dunwick", "Oster Bay", "Little Ferrin", "Caldmoor"
COUNTRIES = "Norland", "Sudmark", "Westria", "Isle of Orn"
PROJECTS = "Heron", "Otter", "Lynx", "Wren", "Newt", "Ibis", "Vole", "Moth", "Pike", "Tern", "Hare", "Crab", "Swift"
FIELDS = "optics", "genetics", "robotics", "geology", "acoustics"
# Gold path: ways to ask for it.
WORDINGS = {
    "works_at": ("where does {} work?", "which lab employs {}?"),
    "born_in": ("where was {} born?", "what is the home town of {}?"),
    "mentored_by": ("who mentors {}?", "who is the mentor of {}?"),
    "works_at^-1": ("who works at {}?", "who is on the staff of {}?"),
    "works_at|led_by": ("who leads the lab where {} works?", "who is the boss of {}?"),
    "works_at|based_in": ("in which town does {} work?", "what town is the lab of {} in?"),
    "works_at|works_at^-1": ("who works with {}?", "who are the colleagues of {}?"),
    "works_on|about": ("what does {} study?", "which fields does {} work in?"),
    "born_in|part_of": ("in which country was {} born?", "what is the home country of {}?"),
    "works_on^-1|works_at": ("which labs take part in {}?", "where do the members of {} work?"),
    "works_at|based_in|part_of": ("in which country does {} work?", "what country is the lab of {} in?"),
    "mentored_by|works_at|based_in": ("in which town does the mentor of {} work?",),
    "works_at|led_by|born_in": ("where was the boss of {} born?", "what is the home town of the boss of {}?"),
}
PEOPLE = [f"{first} {last}" for last, first in product(LAST_NAMES, FIRST_NAMES)]
LAB_NAMES = [f"{name} Lab" for name in LABS]
PROJECT_NAMES = [f"Project {name}" for name in PROJECTS]
TEST_QUESTIONS = 200
VALID_QUESTIONS = 100


def _facts(rng: random.Random) -> list[tuple[str, str, str]]:
    facts = [(town, "part_of", COUNTRIES[index % len(COUNTRIES)]) for index, town in enumerate(TOWNS)]
    facts += [(project, "about", rng.choice(FIELDS)) for project in PROJECT_NAMES]
    lab_of = {person: LAB_NAMES[index % len(LABS)] for index, person in enumerate(rng.sample(PEOPLE, len(PEOPLE)))}
    for lab in LAB_NAMES:
        leader = rng.choice([person for person in PEOPLE[1:] if lab_of[person] == lab])
        facts.append((lab, "based_in", rng.choice(TOWNS)))
        facts.append((lab, "led_by", leader))
    for person in PEOPLE:
        facts.append((person, "mentored_by", rng.choice([other for other in PEOPLE if other != person])))
        facts.append((person, "works_at", lab_of[person]))
        facts.append((person, "born_in", rng.choice(TOWNS)))
        facts += [(person, "works_on", project) for project in rng.sample(PROJECT_NAMES, 2)]
    return facts


def _questions(facts: list[tuple[str, str, str]], rng: random.Random) -> list[tuple[str, str, str]]:
    """Shuffled rows of a question, its answers and its gold path. A question with two topics has no path."""
    leads_to = defaultdict(set)
    for subject, relation, target in facts:
        leads_to[subject, relation].add(target)
        leads_to[target, relation + BACKWARDS].add(subject)
    rows = []
    for (path, wordings), topic in product(WORDINGS.items(), PEOPLE + LAB_NAMES + PROJECT_NAMES):
        ends = {topic}
        for relation in path.split("|"):
            ends = {target for entity in ends for target in leads_to[entity, relation]} - {topic}
        if ends:
            rows.append((rng.choice(wordings).format(f"[{topic}]"), "|".join(sorted(ends)), path))
    for lab, project in product(LAB_NAMES, PROJECT_NAMES):
        members = leads_to[lab, "works_at^-1"] & leads_to[project, "works_on^-1"]
        if members:
            rows.append((f"who at [{lab}] works on [{project}]?", "|".join(sorted(members)), ""))
    rng.shuffle(rows)
    return rows


def _tab_separated(rows: Iterable[Sequence[str]]) -> str:
    return "".join("\t".join(row).rstrip("\t") + "\n" for row in rows)


def example_files() -> dict[str, str]:
    """The text of graph.tsv, train.txt, valid.txt and test.txt. Only the last has gold paths."""
    rng = random.Random(0)
    facts = _facts(rng)
    rows = _questions(facts, rng)
    held_out = TEST_QUESTIONS + VALID_QUESTIONS
    return {
        "graph.tsv": _tab_separated(sorted(facts)),
        "train.txt": _tab_separated(row[:2] for row in rows[held_out:]),
        "valid.txt": _tab_separated(row[:2] for row in rows[TEST_QUESTIONS:held_out]),
        "test.txt": _tab_separated(rows[:TEST_QUESTIONS]),
    }


def write_example(folder: PathLike) -> list[Path]:
    """Write the example's files into a folder. Other files of the same names are never replaced.

    Returns:
        The paths of graph.tsv, train.txt, valid.txt and test.txt.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_example(folder)[0].name
    'graph.tsv'
    """
    files = {Path(folder, name): text.encode() for name, text in example_files().items()}
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path}: exists, so it was left alone.", hint="Choose another folder.")
    for path, content in files.items():
        with replacing(path) as draft:
            draft.write_bytes(content)
    return list(files)
