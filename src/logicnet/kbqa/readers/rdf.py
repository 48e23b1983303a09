"""RDF files, parsed by pyoxigraph: Turtle, TriG, N-Triples and N-Quads."""

import io
import re
import zlib
from collections.abc import Iterator
from typing import Any

from logicnet.errors import InputError
from logicnet.io.cells import tidy
from logicnet.io.files import file_format
from logicnet.io.lines import CellRow, Lines

# By file extension, the name of pyoxigraph's format. TriG includes Turtle, and N-Quads includes N-Triples.
SYNTAXES = {
    ".ttl": "TRIG",
    ".turtle": "TRIG",
    ".trig": "TRIG",
    ".n3": "TRIG",
    ".nt": "N_QUADS",
    ".ntriples": "N_QUADS",
    ".nq": "N_QUADS",
    ".nquads": "N_QUADS",
}
UNREAD_FORMATS = (".rdf", ".owl", ".jsonld")
_NAMING = re.compile(
    r"https?://(?:www\.w3\.org/(?:2000/01/rdf-schema#label|2004/02/skos/core#(?:pref|alt|hidden)Label)"
    r"|schema\.org/(?:name|alternateName)|xmlns\.com/foaf/0\.1/name)"
)
_ALIAS_ENDINGS = ("altLabel", "hiddenLabel", "alternateName")
_DIRECTIVE = re.compile(r"\s*(?:@?prefix\s+\S*:|@?base)\s*<", re.IGNORECASE)
_STATEMENT = re.compile(r'\s*(?:<[^<>\s]+>|_:[^\s<]+)\s*<[^<>\s]+>\s*[<"_].*\.\s*(?:#.*)?')
_GENERATED_ID = re.compile(r"[0-9a-f]{24,32}")  # what the parser draws at random for a node written as []


def rdf_syntax(lines: Lines) -> str | None:
    """The syntax that a file's extension or first lines show, or None if it is no RDF."""
    extension = file_format(lines.path)
    if extension in UNREAD_FORMATS:
        raise InputError(f"{lines.path}: RDF/XML and JSON-LD are not read.", hint="Save the graph as Turtle.")
    if extension in SYNTAXES:
        return SYNTAXES[extension]
    if any(_DIRECTIVE.match(line) for _, line in lines.head()):
        return "TRIG"
    if any(_STATEMENT.fullmatch(line) for _, line in lines.head()):
        return "N_QUADS"
    return None


class _Utf8Stream:
    """The lines of a file in any encoding, as the bytes that the parser reads."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._block = io.BytesIO()

    def read(self, size: int) -> bytes:
        if data := self._block.read(size):
            return data
        block = self._lines.block()
        if block is None:
            return b""
        self._block = io.BytesIO(f"{block[1]}\n".encode())
        return self._block.read(size)


class RdfStatements:
    """The facts of an RDF file, from all of its graphs. A resource is named by its IRI, a literal by its text."""

    def __init__(self, lines: Lines, syntax: str) -> None:
        self._lines = lines
        self._syntax = syntax
        self._ranked_labels: list[tuple[tuple[bool, bool], str, str]] = []
        self._anonymous: dict[str, int] = {}
        # It keeps the anonymous nodes of two files apart when their facts are merged.
        self._fingerprint = zlib.crc32(repr(lines.head()).encode())

    def __iter__(self) -> Iterator[CellRow]:
        import pyoxigraph

        stream: Any = _Utf8Stream(self._lines)
        # Published graphs often have relative or malformed IRIs, which serve as names all the same.
        quads = pyoxigraph.parse(stream, getattr(pyoxigraph.RdfFormat, self._syntax), lenient=True)
        try:
            for number, quad in enumerate(quads, 1):
                term = quad.object
                if isinstance(term, pyoxigraph.Triple):  # a statement about a statement
                    continue
                subject = self._name(quad.subject)
                relation = quad.predicate.value
                target = self._name(term)
                if not target.strip():
                    continue
                if isinstance(term, pyoxigraph.Literal) and _NAMING.fullmatch(relation):
                    is_foreign = not (term.language or "en").startswith("en")
                    rank = (relation.endswith(_ALIAS_ENDINGS), is_foreign)
                    self._ranked_labels.append((rank, tidy(subject), tidy(target)))
                else:
                    yield number, (subject, relation, target)
        except SyntaxError as error:
            cause = re.sub(r"^Parser error [^:]*: ", "", error.msg)
            line = error.lineno or 1
            if (error.offset, error.end_offset) == (1, 1) and line > 1:  # at the break that ended the line before
                line -= 1
            raise InputError(f"{self._lines.path}, line {line}: is not valid RDF: {cause!r:.200}.") from None
        except MemoryError:  # the parser's way of saying that its buffer is full
            raise InputError(f"{self._lines.path}: a literal or an IRI passes 16 MB, or is never closed.") from None

    def labels(self) -> list[tuple[str, str]]:
        """After the facts are read, each resource's other names: labels before aliases, and English first."""
        return [(name, label) for _, name, label in sorted(self._ranked_labels, key=lambda entry: entry[0])]

    def _name(self, term: Any) -> str:
        if type(term).__name__ != "BlankNode":
            return term.value
        if self._syntax == "TRIG" and _GENERATED_ID.fullmatch(term.value):
            return f"_:{self._fingerprint:08x}-{self._anonymous.setdefault(term.value, len(self._anonymous))}"
        return f"_:{term.value}"
