"""A small invented graph of people, labs, towns and projects, with questions of one to three hops about it."""

import random
from collections import defaultdict
from collections.abc import Sequence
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


def example_files() -> dict[str, str]:
    """The text of graph.tsv, train.txt, valid.txt and test.txt. Only the last has gold paths."""
    draw = random.Random(0)
    people = [f"{first} {last}" for last, first in product(LAST_NAMES, FIRST_NAMES)]
    labs, projects = [f"{name} Lab" for name in LABS], [f"Project {name}" for name in PROJECTS]
    facts = [(town, "part_of", COUNTRIES[at % len(COUNTRIES)]) for at, town in enumerate(TOWNS)]
    facts += [(project, "about", draw.choice(FIELDS)) for project in projects]
    staff = {person: labs[at % len(labs)] for at, person in enumerate(draw.sample(people, len(people)))}
    for lab in labs:
        leader = draw.choice([person for person in people[1:] if staff[person] == lab])
        facts += [(lab, "based_in", draw.choice(TOWNS)), (lab, "led_by", leader)]
    for person in people:
        mentor = draw.choice([other for other in people if other != person])
        facts += [(person, "works_at", staff[person]), (person, "born_in", draw.choice(TOWNS))]
        facts += [(person, "mentored_by", mentor), *((person, "works_on", p) for p in draw.sample(projects, 2))]

    leads = defaultdict(set)
    for subject, relation, target in facts:
        leads[subject, relation].add(target)
        leads[target, relation + BACKWARDS].add(subject)
    rows = []
    for (path, wordings), topic in product(WORDINGS.items(), people + labs + projects):
        ends = {topic}
        for relation in path.split("|"):
            ends = {target for entity in ends for target in leads[entity, relation]} - {topic}
        if ends:
            rows.append((draw.choice(wordings).format(f"[{topic}]"), "|".join(sorted(ends)), path))
    for lab, project in product(labs, projects):
        if both := leads[lab, "works_at^-1"] & leads[project, "works_on^-1"]:
            rows.append((f"who at [{lab}] works on [{project}]?", "|".join(sorted(both)), ""))
    draw.shuffle(rows)
    parts: dict[str, Sequence[Sequence[str]]] = {
        "graph.tsv": sorted(facts),
        "train.txt": [row[:2] for row in rows[300:]],
        "valid.txt": [row[:2] for row in rows[200:300]],
        "test.txt": rows[:200],
    }
    return {name: "".join("\t".join(filter(None, row)) + "\n" for row in part) for name, part in parts.items()}


def write_example(folder: PathLike) -> list[Path]:
    """Write the example's files into a folder. Other files of the same names are never replaced."""
    files = {Path(folder, name): text.encode() for name, text in example_files().items()}
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path}: exists, so it was left alone. Choose another folder.")
    for path, content in files.items():
        with replacing(path) as draft:
            draft.write_bytes(content)
    return list(files)
