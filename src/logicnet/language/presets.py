"""Rules that are written for the user: hierarchies, tag schemes and DIMACS files."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from logicnet._words import normalized
from logicnet.errors import Message, Option, RuleError, did_you_mean, listing
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import RESERVED, Declaration, Document, Expr, LogicExpr, NameExpr, NotExpr, Rule
from logicnet.language.lark_utils import error_at, quote
from logicnet.language.parser import MAX_COLUMNS
from logicnet.language.taxonomy import Taxonomy, path_rules

# The prefixes of the tags that begin a span, continue it, end it, and make a span of one token.
SCHEMES = {"bio": "BI", "iob1": "BI", "bioes": "BIES", "bilou": "BILU", "bmes": "BMES"}
_SCHEME_ALIASES = {"iob2": "bio", "iob": "bio", "iobes": "bioes", "biluo": "bilou", "bmeso": "bmes"}
Edges = Iterable[Sequence[Any]] | Mapping[Any, Any]
Tags = Sequence[str] | Mapping[int, str] | Mapping[str, str] | Mapping[str, int]


def _text(item: object) -> str:
    return normalized("NFC", str(item))


@collector_paused()
def hierarchy(edges: Edges, labels: Sequence[str] | None = None, *, single_path: bool = False) -> Document:
    """`child -> parent` for each edge of a tree or DAG.

    Args:
        edges: (child, parent) pairs, or a dict by child. In place of a parent there may be a list of parents, or None
            (or NaN, or "") for a root.
        labels: The order of the columns. Without it they follow first mention.
        single_path: Whether the true labels are exactly one path from a root to a leaf.

    >>> print(hierarchy({"cat": ["pet", "feline"], "pet": None}), end="")
    label cat
    label pet
    label feline
    cat -> pet
    cat -> feline
    """
    mentioned: dict[str, None] = {}
    pairs: dict[tuple[str, str], None] = {}
    for child, parents in _families(edges):
        mentioned[child] = None
        for parent in parents:
            mentioned[parent] = None
            pairs[child, parent] = None
    columns = list(mentioned) if labels is None else [_text(label) for label in labels]
    if unknown := mentioned.keys() - columns:
        first = min(unknown)
        raise RuleError(f'The hierarchy mentions "{first}", which is not in labels.{did_you_mean(first, columns)}')
    if len(columns) > MAX_COLUMNS:
        raise RuleError(f"The hierarchy has {len(columns):,} labels, and the limit is {MAX_COLUMNS:,}.")
    taxonomy = Taxonomy.of(columns, pairs, single_path)
    if cycle := taxonomy.cycle():
        raise RuleError(f"The hierarchy has a cycle through {listing(cycle)}.")
    return taxonomy_document(taxonomy, pairs)


@collector_paused()
def taxonomy_document(taxonomy: Taxonomy, edges: Iterable[tuple[str, str]]) -> Document:
    """The rules of a taxonomy that has no cycle. `edges` are its (child, parent) pairs, in the order of their rules."""
    if taxonomy.single_path:
        rules = path_rules(taxonomy)
    else:
        names = {label: NameExpr(label) for label in taxonomy.labels}
        rules = [Rule(LogicExpr("->", (names[child], names[parent]))) for child, parent in edges]
    return Document(tuple(Declaration("label", label) for label in taxonomy.labels), tuple(rules))


def _families(edges: Edges) -> Iterator[tuple[str, list[str]]]:
    """Each child with its parents."""
    if hasattr(edges, "columns"):
        raise RuleError("A hierarchy is made of (child, parent) pairs; got a table. Pass zip(children, parents).")
    for edge in edges.items() if hasattr(edges, "items") else edges:
        if isinstance(edge, str | Mapping) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise RuleError(f"A hierarchy is made of (child, parent) pairs; got {edge!r}.")
        child, above = map(_plain, edge)
        if isinstance(child, str) and isinstance(above, str) and child and above:
            yield _text(child), [_text(above)]
            continue
        if isinstance(above, Mapping):
            raise RuleError(f'A hierarchy maps each child to its parents; got a dict for "{child}".')
        if _is_blank(child) or _is_collection(child):
            raise RuleError(f"A child in a hierarchy is one name; got {child!r}.")
        parents = [_plain(parent) for parent in above] if _is_collection(above) else [above]
        if any(map(_is_collection, parents)):
            raise RuleError(f'The parents of "{child}" should be names; got {above!r}.')
        names = [_label(parent) for parent in parents if not _is_blank(parent)]
        if isinstance(above, set | frozenset):
            names.sort()  # a set's order differs from run to run, and would reorder the columns
        yield _label(child), names


def _plain(item: Any) -> Any:
    """An array, a tensor or one of their numbers as Python's own."""
    return item.tolist() if hasattr(item, "tolist") else item


def _is_collection(item: object) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str)


def _is_blank(item: object) -> bool:
    """None, "", NaN or pandas' NA, the last two of which are not equal to themselves."""
    return item is None or (item == item) is not True or item == ""


def _label(item: object) -> str:
    """A column of whole ids with a gap for the root holds floats, and 3.0 is then the label "3"."""
    if isinstance(item, float) and item.is_integer():
        item = int(item)
    return _text(item)


def scheme_name(scheme: str) -> str:
    """The scheme's name as `SCHEMES` spells it."""
    known = _SCHEME_ALIASES.get(scheme.lower(), scheme.lower())
    if known not in SCHEMES:
        raise RuleError(f'"{scheme}" is not a tag scheme. Choose from {listing(SCHEMES)}.')
    return known


def split_tag(tag: str, scheme: str) -> tuple[str, str]:
    """The prefix and the type of a tag. The outside tag is ("O", "").

    >>> split_tag("B-creative-work", "bio")
    ('B', 'creative-work')
    """
    if tag.upper() == "O":
        return "O", ""
    prefixes = list(SCHEMES[scheme])
    prefix = tag[:1].upper()
    kind = tag[2:]
    if prefix in prefixes and (len(tag) == 1 or (tag[1] in "-_" and kind)):
        return prefix, kind
    allowed = ", ".join(f"{prefix}-TYPE" for prefix in prefixes)
    raise RuleError(f'the tag "{tag}" is outside the {scheme} scheme, whose tags are O, {allowed}.')


def tagging(tags: Tags, scheme: str, never: Iterable[str] = (), name: str = "tag") -> str:
    """The text of a scheme's transition rules. A position off either end has no tag, which settles both ends.

    Args:
        tags: The tags in the order of the logit columns, or an `id2label` or `label2id`. Ids may be text.
        scheme: One of `SCHEMES`.
        never: Tags that have a column but are never predicted, such as "[PAD]". They may be outside the scheme.
        name: Of the output.

    >>> print(tagging({"0": "PAD", "1": "O", "2": "B", "3": "I"}, "bio", never=["PAD"]), end="")
    class tag[*]: PAD, O, B, I
    never: forall t: tag[t] not in {PAD}
    I: forall t: tag[t] = I -> tag[t-1] in {B, I}
    """
    scheme = scheme_name(scheme)
    begin, inside, *end_and_single = list(SCHEMES[scheme])
    names = _tags_in_order(tags)
    if not names:
        raise RuleError("Tagging needs at least one tag.")
    barred = dict.fromkeys(map(_text, [never] if isinstance(never, str) else never))
    if unknown := [tag for tag in barred if tag not in names]:
        raise RuleError(Option("never"), f' has "{unknown[0]}", which is not a tag.{did_you_mean(unknown[0], names)}')
    parts = _split_tags([tag for tag in names if tag not in barred], scheme, list(barred))
    by_type = defaultdict(list)
    for tag, (prefix, kind) in parts.items():
        by_type[kind].append((prefix, tag))

    def among(wanted: Sequence[str], kind: str) -> str:
        return _as_set(tag for prefix, tag in by_type[kind] if prefix in wanted)

    opening = [begin, inside]
    closing = [inside, *end_and_single[:1]]
    followers = [begin] if scheme == "iob1" else closing
    output = quote(name, RESERVED)
    lines = [f"class {output}[*]: {', '.join(quote(tag, RESERVED) for tag in names)}"]
    if barred:
        lines.append(f"never: forall t: {output}[t] not in {_as_set(barred)}")
    for tag, (prefix, kind) in parts.items():
        needs = []
        if prefix in followers:
            needs.append(f"{output}[t-1] in {among(opening, kind)}")
        if end_and_single and prefix in opening:
            needs.append(f"{output}[t+1] in {among(closing, kind)}")
        if needs:
            quoted = quote(tag, RESERVED)
            lines.append(f"{quoted}: forall t: {output}[t] = {quoted} -> {' and '.join(needs)}")
    return "\n".join(lines) + "\n"


def _as_set(tags: Iterable[str]) -> str:
    return "{" + ", ".join(quote(tag, RESERVED) for tag in tags) + "}"


def _split_tags(tags: list[str], scheme: str, barred: list[str]) -> dict[str, tuple[str, str]]:
    parts = {}
    errors = {}
    for tag in tags:
        try:
            parts[tag] = split_tag(tag, scheme)
        except RuleError as error:
            errors[tag] = error
    if errors:
        hint = Message("Tags that are never predicted, such as [PAD], go in ", Option("never"), ".")
        raise RuleError(next(iter(errors.values())).cause, hint=hint)
    if not parts:
        raise RuleError(Option("never"), f" leaves no tag to predict: it has {listing(barred)}.")
    return parts


def _tags_in_order(tags: Tags) -> list[str]:
    if isinstance(tags, str | set | frozenset):
        raise RuleError(f"Tags come as a list in the order of the logit columns; got a {type(tags).__name__}.")
    if not isinstance(tags, Mapping):
        return [_text(tag) for tag in tags]
    pairs: list[tuple[Hashable, Hashable]] = list(tags.items())
    if any(_column(key) is None for key, _ in pairs):  # a label2id
        pairs = [(value, key) for key, value in pairs]
    by_column = {_column(key): _text(tag) for key, tag in pairs}
    if None in by_column:
        raise RuleError("A dict of tags should map column numbers to tags, or tags to column numbers.")
    missing = [column for column in range(len(pairs)) if column not in by_column]
    if missing:
        raise RuleError(
            f"The {len(pairs)} tags should be numbered from 0 to {len(pairs) - 1}, as their logit columns are, "
            f"but none has the number {missing[0]}."
        )
    return [by_column[column] for column in range(len(pairs))]


def _column(key: object) -> int | None:
    """An id as a number. JSON holds the keys of an `id2label` as text."""
    if isinstance(key, Integral) or (isinstance(key, str) and re.fullmatch(r"-?[0-9]{1,9}", key)):
        return int(key)
    return None


def is_dimacs(text: str, extension: str) -> bool:
    """Whether a file's extension or its header says that it is DIMACS CNF."""
    return extension in (".cnf", ".dimacs") or bool(re.search(r"(?im)^[ \t]*p\s+cnf\s+\d", text))


def dimacs(text: str) -> Document:
    """A DIMACS CNF file. Variable i becomes the label `x<i>`, and each clause a hard rule.

    >>> print(dimacs("p cnf 2 1\\n1 -2 0"), end="")
    label x1
    label x2
    x1 or not x2
    """
    header: list[int] = []  # the numbers of variables and of clauses
    rules: list[Rule] = []
    clause: list[int] = []
    largest = 0
    number = 0
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        words = line.replace("\u2212", "-").lower().split()
        if words[:1] == ["%"]:
            break
        if not words or words[0][0] in "c#":
            continue
        if words[:2] == ["p", "cnf"] and len(words) == 4 and not header and not rules:
            header = _whole_numbers(words[2:], line, number)
            continue
        for literal in _whole_numbers(words, line, number):
            if header and abs(literal) > header[0]:
                raise error_at(
                    number, None, f"variable {abs(literal)} is past the {header[0]} that the header declares."
                )
            largest = max(largest, abs(literal))
            if literal:
                clause.append(literal)
            else:
                rules.append(Rule(_clause(clause), line=number))
                clause = []
    if clause:
        rules.append(Rule(_clause(clause), line=number))
    if header:
        largest, clauses = header
        if len(rules) != clauses:
            raise RuleError(f"the header declares {clauses} clauses, and the file has {len(rules)}. Each ends with 0.")
    if largest > MAX_COLUMNS:
        raise RuleError(f"it has {largest:,} variables, and the limit is {MAX_COLUMNS:,}.")
    return Document(tuple(Declaration("label", f"x{i}") for i in range(1, largest + 1)), tuple(rules))


def _whole_numbers(words: list[str], line: str, number: int) -> list[int]:
    try:
        return [int(word) for word in words]
    except ValueError:
        raise error_at(number, None, f'"{line[:60]}" is neither "p cnf VARIABLES CLAUSES" nor a clause.') from None


def _clause(literals: list[int]) -> Expr:
    operands: list[Expr] = []
    for literal in literals:
        name = NameExpr(f"x{abs(literal)}")
        operands.append(name if literal > 0 else NotExpr(name))
    if not operands:
        return NameExpr("false")
    if len(operands) == 1:
        return operands[0]
    return LogicExpr("or", tuple(operands))
