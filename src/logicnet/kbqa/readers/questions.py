"""Questions in files: MetaQA's `question<TAB>answer|answer` lines, JSON Lines, or any table with a header."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from logicnet.errors import InputError, did_you_mean
from logicnet.io.cells import as_text, fold_heading, tidy
from logicnet.io.files import JSON_FORMATS, TABLE_FORMATS, PathLike, file_format
from logicnet.io.lines import Lines, split_cells
from logicnet.io.records import read_records

HEADINGS = {
    "question": ("question", "questions", "query", "text"),
    "answers": ("answers", "answer"),
    "topics": ("topics", "topic", "topicentity", "topicentities"),
    "path": ("path", "goldpath"),
}
LONGEST_QUESTION = 2000
# A header is looked for in this many lines, and in this many cells of each.
HEADER_LINES = 20
HEADER_CELLS = 8
_UNSTATED: Iterable[str] = frozenset()  # a field that is absent, and not merely empty
_PRINTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"\[(?:\s*+(?:{_PRINTED}),?)++\]")  # as pandas writes a list into a cell


@dataclass(frozen=True)
class Question:
    """A question, with whatever else is known about it.

    Attributes:
        text: The question. Its topic entities may stand in [brackets].
        answers: The names of its answers. In training and scoring, none means that it should get no answer.
        topics: The names of the entities that it starts from, if the text does not mark them.
        path: The gold relations from the topic to the answers, with "^-1" after one that is walked backwards.
        place: Where it came from, for messages.

    >>> Question("who directed [Low Tide]?", answers=("Mara Venn",)).answers
    ('Mara Venn',)
    """

    text: str
    answers: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    place: str = field(default="The question", compare=False)


Questions = PathLike | Iterable[Question | str | Mapping[str, Any] | Sequence[Any]]


def read_questions(source: Questions, answered: bool = False) -> list[Question]:
    """Read and check questions.

    Args:
        source: A file, a DataFrame, or a list of texts, `(text, answers)` pairs, dicts or `Question` objects.
        answered: Whether each question must state its answers. An empty list or cell states that there are none.

    Returns:
        The questions, in order. There is at least one.

    >>> read_questions([("where is [Vell]?", "Norland|Sudmark")])[0].answers
    ('Norland', 'Sudmark')
    """
    if isinstance(source, str | os.PathLike):
        name = str(source)
        items = _read_file(source)
    else:
        name = "The list"
        listed: Any = source
        if hasattr(listed, "to_dict") and hasattr(listed, "columns"):
            listed = listed.to_dict("records")
        items = ((f"Question {number}", item) for number, item in enumerate(listed, 1))
    questions = [as_question(item, place, answered) for place, item in items]
    if not questions:
        raise InputError(f"{name}: holds no questions.")
    return questions


def as_question(item: object, place: str, answered: bool = False) -> Question:
    """Check one question, given in any of the forms that `read_questions` lists."""
    if isinstance(item, Question) and item.place != Question.place:
        place = item.place
    text, answers, topics, path = _fields(item, place)
    text = tidy(text) if isinstance(text, str) else ""
    if not text:
        raise InputError(f"{place}: the question is empty, or is not text.")
    if len(text) > LONGEST_QUESTION:
        raise InputError(f"{place}: has {len(text):,} characters, and a question may have {LONGEST_QUESTION:,}.")
    if answered and answers is _UNSTATED:
        raise InputError(
            f"{place}: has no answer: {text[:80]!r}.",
            hint='Put the answers after a tab, or in a column named "answers", with "|" between them. '
            "Write [] if the graph should give none.",
        )
    return Question(text, _names(answers, place), _names(topics, place), _names(path, place), place)


def _fields(item: object, place: str) -> list[object]:
    """A value for each of HEADINGS, or `_UNSTATED` where the item has none."""
    if isinstance(item, Question):
        return [item.text, item.answers, item.topics, item.path]
    if isinstance(item, str):
        return [item, _UNSTATED, _UNSTATED, _UNSTATED]
    if isinstance(item, Mapping):
        folded = {fold_heading(str(key)): value for key, value in item.items()}
        if not folded.keys() & HEADINGS["question"]:
            raise InputError(f'{place}: has no "question".{did_you_mean("question", map(str, item))}')
        return [next((folded[name] for name in names if name in folded), _UNSTATED) for names in HEADINGS.values()]
    if not isinstance(item, Sequence) or not 1 <= len(item) <= len(HEADINGS):
        raise InputError(f"{place}: should be a text, a (text, answers) pair or a dict; got {item!r:.80}.")
    return [*item, _UNSTATED, _UNSTATED, _UNSTATED][: len(HEADINGS)]


def _split_cell(cell: str) -> Iterable[object]:
    """The items of a cell that holds a list as JSON or Python prints it, or that has "|" between them."""
    stripped = cell.strip()
    if re.match(r'\[\s*["\d\]]', stripped):
        with suppress(ValueError, RecursionError):
            return json.loads(stripped)
    if _PRINTED_LIST.fullmatch(stripped):
        return [re.sub(r"\\(.)", r"\1", quoted[1:-1]) for quoted in re.findall(_PRINTED, stripped)]
    return cell.split("|")


def _names(value: object, place: str) -> tuple[str, ...]:
    """The names in a cell, a list or a single value."""
    if isinstance(value, str):
        items = _split_cell(value)
    elif isinstance(value, Iterable) and not isinstance(value, Mapping):
        items = value
    else:
        items = [value]
    names = []
    for item in items:
        if isinstance(item, Iterable) and not isinstance(item, str):
            raise InputError(f"{place}: answers, topics and paths should be lists of names; got {item!r:.80}.")
        if name := tidy(as_text(item)):
            names.append(name)
    return tuple(names)


def _read_file(path: PathLike) -> Iterator[tuple[str, Any]]:
    """Each question's place, and the question in a form that `as_question` takes."""
    if file_format(path) in JSON_FORMATS:
        return ((f"{path}, {unit} {number}", record) for unit, number, record in read_records(path))
    if file_format(path) not in (".csv", *TABLE_FORMATS):
        lines = Lines(path)
        if not _has_header(lines):
            return _read_lines(lines)
    return _read_table(path)


def _has_header(lines: Lines) -> bool:
    for _, line in lines.head()[:HEADER_LINES]:
        if "[" in line:  # a question with its topic marked
            continue
        if any(fold_heading(cell) == "question" for cell in re.split("[\t,;|]", line)[:HEADER_CELLS]):
            return True
    return False


def _read_lines(lines: Lines) -> Iterator[tuple[str, Any]]:
    for number, line in lines:
        if line.strip():
            text, answers, relations, *rest = [*split_cells(line, "\t"), "", ""]  # the last two are optional
            if "".join(rest).strip():
                raise InputError(
                    f"{lines.path}, line {number}: has too many tabs. Write the question, a tab, and the answers "
                    'with "|" between them. A gold path may follow one more tab.'
                )
            yield f"{lines.path}, line {number}", (text, answers, None, relations) if "\t" in line else text


def _read_table(path: PathLike) -> Iterator[tuple[str, Any]]:
    from logicnet.io.table_files import read_table

    table = read_table(path, expect=[name for names in HEADINGS.values() for name in names])
    # A Parquet column of lists arrives as answers[0], answers[1], ...
    headings = [re.sub(r"\[\d+\]$", "", column) for column in table.columns]
    if not set(map(fold_heading, headings)) & set(HEADINGS["question"]):
        table.need("question", ". Start the file with the header: question,answers")
    for row, cells in enumerate(table.rows(table.columns)):
        record: dict[str, Any] = {}
        for heading, column, cell in zip(headings, table.columns, cells, strict=True):
            if heading == column:
                record[heading] = cell
            else:
                record.setdefault(heading, []).append(cell)
        yield table.where(row), record
