"""Taxonomies in files: a table of parents and children, a list of "A > B > C" paths, and OBO."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from logicnet.errors import InputError, listing
from logicnet.io.cells import fold_heading, label_text, spelling_key, tidy
from logicnet.io.files import PathLike
from logicnet.io.lines import Line

MAX_LABELS = 200_000
MAX_DEPTH = 1_000
MAX_ROWS = 500_000  # of a table
MAX_CHARACTERS = 50_000_000  # in all names, each of which repeats the path to its parent
STEP = " > "  # between the steps of a path, in the name of a label
_ARROW = re.compile(r"(?<![-=<>])>++(?!=)|[›»→]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_NUMBERED = re.compile(r"(\d+)\s+[-–]\s+|(\d+)\t|(gid://\S+)\s+:\s+")  # as Google's and Shopify's files start a line
# Folded headings, the most telling first.
PARENT_HEADINGS = ("parent", "parents", "broader", "superclass", "super", "hypernym", "isa", "subclassof")
CHILD_HEADINGS = ("child", "children", "narrower", "subclass", "sub", "hyponym")
NODE_HEADINGS = ("id", "node", "code", "label", "term", "name", "category", "class", "concept", "key")
_NO_PARENT = ("", "none", "null", "nan", "n/a", "#n/a", "<na>", "-", "\\n", "[]")
_NO_PARENT_IDS = ("0", "-1", "na")  # unless a label has that id
_OBO_PARENT = re.compile(r"(?:is_a\s*:|relationship\s*:\s*(?:part_of|BFO:0000050)\s)\s*([^\s!{]+)")


@dataclass
class TaxonomyFile:
    """What a file says.

    Attributes:
        source: The file, for messages.
        labels: The labels in their order in the file, as the keys of a dict.
        edges: The line (or row) of each (child, parent) pair.
        aliases: The labels by their other names, such as a category's number or a term's name.
        unit: What the numbers in `edges` count: "line" or "row".
    """

    source: str
    labels: dict[str, None] = field(default_factory=dict)
    edges: dict[tuple[str, str], int] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    unit: str = "line"
    _spellings: dict[tuple[str | None, str], str] = field(default_factory=dict)
    _characters: int = 0

    def add(self, label: str, parent: str | None, line: int) -> None:
        """Note a label, and its parent unless that is None."""
        if _CONTROL.search(label + (parent or "")):
            raise InputError(f"{self.source}, {self.unit} {line}: a name has a control character.", hint="Remove it.")
        if label not in self.labels:
            self._characters += len(label)
        if self._characters > MAX_CHARACTERS:
            raise InputError(
                f"{self.source}: its labels' names pass {MAX_CHARACTERS:,} characters, which is the limit."
            )
        if parent is not None:
            self.labels[parent] = None
            self.edges.setdefault((label, parent), line)
        self.labels[label] = None
        if len(self.labels) > MAX_LABELS:
            raise InputError(f"{self.source}: has more than {MAX_LABELS:,} labels, which is the limit.")

    def add_path(self, steps: list[str], line: int) -> str:
        """Note each step of a path under the name of the path that leads to it, and return the last such name."""
        if len(steps) > MAX_DEPTH:
            raise InputError(
                f"{self.source}, {self.unit} {line}: a path passes {MAX_DEPTH:,} steps, which is the limit."
            )
        if not all(steps):
            raise InputError(f'{self.source}, {self.unit} {line}: the path "{STEP.join(steps):.80}" has an empty step.')
        known = STEP.join(steps[:-1])  # most files list a parent before its children
        parent = known if known in self.labels else None
        for step in steps if parent is None else steps[-1:]:
            label = step if parent is None else parent + STEP + step
            label = self._spellings.setdefault((parent, _step_key(step)), label)
            self.add(label, parent, line)
            parent = label
        return label


def _step_key(step: str) -> str:
    """Codes such as 01 and 1, or 1.0 and 1.00, are different steps."""
    return spelling_key(step) if any(map(str.isalpha, step)) else step


def path_steps(text: str) -> list[str]:
    """The steps of a path, however its arrows are spaced.

    >>> path_steps("Toys>Kites  > Box kites")
    ['Toys', 'Kites', 'Box kites']
    """
    text = " ".join(tidy(text).split())
    steps = text.split(STEP) if "</" in text else _ARROW.split(text)  # the ends of HTML tags are no arrows
    return [step.strip() for step in steps]


def is_obo(head: str) -> bool:
    """Whether the start of a file is that of an OBO ontology."""
    return bool(re.search(r"(?im)^[ \t]*+(format-version\s*+:\s*+\d[\d.]*+|\[Term\])[ \t]*+$", head))


def read_obo(path: PathLike, lines: Iterable[Line]) -> TaxonomyFile:
    """An ontology's terms by id, under their `is_a` and `part_of` parents. Obsolete terms are left out."""
    found = TaxonomyFile(str(path))
    names: dict[str, list[str]] = {}
    obsolete = set()
    edges = []
    for start, entries in _obo_terms(lines):
        parted = (line.partition(":") for _, line in entries)
        tags = [(tag.strip(), value.strip()) for tag, _, value in parted]
        ids = [_obo_id(value) for tag, value in tags if tag == "id"]
        if len(ids) != 1 or not ids[0]:
            raise InputError(f'{path}, line {start}: a term should have one "id:" line, and this has {len(ids)}.')
        if any(tag == "is_obsolete" and value.lower().startswith("true") for tag, value in tags):
            obsolete.add(ids[0])
            continue
        found.add(ids[0], None, start)
        for tag, value in tags:
            if tag == "alt_id":
                found.aliases[_obo_id(value)] = ids[0]
            elif tag == "name":
                names.setdefault(tidy(value), []).append(ids[0])
        edges += [(ids[0], tidy(match[1]), number) for number, line in entries if (match := _OBO_PARENT.match(line))]
    if not found.labels:
        raise InputError(f"{path}: has no [Term] that is in use.")
    for child, parent, number in edges:
        if parent not in obsolete:  # a parent that the file lacks is a term of another ontology, and a root here
            found.add(child, found.aliases.get(parent, parent), number)
    found.aliases |= {name: ids[0] for name, ids in names.items() if len(set(ids)) == 1}
    return found


def _obo_id(value: str) -> str:
    return tidy(re.split(r"[\s!{]", value, maxsplit=1)[0])


def _obo_terms(lines: Iterable[Line]) -> Iterator[tuple[int, list[Line]]]:
    """Each [Term] stanza's first line number, and its lines that matter here."""
    term: tuple[int, list[Line]] | None = None
    for number, line in lines:
        line = line.strip()
        if line.startswith("["):
            if term is not None:
                yield term
            term = (number, []) if line.lower().startswith("[term]") else None
        elif term is not None and line.startswith(("id", "is_", "name", "alt_id", "relationship")):
            term[1].append((number, line))
    if term is not None:
        yield term


def is_path_list(head: str) -> bool:
    """Whether the start of a file has paths, and nothing that only rules have."""
    lines = [line for line in map(str.strip, head.splitlines()) if line and not line.startswith("#")]
    rules = re.compile(r"(?i)^(hidden\s+)?(label|class|number|given|link|let)\s[^>]*$|->|=>|<=|>=|[→⇒≤≥]")
    has_paths = any(re.match(r"[\W\d_]*+.+[>›»]\s*\S", line) for line in lines)
    is_comparison = re.compile(r"[>›»]\s*-?[\d.]+$")
    return has_paths and not any(map(rules.search, lines)) and not all(map(is_comparison.search, lines))


def read_paths(path: PathLike, lines: Iterable[Line]) -> TaxonomyFile:
    """A path on each line, perhaps after a number, as in "2 - Home > Pots". A label is named by its whole path."""
    found = TaxonomyFile(str(path))
    for number, line in lines:
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        if line[0] == line[-1] == '"' and len(line) > 1:  # a spreadsheet saved it, and the path has a comma
            line = line[1:-1].replace('""', '"')
        numbered = _NUMBERED.match(line)
        label = found.add_path(path_steps(line[numbered.end() :] if numbered else line), number)
        if numbered:
            found.aliases[numbered[numbered.lastindex or 0]] = label
    return found


def has_parent_heading(head: str) -> bool:
    """Whether a file starts with the header of a table of parents and children."""
    first = next((line for line in head.splitlines() if line.strip() and not line.startswith("#")), "")
    cells = re.split(r"[,;\t|]", first)
    plain = all(re.fullmatch(r'\s*"?\w+( id| name)?"?\s*', cell, re.I) for cell in cells)
    return len(cells) > 1 and plain and any(_role(cell, PARENT_HEADINGS) is not None for cell in cells)


def _role(heading: str, roles: tuple[str, ...]) -> str | None:
    """What follows a role's word in a heading, such as "id" in `parent_id`; None if it has no such word."""
    folded = fold_heading(heading)
    for role in roles:
        if folded == role or (folded.startswith(role) and role not in ("isa", "sub", "super")):
            return folded.removeprefix(role) if folded not in roles else ""
    return None


def read_taxonomy_table(path: PathLike) -> TaxonomyFile:
    """A table with a column of parents beside one of children, or with one of paths, or with one for each level."""
    from logicnet.io.table_files import read_table  # which loads pandas

    headings = (*PARENT_HEADINGS, *CHILD_HEADINGS, "parent_id", "child_id", "path")
    table = read_table(path, headings, most_rows=MAX_ROWS)
    found = TaxonomyFile(str(path), unit=table.unit)
    lines = table.frame.index.tolist()
    headed = [column for column in table.columns if not column.endswith("[]")]  # which only marks empty lists
    columns = {column: [tidy(cell) for cell in table.raw_text(column)] for column in headed}
    if pair := _child_and_parent(list(columns), path):
        _add_pairs(found, columns, *pair, lines)
        return found
    with_paths = [column for column, cells in columns.items() if any(map(_ARROW.search, [column, *cells]))]
    levels = [
        column for column in columns if re.fullmatch(r"(level|lvl|l|tier|cat|category)\d{1,4}", fold_heading(column))
    ]
    levels.sort(key=lambda column: int(re.sub(r"\D", "", fold_heading(column))))
    if len(levels) > 1:  # an arrow in one of them may be part of a name, as in "Screens >50 inch"
        with_paths = [column for column in with_paths if column not in levels]
    if len(with_paths) == 1:
        cells = columns[with_paths[0]]
        if _ARROW.search(with_paths[0]):  # the file has no header
            found.add_path(path_steps(with_paths[0]), lines[0] - 1)
        paths = [path_steps(cell) if cell else [] for cell in cells]
    elif len(levels) > 1:
        paths = [_level_steps(cells) for cells in zip(*(columns[level] for level in levels), strict=True)]
    else:
        raise InputError(
            f"{path}: is a table, but of no taxonomy. Its columns are {listing(columns)}.",
            hint='Head them "child" and "parent", or give one column of paths such as "Toys > Kites".',
        )
    ids = next((cells for column, cells in columns.items() if fold_heading(column).endswith(("id", "code"))), None)
    for row, (steps, line) in enumerate(zip(paths, lines, strict=True)):
        if steps:
            label = found.add_path(steps, line)
            if ids and ids[row]:
                found.aliases[label_text(ids[row])] = label
    return found


def _level_steps(cells: Iterable[str]) -> list[str]:
    """The path in a row's levels. Search indexes repeat the path so far in each: "Toys", "Toys > Kites"."""
    steps: list[str] = []
    for cell in cells:
        *earlier, last = path_steps(cell)
        steps.append(last if earlier == steps else " ".join(cell.split()))
    while steps and not steps[-1]:
        steps.pop()
    return steps


def _child_and_parent(columns: list[str], path: PathLike) -> tuple[str, list[str]] | None:
    """The column of children, and those of parents: several where JSON has a list of them."""
    parents = [column for column in columns if _role(column, PARENT_HEADINGS) is not None]
    if not parents:
        return None
    parent = min(parents, key=lambda column: not fold_heading(column).endswith("id"))
    ending = _role(parent.partition("[")[0], PARENT_HEADINGS) or ""
    others = [column for column in columns if column not in parents]
    children = [column for column in others if _role(column, CHILD_HEADINGS) is not None]
    # `parent_id` goes with `child_id`, `id` or `category_id`.
    children = sorted(children, key=lambda column: not fold_heading(column).endswith(ending))
    children += [column for column in others if ending and fold_heading(column).endswith(ending)]
    children += [column for name in NODE_HEADINGS for column in others if fold_heading(column) == name]
    if not children and len(others) != 1:
        raise InputError(
            f'{path}: "{parent}" holds parents, but which column holds their children?', hint='Head it "child".'
        )
    stem = parent.partition("[")[0]
    return (children or others)[0], [column for column in parents if column.partition("[")[0] == stem]


def _add_pairs(
    found: TaxonomyFile, columns: dict[str, list[str]], child_column: str, parent_columns: list[str], lines: list[int]
) -> None:
    children = _one_spelling(columns[child_column])
    parents = [_one_spelling(columns[column]) for column in parent_columns]
    names = next((cells for column, cells in columns.items() if fold_heading(column) in ("name", "title")), children)
    # In `id,name,parent` the parents may be ids or names.
    if names is not children and set(parents[0]).isdisjoint(children) and not set(parents[0]).isdisjoint(names):
        children, names = names, children
    known = set(children)
    spellings = {_step_key(child): child for child in reversed(children)}
    ids_are_numbers = all(child.isdecimal() for child in children if child)
    for child, line, *above in zip(children, lines, *parents, strict=True):
        if not child:
            raise InputError(
                f'{found.source}, {found.unit} {line}: has no "{child_column}".', hint="Name one, or remove it."
            )
        for parent in above:
            blank = parent.lower() in _NO_PARENT or (parent.lower() in _NO_PARENT_IDS and ids_are_numbers)
            if not parent or (blank and parent not in known):
                found.add(child, None, line)
                continue
            for one in [parent] if parent in known else map(tidy, re.split(r"[;|]", parent)):
                found.add(child, (one if one in known else spellings.setdefault(_step_key(one), one)) or None, line)
    labels_by_name: dict[str, set[str]] = {}
    for child, name in zip(children, names, strict=True):
        labels_by_name.setdefault(name, set()).add(child)
    found.aliases = {name: min(labels) for name, labels in labels_by_name.items() if name and len(labels) == 1}
    found.aliases = {name: label for name, label in found.aliases.items() if name not in found.labels}


def _one_spelling(cells: list[str]) -> list[str]:
    """pandas writes a column of whole ids that has a gap as 3.0. Codes such as 01 and 1.10 stay as they are."""
    if all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in cells):
        return [cell.removesuffix(".0") for cell in cells]
    return cells
