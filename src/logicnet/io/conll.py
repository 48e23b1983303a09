"""CoNLL files: a token a line with its tag last, a blank line between sentences, -DOCSTART- between documents."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from xopen import xopen

from logicnet.errors import InputError
from logicnet.io.files import PathLike, open_text, replacing

NO_TAG = ("_", "?", "-")
MAX_TOKENS = 20_000  # in one sentence


@dataclass
class Sentence:
    """`tags` has None where a tag is unknown, and `lines` has each token's line number."""

    document: int
    words: list[str] = field(default_factory=list)
    tags: list[str | None] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Corpus:
    source: str
    sentences: list[Sentence]
    text: list[str]  # every line as it was read

    def __len__(self) -> int:
        return len(self.sentences)


def _cells(line: str) -> list[str]:
    cells = [cell.strip(" ") for cell in line.strip(" \t").split("\t")]
    return cells if len(cells) > 1 else re.split(r"[ \xa0]+", cells[0])


def read_conll(path: PathLike, tagged: bool = True) -> Corpus:
    """Columns are split at tabs, or else at spaces. Unless `tagged`, a file may hold tokens alone."""
    with open_text(path) as stream:
        text = stream.read().removesuffix("\n").split("\n")
    rows = [_cells(line) if line.strip() else [] for line in text]
    widths = Counter(len(row) for row in rows if row and row[0][0] != "#" and row[0] != "-DOCSTART-")
    if not widths:
        raise InputError(f"{path}: holds no tokens.")
    width = max(widths, key=lambda size: (widths[size], size))
    sentences, document = [Sentence(0)], 0
    for number, row in enumerate(rows, 1):
        sentence = sentences[-1]
        # "#" is also a token, as in a hashtag, so a comment is what does not fit the columns.
        if row and row[0][0] == "#" and not sentence.words and (len(row) != width or (width == 1 and " " in row[0])):
            continue
        if not row or row[0] == "-DOCSTART-":
            document += bool(row)
            sentences.append(Sentence(document))
            continue
        if len(row) != width or (tagged and width == 1):
            wanted = f"{width}, as in most lines" if width > 1 or not tagged else "a token and its tag"
            raise InputError(
                f'{path}, line {number}: "{text[number - 1][:60]}" has {len(row)} column(s); expected {wanted}.'
            )
        if len(sentence.words) == MAX_TOKENS:
            raise InputError(
                f"{path}, line {number}: a sentence passes {MAX_TOKENS:,} tokens. Put blank lines between them."
            )
        sentence.words.append(unicodedata.normalize("NFC", row[0]))
        sentence.tags.append(None if width == 1 or row[-1] in NO_TAG else unicodedata.normalize("NFC", row[-1]))
        sentence.lines.append(number)
    return Corpus(str(path), [sentence for sentence in sentences if sentence.words], text)


def write_conll(corpus: Corpus, tags: Sequence[str], path: PathLike) -> None:
    """The file as it was read, with a tag added to each token's line."""
    lines = list(corpus.text)
    numbers = [number - 1 for sentence in corpus.sentences for number in sentence.lines]
    separator = "\t" if len(_cells(lines[numbers[0]])) == 1 or "\t" in lines[numbers[0]] else " "
    for index, tag in zip(numbers, tags, strict=True):
        lines[index] = lines[index].rstrip(" \t") + separator + tag
    with replacing(path) as draft, xopen(draft, "wt", encoding="utf-8", threads=0) as stream:
        stream.writelines(f"{line}\n" for line in lines)
