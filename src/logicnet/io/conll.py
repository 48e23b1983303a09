"""Tagged sentences: CoNLL and CoNLL-U with a token on each line, and JSON with a sentence in each object."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.cells import as_text, fold
from logicnet.io.conll_columns import (
    DOCUMENT_START,
    NAMES_COMMENT,
    NO_TAG,
    TAG_NAMES,
    TOKEN_NAMES,
    Cells,
    ConllColumns,
    IsTag,
    find_columns,
    is_word_part,
    looks_like_span_tag,
    split_line,
)
from logicnet.io.files import JSON_FORMATS, TABLE_FORMATS, DataFile, PathLike, file_format
from logicnet.io.lines import Lines
from logicnet.io.records import read_records

MAX_TOKENS = 20_000  # in one sentence
CHUNK_LINES = 50_000  # or tokens, in JSON
HEAD_LINES = 1_000  # the columns are settled from this many
PREDICTED = "predicted_tags"  # the key, or the column's name, under which tags are added
IGNORED = -100  # PyTorch's and Hugging Face's unknown tag
_FIELD = re.compile(r"#\s*([^\s=:]{1,100})\s*[=:](.*)")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b")
#: For each sentence, what was predicted of it as a whole, by name. It is empty if nothing was.
SentenceAnswers = Sequence[Mapping[str, Any]]


@dataclass
class Sentence:
    """Some tokens, with a tag each.

    Attributes:
        document: A number that the sentences of one document share.
        words: The tokens. One may be empty.
        tags: None where a tag is unknown.
        lines: Each token's line number.
        fields: What is said of it as a whole, as text: its other keys in JSON, or "# name = value" lines before it.
    """

    document: int
    words: list[str] = field(default_factory=list)
    tags: list[str | None] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Corpus:
    """A file of sentences, or a chunk of one.

    Attributes:
        source: The file, for messages.
        sentences: At least one.
        text: Of a CoNLL file, every line as it was read, from line `start` on.
        separator: What parts the columns of those lines.
        fillers: What is added to the lines that have the columns but no word, by line number, when tags are.
        records: Of a JSON file, each sentence's object.
        unit: What the sentences' `lines` count: "line", or "row" in a JSON array.
    """

    source: str
    sentences: list[Sentence]
    text: list[str]
    start: int = 1
    separator: str = "\t"
    fillers: dict[int, str] = field(default_factory=dict)
    records: list[dict[str, Any]] = field(default_factory=list)
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def place(self) -> str:
        """What a message puts before a line number, as in "train.conll, line"."""
        return f"{self.source}, {self.unit}"

    def with_tags(self, tags: Sequence[str], answers: SentenceAnswers = ()) -> bytes:
        """As CoNLL: the text as it was read, with a last column of `tags`, which has one for each token.

        The `answers` of a sentence go on lines such as "# predicted_intent = play" before it.
        """
        comments = ["".join(f"# {key} = {value}\n" for key, value in own.items()) for own in self._keyed(answers)]
        if self.records:
            sentences = [
                comment
                + "".join(f"{' '.join(word.split())}\t{tag}\n" for word, tag in zip(sentence.words, own, strict=True))
                for comment, (sentence, own) in zip(comments, self._dealt(tags), strict=True)
            ]
            return "\n".join([*sentences, ""]).encode()
        added = dict(self.fillers)
        for sentence, own in self._dealt(tags):
            added.update((number, self.separator + tag) for number, tag in zip(sentence.lines, own, strict=True))
        lines = list(self.text)
        for number, addition in added.items():
            lines[number - self.start] = lines[number - self.start].rstrip(" \t") + addition
        for sentence, comment in zip(self.sentences, comments, strict=True):
            first = sentence.lines[0] - self.start
            lines[first] = comment + lines[first]
        return "\n".join([*lines, ""]).encode()

    def records_with_tags(self, tags: Sequence[str], answers: SentenceAnswers = ()) -> bytes:
        """As JSON Lines: each sentence's object, with its `tags` under `PREDICTED`, and then its `answers`."""
        records = self.records or [{"tokens": sentence.words} for sentence in self.sentences]
        together = zip(records, self._dealt(tags), self._keyed(answers), strict=True)
        tagged = [{**record, PREDICTED: own, **more} for record, (_, own), more in together]
        # Half of a surrogate pair is valid in JSON only as an escape, which is how this handler writes it.
        return "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in tagged).encode(errors="backslashreplace")

    def _keyed(self, answers: SentenceAnswers) -> list[dict[str, Any]]:
        return [{f"predicted_{name}": value for name, value in own.items()} for own in answers or [{}] * len(self)]

    def _dealt(self, tags: Sequence[str]) -> Iterator[tuple[Sentence, list[str]]]:
        remaining = iter(tags)
        return ((sentence, list(islice(remaining, len(sentence.words)))) for sentence in self.sentences)


def read_conll(path: PathLike, tagged: bool | None = True, is_tag: IsTag = looks_like_span_tag) -> Corpus:
    """A whole file of sentences, in JSON if its extension says so.

    Args:
        path: The file. As a `DataFile` it can name the columns.
        tagged: True if the file must have tags, False to read any that it has, and None to read none.
        is_tag: Where several columns or keys could hold the tags, tells which does.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "t.conll").write_text("1 Ann B-PER\\n2 left O\\n")
    ...     read_conll(f"{folder}/t.conll").sentences
    [Sentence(document=0, words=['Ann', 'left'], tags=['B-PER', 'O'], lines=[1, 2], fields={})]
    """
    return next(conll_chunks(path, tagged, is_tag, together=None))


def conll_chunks(
    path: PathLike, tagged: bool | None = True, is_tag: IsTag = looks_like_span_tag, together: int | None = 1
) -> Iterator[Corpus]:
    """`read_conll` in chunks. They split a document only after a multiple of `together` sentences; with None, never."""
    file = DataFile.of(path)
    if file_format(path) in JSON_FORMATS:
        return _json_chunks(file, tagged, is_tag, together)
    if file_format(path) in TABLE_FORMATS:
        raise InputError(f"{path}: is a table, and sentences are needed.", hint="Give a CoNLL or a JSON Lines file.")
    return _column_chunks(file, tagged, is_tag, together)


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _too_many_tokens(place: str) -> InputError:
    return InputError(f"{place}: a sentence passes {MAX_TOKENS:,} tokens.", hint="Put blank lines between them.")


def _column_chunks(file: DataFile, tagged: bool | None, is_tag: IsTag, together: int | None) -> Iterator[Corpus]:
    lines = Lines(file)
    columns = find_columns(file, lines.peek(HEAD_LINES), tagged, is_tag)
    sentences: list[Sentence] = []
    text: list[str] = []
    fillers: dict[int, str] = {}
    start = 1
    separator = ""
    sentence = None  # the one that is being read
    fields: dict[str, str] = {}  # of the next one
    document = 0
    in_document = 0  # sentences so far
    for number, line in lines:
        cells = split_line(line)
        has_hash = "#" in line and cells[0].startswith("#")  # the first test is the quicker
        if not cells:
            sentence = None
        elif cells[0] == DOCUMENT_START or (has_hash and _NEW_DOCUMENT.match(line)):
            sentence = None
            document += 1
            in_document = 0
        elif has_hash and _is_comment(cells, columns, in_sentence=sentence is not None):
            if NAMES_COMMENT.fullmatch(line):
                fillers[number] = f" {PREDICTED}"
            elif named := _FIELD.fullmatch(line):
                fields[named[1]] = _composed(named[2].strip())
        elif number == columns.header:
            fillers[number] = _separator_of(line, cells) + PREDICTED
        elif columns.numbered and is_word_part(cells[0]):
            fillers[number] = _separator_of(line, cells) + "_"
        else:
            if len(cells) != columns.width or (tagged and columns.width == 1):
                if columns.width == 0:  # under a long comment, the first token settles the columns
                    columns = find_columns(file, [(number, line)], tagged, is_tag)
                cells = _full_cells(cells, columns, line, f"{file}, line {number}")
            if sentence is None:
                if together and sentences and len(text) >= CHUNK_LINES and in_document % together == 0:
                    yield Corpus(str(file), sentences, text, start, separator, fillers)
                    sentences, text, fillers = [], [], {}
                    start = number
                separator = separator or _separator_of(line, cells)
                sentence = Sentence(document, fields=fields)
                fields = {}
                sentences.append(sentence)
                in_document += 1
            elif len(sentence.words) == MAX_TOKENS:
                raise _too_many_tokens(f"{file}, line {number}")
            if not line.isascii():
                cells = list(map(_composed, cells))
            sentence.words.append(cells[columns.token])
            sentence.tags.append(columns.tag.read(cells) if columns.tag else None)
            sentence.lines.append(number)
        text.append(line)
    if not sentences:
        raise InputError(f"{file}: holds no tokens.")
    yield Corpus(str(file), sentences, text, start, separator, fillers)


def _separator_of(line: str, cells: Cells) -> str:
    return "\t" if len(cells) == 1 or "\t" in line else " "


def _is_comment(cells: Cells, columns: ConllColumns, in_sentence: bool) -> bool:
    """For a line that starts with "#". That is also a token, as in a hashtag, so a comment is what does not fit."""
    if columns.numbered:
        return True
    if in_sentence:
        return False
    if len(cells) == 4 and cells[0] == "#" and cells[2] == "=":  # a field, though it has as many cells as a token
        return True
    return len(cells) != columns.width or (columns.width == 1 and " " in cells[0])


def _full_cells(cells: Cells, columns: ConllColumns, line: str, place: str) -> Cells:
    """A line that lacks a cell is sound if it starts with its separator, since its token is then white space."""
    if len(cells) == columns.width and not (columns.width == 1 and columns.tag):
        return cells
    if len(cells) == columns.width - 1 and line[0] in " \t" and columns.token == 0:
        return ["", *cells]
    if len(cells) < columns.width and len(line.split("\t")) == columns.width > 2:  # its last cells are empty
        return [cell.strip(" ") for cell in line.split("\t")]
    wanted = f"{columns.width}, as in most lines"
    if columns.width == 1 and columns.tag:
        wanted = "a token and its tag"
    raise InputError(f'{place}: "{line[:60]}" has {len(cells)} column(s); expected {wanted}.')


def _json_chunks(file: DataFile, tagged: bool | None, is_tag: IsTag, together: int | None) -> Iterator[Corpus]:
    sentences: list[Sentence] = []
    records: list[dict[str, Any]] = []
    tokens = 0
    token_key = None
    tag_key = None
    for unit, number, record in read_records(file):
        place = f"{file}, {unit} {number}"
        token_key = token_key or _token_key(file, record, place)
        words = _json_words(record, token_key, place)
        if not words:
            continue
        tags: list[str | None] = [None] * len(words)
        if tagged is not None:
            tag_key = tag_key or _tag_key(file, record, token_key, is_tag, place)
            if tag_key is not None and record.get(tag_key) is not None:
                tags = _json_tags(record[tag_key], len(words), is_tag, f'{place}: "{tag_key}"')
        if together and tokens >= CHUNK_LINES and len(sentences) % together == 0:
            yield Corpus(str(file), sentences, [], records=records, unit=unit)
            sentences, records = [], []
            tokens = 0
        sentences.append(Sentence(0, words, tags, [number] * len(words), _json_fields(record)))
        records.append(record)
        tokens += len(words)
    if not sentences:
        raise InputError(f"{file}: holds no tokens.")
    yield Corpus(str(file), sentences, [], records=records, unit=unit)


def _json_fields(record: dict[str, Any]) -> dict[str, str]:
    single = {key: as_text(value) for key, value in record.items() if not isinstance(value, list | dict)}
    return {key: _composed(text.strip()).encode(errors="replace").decode() for key, text in single.items()}


def _asked_key(record: dict[str, Any], option: Option, place: str) -> str:
    key = {fold(key): key for key in record}.get(fold(str(option.value)))
    if key is None:
        raise InputError(f"{place}: has no key for ", option, f". Its keys are {listing(record)}.")
    return key


def _token_key(file: DataFile, record: dict[str, Any], place: str) -> str:
    if file.token_column is not None:
        return _asked_key(record, Option("token_column", file.token_column), place)
    lists = {fold(key): key for key, value in record.items() if isinstance(value, list)}
    for name in (*TOKEN_NAMES, "text", "sentence"):
        if name in lists:
            return lists[name]
    raise InputError(
        f'{place}: has no list under "tokens". Its keys are {listing(record)}.',
        hint=Message("Name the list of tokens with ", Option("token_column"), "."),
    )


def _tag_key(file: DataFile, record: dict[str, Any], token_key: str, is_tag: IsTag, place: str) -> str | None:
    """Of the lists that hold tags, the one with the most usual name. None if the sentence has no other list."""
    if file.tag_column is not None:
        return _asked_key(record, Option("tag_column", file.tag_column), place)
    lists = [key for key, value in record.items() if isinstance(value, list) and key != token_key]
    fitting = [key for key in lists if 2 * sum(is_tag(str(tag)) for tag in record[key]) > len(record[key])]
    choices = {fold(key): key for key in fitting or lists}
    for name in TAG_NAMES:
        if name in choices:
            return choices[name]
    if len(choices) > 1:
        raise InputError(
            f"{place}: {listing(choices.values())} could each hold the tags.",
            hint=Message("Choose one with ", Option("tag_column"), "."),
        )
    return next(iter(choices.values()), None)


def _json_words(record: dict[str, Any], key: str, place: str) -> list[str]:
    words = record.get(key)
    if not isinstance(words, list) or not set(map(type, words)) <= {str, int, float}:
        raise InputError(f'{place}: "{key}" should be a list of tokens; got {words!a:.60}.')
    if len(words) > MAX_TOKENS:
        raise InputError(f"{place}: a sentence passes {MAX_TOKENS:,} tokens, which is the limit.")
    return [_composed(str(word).strip()).encode(errors="replace").decode() for word in words]


def _json_tags(tags: object, count: int, is_tag: IsTag, place: str) -> list[str | None]:
    if not isinstance(tags, list) or not set(map(type, tags)) <= {str, int, type(None)}:
        raise InputError(f"{place} should be a list of tags; got {tags!a:.60}.")
    if len(tags) != count:
        raise InputError(f"{place} has {len(tags)} tags for {count} tokens.")
    names: list[str | None] = []
    for tag in tags:
        if tag is None or tag == IGNORED or tag in NO_TAG:
            names.append(None)
        elif isinstance(tag, int) and not is_tag(str(tag)):
            raise InputError(
                f"{place} holds the number {tag}, and the file does not say which tag that is.",
                hint='Save the tags by name, as in "B-PER".',
            )
        else:
            names.append(_composed(str(tag).strip()).encode(errors="replace").decode())
    return names
