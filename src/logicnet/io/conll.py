"""CoNLL files: a token a line with its tag last, a blank line between sentences, -DOCSTART- between documents."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.lines import Lines

NO_TAG = ("_", "?", "-")
MAX_TOKENS = 20_000  # in one sentence
CHUNK_LINES = 50_000
_TAG = re.compile(r"[A-Z]+([-_].+)?|[_?-]")
_SPACES = re.compile(r"[ \xa0]+")


@dataclass
class Sentence:
    """`tags` has None where a tag is unknown, and `lines` has each token's line number."""

    document: int
    words: list[str] = field(default_factory=list)
    tags: list[str | None] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Corpus:
    """A file, or a chunk of one. `text` has every line as it was read, from line `start` on."""

    source: str
    sentences: list[Sentence]
    text: list[str]
    start: int = 1
    separator: str = "\t"

    def __len__(self) -> int:
        return len(self.sentences)

    def with_tags(self, tags: Sequence[str]) -> bytes:
        """The text as it was read, with a tag added to each token's line."""
        lines = list(self.text)
        for number, tag in zip((n for sentence in self.sentences for n in sentence.lines), tags, strict=True):
            lines[number - self.start] = lines[number - self.start].rstrip(" \t") + self.separator + tag
        return "\n".join([*lines, ""]).encode()


def _cells(line: str) -> list[str]:
    line = line.strip(" \t")
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")] if " " in line else line.split("\t")
    return _SPACES.split(line) if line.strip() else []


def read_conll(path: PathLike, tagged: bool = True) -> Corpus:
    """Columns are split at tabs, or else at spaces. Unless `tagged`, a file may hold tokens alone."""
    return next(conll_chunks(Lines(path), tagged, together=None))


def conll_chunks(lines: Lines, tagged: bool = True, together: int | None = 1) -> Iterator[Corpus]:
    """A file in chunks, which split a document only after a multiple of `together` sentences; with None, never."""
    path, head = lines.path, [(line, row) for _, line in lines.head() if (row := _cells(line))]
    tokens = [(line, row) for line, row in head if row[0][0] != "#" and row[0] != "-DOCSTART-"]
    widths = Counter(len(row) for _, row in tokens)
    # Under a long comment, the first token settles the columns.
    width = max(widths, key=lambda size: (widths[size], size), default=0)
    # Running text has lines of one width only if they are few, and then they end in a word and not in a tag.
    if not tagged and width > 2 and len(tokens) < 4 and not any("\t" in t or _TAG.fullmatch(r[-1]) for t, r in tokens):
        raise InputError(f'{path}: "{tokens[0][0][:60]}" looks like running text. Put one token on a line.')
    sentences, text, start, separator = list[Sentence](), list[str](), 1, ""
    sentence, document, count = None, 0, 0
    for number, line in lines:
        row = _cells(line)
        if not row or row[0] == "-DOCSTART-":
            sentence, document, count = None, document + bool(row), 0 if row else count
        # "#" is also a token, as in a hashtag, so a comment is what does not fit the columns.
        elif sentence or row[0][0] != "#" or (len(row) == width and (width > 1 or " " not in row[0])):
            width = width or len(row)
            if len(row) != width or (tagged and width == 1):
                wanted = f"{width}, as in most lines" if width > 1 or not tagged else "a token and its tag"
                raise InputError(f'{path}, line {number}: "{line[:60]}" has {len(row)} column(s); expected {wanted}.')
            if sentence is None:
                if together and sentences and len(text) >= CHUNK_LINES and count % together == 0:
                    yield Corpus(str(path), sentences, text, start, separator)
                    sentences, text, start = [], [], number
                separator = separator or ("\t" if width == 1 or "\t" in line else " ")
                sentences.append(sentence := Sentence(document))
                count += 1
            elif len(sentence.words) == MAX_TOKENS:
                raise InputError(
                    f"{path}, line {number}: a sentence passes {MAX_TOKENS:,} tokens. Put blank lines between them."
                )
            row = row if line.isascii() else [unicodedata.normalize("NFC", cell) for cell in row]
            sentence.words.append(row[0])
            sentence.tags.append(None if width == 1 or row[-1] in NO_TAG else row[-1])
            sentence.lines.append(number)
        text.append(line)
    if not sentences:
        raise InputError(f"{path}: holds no tokens.")
    yield Corpus(str(path), sentences, text, start, separator)
