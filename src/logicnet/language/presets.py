"""Rules that are written for the user: hierarchies, tag schemes and DIMACS files."""

import graphlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.language.ast import RESERVED, Declaration, Document, Expr, Rule, name
from logicnet.language.lark_utils import quote
from logicnet.language.parser import MAX_COLUMNS

# The prefixes for: begins a span, continues it, ends it, is a span of one token.
SCHEMES = {"bio": "BI", "iob1": "BI", "bioes": "BIES", "bilou": "BILU"}
_SCHEME_ALIASES = {"iob2": "bio", "iob": "bio", "iobes": "bioes", "biluo": "bilou"}


def _text(item: object) -> str:
    return unicodedata.normalize("NFC", str(item))


def hierarchy(edges: Iterable[tuple[str, str]] | Mapping[str, str], labels: Sequence[str] | None = None) -> Document:
    """`child -> parent` for each edge of a tree or DAG. Without `labels`, columns follow first mention."""
    pairs: dict[tuple[str, str], None] = {}
    for edge in edges.items() if isinstance(edges, Mapping) else edges:
        if isinstance(edge, str) or len(edge) != 2:
            raise RuleError(f"A hierarchy is made of (child, parent) pairs; got {edge!r}.")
        pairs[_text(edge[0]), _text(edge[1])] = None
    mentioned = dict.fromkeys(label for pair in pairs for label in pair)
    columns = list(mentioned) if labels is None else [_text(label) for label in labels]
    if unknown := mentioned.keys() - columns:
        first = min(unknown)
        raise RuleError(f'The hierarchy mentions "{first}", which is not in labels.{did_you_mean(first, columns)}')
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for child, parent in pairs:
        order.add(parent, child)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        raise RuleError(f"The hierarchy has a cycle through {listing(error.args[1][:-1])}.") from None
    rules = [Rule(Expr("implies", (name(child), name(parent)))) for child, parent in pairs]
    return Document(tuple(Declaration("label", label) for label in columns), tuple(rules))


def scheme_name(scheme: str) -> str:
    """The scheme's name as `SCHEMES` spells it."""
    known = _SCHEME_ALIASES.get(scheme.lower(), scheme.lower())
    if known not in SCHEMES:
        raise RuleError(f'"{scheme}" is not a tag scheme. Choose from {listing(SCHEMES)}.')
    return known


def split_tag(tag: str, scheme: str) -> tuple[str, str]:
    """The prefix and the type of a tag: ("B", "creative-work"). The outside tag is ("O", "")."""
    prefix, separator, kind = tag[:1].upper(), tag[1:2], tag[2:]
    if tag.upper() == "O" or (prefix and prefix in SCHEMES[scheme] and (not separator or separator in "-_" and kind)):
        return prefix, kind
    allowed = ", ".join(f"{prefix}-TYPE" for prefix in SCHEMES[scheme])
    raise RuleError(f'the tag "{tag}" is outside the {scheme} scheme, whose tags are O, {allowed}.')


def tagging(tags: Sequence[str] | Mapping[int, str], scheme: str) -> str:
    """The text of a scheme's transition rules. A position off either end has no tag, which settles both ends."""
    scheme = scheme_name(scheme)
    names = [_text(tags[i]) for i in sorted(tags)] if isinstance(tags, Mapping) else [_text(tag) for tag in tags]
    if not names:
        raise RuleError("Tagging needs at least one tag.")
    parts = {quote(tag, RESERVED): split_tag(tag, scheme) for tag in names}
    lines = [f"class tag[*]: {', '.join(quote(tag, RESERVED) for tag in names)}"]

    def among(prefixes: str, kind: str) -> str:
        return "{" + ", ".join(tag for tag, (p, k) in parts.items() if p in prefixes and k == kind) + "}"

    closing = "I" + SCHEMES[scheme][2:3]
    for tag, (prefix, kind) in parts.items():
        needs = []
        if prefix in ("B" if scheme == "iob1" else closing):
            needs.append(f"tag[t-1] in {among('BI', kind)}")
        if len(closing) == 2 and prefix in "BI":
            needs.append(f"tag[t+1] in {among(closing, kind)}")
        if needs:
            lines.append(f"{tag}: forall t: tag[t] = {tag} -> {' and '.join(needs)}")
    return "\n".join(lines) + "\n"


def is_dimacs(text: str, extension: str) -> bool:
    return extension in (".cnf", ".dimacs") or bool(re.search(r"(?im)^[ \t]*p\s+cnf\s+\d", text))


def dimacs(text: str) -> Document:
    """A DIMACS CNF file. Variable i becomes the label `x<i>`, and each clause a hard rule."""
    size: list[int] = []
    rules: list[Rule] = []
    clause: list[Expr] = []

    def close(line: int) -> None:
        body = Expr("or", tuple(clause)) if len(clause) > 1 else clause[0] if clause else name("false")
        rules.append(Rule(body, line=line))
        clause.clear()

    number = largest = 0
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        words = line.replace("\u2212", "-").lower().split()
        if words[:1] == ["%"]:
            break
        if not words or words[0][0] in "c#":
            continue
        header = words[:2] == ["p", "cnf"] and len(words) == 4 and not size and not rules
        try:
            numbers = [int(word) for word in words[2 * header :]]
        except ValueError:
            raise RuleError(
                f'line {number}: "{line[:60]}" is neither "p cnf VARIABLES CLAUSES" nor a clause.'
            ) from None
        size = numbers if header else size
        for literal in () if header else numbers:
            if size and abs(literal) > size[0]:
                raise RuleError(
                    f"line {number}: variable {abs(literal)} is past the {size[0]} that the header declares."
                )
            largest = max(largest, abs(literal))
            if literal:
                clause.append(name(f"x{literal}") if literal > 0 else Expr("not", (name(f"x{-literal}"),)))
            else:
                close(number)
    if clause:
        close(number)
    if size and len(rules) != size[1]:
        raise RuleError(f"the header declares {size[1]} clauses, and the file has {len(rules)}. Each ends with 0.")
    largest = size[0] if size else largest
    if largest > MAX_COLUMNS:
        raise RuleError(f"it has {largest:,} variables, and the limit is {MAX_COLUMNS:,}.")
    return Document(tuple(Declaration("label", f"x{i}") for i in range(1, largest + 1)), tuple(rules))
