"""Which columns of a CoNLL file hold its tokens and its tags.

A plain file has the token first and the tag last. CoNLL-U, CoNLL-X and many others number each sentence's words in the
first column, and have their tags in one of several. The start of the file settles which.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.cells import fold
from logicnet.io.files import DataFile
from logicnet.io.lines import Line

NO_TAG = frozenset(["_", "?", "-", ""])
DOCUMENT_START = "-DOCSTART-"
CONLLU_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
TOKEN_NAMES = ("tokens", "token", "words", "word", "form", "chars")
TAG_NAMES = ("predictedtags", "nertags", "nertag", "tags", "tag", "labels", "label", "ner")  # folded, the best first
NAMES_COMMENT = re.compile(r"#\s*global\.columns\s*=(.*)")  # CoNLL-U Plus
_WORD_PART = re.compile(r"\d+[-.]\d+")  # in CoNLL-U, a token of several words (3-4), or a word that is left out (3.1)
_SPAN_TAG = re.compile(r"(?i)O|[BIESLUM]([-_].+)?")
_CAPITALS = re.compile(r"[A-Z]+([-_].+)?|[_?-]")
_SPACES = re.compile(r"[ \xa0]+")
IsTag = Callable[[str], bool]
Cells = list[str]


def split_line(line: str) -> Cells:
    """A line's cells, cut at tabs or else at spaces. A blank line has none."""
    line = line.strip(" \t")
    if "\t" not in line:
        return _SPACES.split(line) if line.strip() else []
    if " " in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    return line.split("\t")


def is_word_part(number: str) -> bool:
    """Whether the first cell of a numbered line says that the line is no word of its own."""
    return not number.isdecimal() and bool(_WORD_PART.fullmatch(number))


def looks_like_span_tag(tag: str) -> bool:
    """Whether a tag could be one of any scheme, such as O or B-PER."""
    return bool(_SPAN_TAG.fullmatch(tag))


@dataclass(frozen=True, slots=True)
class TagSource:
    """A column from 0. With `attribute`, its cells read `SpaceAfter=No|NER=B-PER`, and one without it has `default`."""

    column: int
    attribute: str | None = None
    default: str | None = None

    def read(self, cells: Cells) -> str | None:
        """A line's tag, or None if it is unknown."""
        tag = cells[self.column]
        if self.attribute is not None:
            tag = _attributes(tag).get(self.attribute, self.default or "")
        return None if tag in NO_TAG else tag


@dataclass(frozen=True, slots=True)
class ConllColumns:
    """How a file's lines are read.

    Attributes:
        width: The cells in a line; 0 if the start of the file has no token.
        numbered: Whether the first cell counts the words of the sentence.
        token: The token's column, from 0.
        tag: Where the tag is; None if tags are not read.
        header: The number of a line that names the columns, or 0.
    """

    width: int
    numbered: bool = False
    token: int = 0
    tag: TagSource | None = None
    header: int = 0


def find_columns(file: DataFile, head: Sequence[Line], tagged: bool | None, is_tag: IsTag) -> ConllColumns:
    """Settle the columns.

    Args:
        file: Its `token_column` and `tag_column` come before anything that is found.
        head: The file's first lines, with the blank ones.
        tagged: True if the file must have tags, False to read any that it has, and None to read none.
        is_tag: Tells the column of tags from the others.
    """
    tokens = [(number, line, cells) for number, line in head if _is_token(cells := split_line(line))]
    # A line whose token is blank starts with its separator, and has a cell fewer.
    widths = Counter(len(cells) for _, line, cells in tokens if line[0] not in " \t")
    widths = widths or Counter(len(cells) for _, _, cells in tokens)
    width = max(widths, key=lambda size: (widths[size], size), default=0)
    if width == 0:
        return ConllColumns(0)
    header = tokens[0][0] if _is_header(tokens[0][2]) else 0
    sentences = _sentences([line for line in head if line[0] != header], width)
    numbered = width > (2 if tagged else 1) and _count_words(sentences, width)
    if not tagged and not numbered and width > 2 and file.token_column is None:
        _refuse_running_text(file, [line for _, line, _ in tokens])
    names = tokens[0][2] if header else _declared_names(head, width, numbered)
    token = _token_column(file, names, width, numbered, sentences)
    tokens_alone = token == width - 1 and not header and file.tag_column is None
    numbered = numbered and token > 0  # or else the tokens happen to count up
    if tagged is None or (not tagged and tokens_alone):
        return ConllColumns(width, numbered, token, None, header)
    rows = [cells for sentence in sentences for cells in sentence if not (numbered and is_word_part(cells[0]))]
    tag: TagSource | None
    if file.tag_column is not None:
        tag = _named_tag_source(file, names, width, is_tag)
    elif (named := _usual_position(names, TAG_NAMES)) is not None:
        tag = TagSource(named)
    elif numbered or token > 0:
        tag = _fitting_tag_source(file, names, rows, range(token + 1, width), is_tag)
        if tag is None and tagged:  # the caller then names a cell that is no tag
            tag = TagSource(names.index("UPOS") if "UPOS" in names else width - 1)
    else:
        tag = TagSource(width - 1)
    if tag and tag.column == token and width > 1:
        raise InputError(
            f"{file}: column {token + 1} cannot hold both the tokens and the tags.",
            hint=Message("Give ", Option("token_column"), " and ", Option("tag_column"), "."),
        )
    return ConllColumns(width, numbered, token, tag, header)


def _is_token(cells: Cells) -> bool:
    return bool(cells) and not cells[0].startswith("#") and cells[0] != DOCUMENT_START


def _is_header(cells: Cells) -> bool:
    names = set(map(fold, cells))
    return not names.isdisjoint(TOKEN_NAMES) and not names.isdisjoint(TAG_NAMES)


def _sentences(head: Sequence[Line], width: int) -> list[list[Cells]]:
    sentences: list[list[Cells]] = [[]]
    for _, line in head:
        cells = split_line(line)
        if not cells:
            sentences.append([])
        elif len(cells) == width and _is_token(cells):
            sentences[-1].append(cells)
    return [sentence for sentence in sentences if sentence]


def _count_words(sentences: list[list[Cells]], width: int) -> bool:
    """Whether the first column counts up in the sentences. A few may have lost a line."""
    firsts = [[cells[0] for cells in sentence if not is_word_part(cells[0])] for sentence in sentences]
    cells = [cell for sentence in firsts for cell in sentence]
    if not cells or sum(cell.isdecimal() and len(cell) < 10 for cell in cells) < 0.9 * len(cells):
        return False
    numbers = [[int(cell) for cell in sentence if cell.isdecimal() and len(cell) < 10] for sentence in firsts]
    steps = [after - before for sentence in numbers for before, after in zip(sentence, sentence[1:], strict=False)]
    if not steps:
        return width >= len(CONLLU_NAMES)
    return steps.count(1) > 0.5 * len(steps)


def _refuse_running_text(file: DataFile, lines: Sequence[str]) -> None:
    """Running text has lines of one width only if they are few, and then they end in a word and not in a tag."""
    if len(lines) < 4 and not any("\t" in line or _CAPITALS.fullmatch(split_line(line)[-1]) for line in lines):
        raise InputError(f'{file}: "{lines[0][:60]}" looks like running text.', hint="Put one token on a line.")


def _declared_names(head: Sequence[Line], width: int, numbered: bool) -> Sequence[str]:
    for _, line in head:
        if match := NAMES_COMMENT.fullmatch(line):
            return match[1].split()[:width]
    # With a column added, as `predict` does, it is CoNLL-U still.
    if numbered and width - len(CONLLU_NAMES) in (0, 1):
        return CONLLU_NAMES
    return ()


def _usual_position(names: Sequence[str], usual: Sequence[str]) -> int | None:
    """The column that has the first of the usual names."""
    folded = list(map(fold, names))
    return next((folded.index(name) for name in usual if name in folded), None)


def _position(file: DataFile, option: Option, names: Sequence[str], width: int) -> int:
    """The column, from 0, that an option names or numbers."""
    positions = {str(position + 1): position for position in range(width)}
    positions |= {fold(name): position for position, name in enumerate(names)}
    position = positions.get(fold(str(option.value)))
    if position is None:
        named = f", or one of {listing(names, most=12)}" if names else ""
        raise InputError(f"{file}: has no column for ", option, f". Give a number from 1 to {width}{named}.")
    return position


def _token_column(
    file: DataFile, names: Sequence[str], width: int, numbered: bool, sentences: list[list[Cells]]
) -> int:
    if file.token_column is not None:
        return _position(file, Option("token_column", file.token_column), names, width)
    if (named := _usual_position(names, TOKEN_NAMES)) is not None:
        return named
    if numbered:
        return 1
    long = [sentence for sentence in sentences if len(sentence) > 2]
    if width > 2 and len(long) > 1 and all(len({cells[0] for cells in sentence}) == 1 for sentence in long):
        raise InputError(
            f'{file}: its first column is the same throughout a sentence, as in "{long[0][0][0]:.40}", so it holds no '
            "tokens.",
            hint=Message("Say which does, with ", Option("token_column"), "."),
        )
    return 0


def _attributes(cell: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in cell.split("|"))
    return {name: value for name, equals, value in pairs if equals}


def _attribute_source(column: int, attribute: str, is_tag: IsTag) -> TagSource:
    """Files that keep spans among the attributes often mark only the tokens inside one."""
    return TagSource(column, attribute, "O" if is_tag("O") else None)


def _named_tag_source(file: DataFile, names: Sequence[str], width: int, is_tag: IsTag) -> TagSource:
    """The option reads COLUMN or COLUMN:ATTRIBUTE. A declared name may hold a colon too."""
    asked = str(file.tag_column)
    column, _, attribute = asked.rpartition(":")
    if not column or fold(asked) in map(fold, names):
        return TagSource(_position(file, Option("tag_column", asked), names, width))
    return _attribute_source(_position(file, Option("tag_column", column), names, width), attribute, is_tag)


def _fitting_tag_source(
    file: DataFile, names: Sequence[str], rows: list[Cells], columns: range, is_tag: IsTag
) -> TagSource | None:
    """The last column if it holds tags; or else UPOS if it does, or the only one that does."""

    def holds_tags(source: TagSource) -> bool:
        tags = list(filter(None, map(replace(source, default=None).read, rows)))
        return 2 * sum(map(is_tag, tags)) > len(tags)

    def marked(source: TagSource) -> int:
        return sum(source.read(cells) not in (None, "O") for cells in rows)

    last = TagSource(columns.stop - 1)
    sources = [TagSource(column) for column in columns]
    for column in columns:
        attributes = dict.fromkeys(
            name for cells in rows if "=" in cells[column] for name in _attributes(cells[column])
        )
        sources += [_attribute_source(column, name, is_tag) for name in list(attributes)[:100]]
    fitting = list(filter(holds_tags, sources))
    upos = TagSource(names.index("UPOS")) if "UPOS" in names else None
    if last in fitting:
        # Corpora with nested names have them in a last column that is nearly all O.
        is_conllu = names == CONLLU_NAMES
        fitting = [
            source for source in fitting if source == last or (not is_conllu and marked(source) > 2 * marked(last))
        ]
    elif upos in fitting:
        return upos
    if len(fitting) > 1:
        choices = [":".join(filter(None, [str(source.column + 1), source.attribute])) for source in fitting]
        raise InputError(
            f"{file}: columns {listing(choices, quote='')} could each hold the tags.",
            hint=Message("Choose one, as in ", Option("tag_column", choices[0]), "."),
        )
    return next(iter(fitting), None)
