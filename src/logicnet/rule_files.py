"""A file that states rules in any form: the rule language, DIMACS, or a taxonomy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from logicnet.errors import InputError, Message, Option, RuleError, listing
from logicnet.io import taxonomies
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format, open_text
from logicnet.io.lines import MAX_LINE, Line, too_long
from logicnet.language import presets
from logicnet.language.ast import Document
from logicnet.language.lark_utils import RuleTextError
from logicnet.language.parser import MAX_CHARACTERS, MAX_TEXT
from logicnet.language.taxonomy import Taxonomy
from logicnet.rule_text import read_text

HEAD_CHARACTERS = 100_000  # a file's form is told from this much of it


@dataclass(frozen=True)
class LoadedRules:
    """Rules as a syntax tree. From a taxonomy, `aliases` has the labels by their other names, such as their numbers."""

    document: Document
    aliases: dict[str, str] = field(default_factory=dict)
    is_taxonomy: bool = False


@contextmanager
def in_file(path: PathLike | None) -> Iterator[None]:
    """Put the file's name in front of any error about rules that is raised inside the block."""
    try:
        yield
    except RuleError as error:
        if path is None:
            raise
        separator = "," if isinstance(error, RuleTextError) else ":"  # the first kind opens with its line
        raise error.prefixed(f"{path}{separator} ") from None


def read_rules(
    path: PathLike, *, let: Mapping[str, Any] | None = None, single_path: bool = False, strict: bool = True
) -> LoadedRules:
    """Read a file of rules, whose form is told from its extension and its first lines.

    Args:
        path: The file, which may be a pipe.
        let: Python values to define by name, for a file in the rule language.
        single_path: For a taxonomy, whether a row has exactly one path from a root to a leaf.
        strict: Whether `single_path` with other rules is an error.
    """
    extension = file_format(path)
    if extension in (".csv", ".tsv", *TABLE_FORMATS):
        return _from_taxonomy(taxonomies.read_taxonomy_table(path), single_path)
    with open_text(path) as stream:
        text = stream.read(MAX_CHARACTERS + 1)
        head = text[:HEAD_CHARACTERS]

        def lines() -> Iterator[Line]:
            """An ontology may be far longer than rules can be."""
            first = (text + stream.readline(MAX_LINE)).removesuffix("\n").split("\n")
            for number, line in enumerate(chain(first, iter(lambda: stream.readline(MAX_LINE + 1), "")), 1):
                if len(line) > MAX_LINE:
                    raise too_long(path, number)
                yield number, line

        if extension == ".obo" or taxonomies.is_obo(head):
            return _from_taxonomy(taxonomies.read_obo(path, lines()), single_path)
        if extension != ".rules" and taxonomies.is_path_list(text[: MAX_CHARACTERS + 1]):
            return _from_taxonomy(taxonomies.read_paths(path, lines()), single_path)
        if '\ntable "' in text:  # the cells that print with the rules may run past their limit
            text += stream.read(MAX_TEXT)
    if extension != ".rules" and taxonomies.has_parent_heading(head):
        return _from_taxonomy(taxonomies.read_taxonomy_table(path), single_path)
    if single_path and strict:
        raise InputError(f"{path}: is no taxonomy, and ", Option("single_path", True), " is for one.")
    with in_file(path):
        if len(text) <= MAX_CHARACTERS and presets.is_dimacs(text, extension):
            return LoadedRules(presets.dimacs(text))
        return LoadedRules(read_text(text, let, Path(path).parent))


def taxonomy_rules(found: taxonomies.TaxonomyFile, single_path: bool) -> Document:
    """The rules of a taxonomy. A cycle is an error at the line that closes it."""
    if not found.labels:
        raise RuleError(f"{found.source}: names no label.")
    taxonomy = Taxonomy.of(list(found.labels), found.edges, single_path)
    if cycle := taxonomy.cycle():
        lines = sorted(found.edges[edge] for edge in zip(cycle, [*cycle[1:], cycle[0]], strict=True))
        place = f"{found.source}, {found.unit} {lines[-1]}"
        if len(cycle) == 1:
            raise RuleError(f'{place}: "{cycle[0]}" is its own parent.', hint="Leave the parent of a root empty.")
        hint = Message(f"Its edges are on {found.unit}s {listing(lines, quote='')}. Remove one.")
        raise RuleError(f"{place}: closes a cycle through {listing(cycle)}.", hint=hint)
    with in_file(found.source):
        return presets.taxonomy_document(taxonomy, found.edges)


def _from_taxonomy(found: taxonomies.TaxonomyFile, single_path: bool) -> LoadedRules:
    return LoadedRules(taxonomy_rules(found, single_path), found.aliases, is_taxonomy=True)
