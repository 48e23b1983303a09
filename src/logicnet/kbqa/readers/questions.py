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
_PRINTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"\[(?:\s*+(?:{_PRINTED}),?)++\]")  # as pandas writes a list into a cell


@dataclass(frozen=True)
class Question:
    """A question, with whichever are known of its answers, its topic entities and its gold path of relations."""

    text: str
    answers: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    place: str = field(default="The question", compare=False)


Questions = PathLike | Iterable[Question | str | Mapping[str, Any] | Sequence[Any]]


def read_questions(source: Questions, answered: bool = False) -> list[Question]:
    """Read a file, a DataFrame, or a list of texts, `(text, answers)` pairs or dicts.

    With `answered`, a question that has no answer is an error.
    """
    if isinstance(source, str | os.PathLike):
        name, items = str(source), _read_file(source)
    else:
        listed = source.to_dict("records") if hasattr(source, "to_dict") and hasattr(source, "columns") else source
        name, items = "The list", ((f"Question {number}", item) for number, item in enumerate(listed, 1))
    questions = [as_question(item, place) for place, item in items]
    if not questions:
        raise InputError(f"{name}: holds no questions.")
    for question in questions if answered else ():
        if not question.answers:
            raise InputError(
                f"{question.place}: has no answer: {question.text[:80]!r}. "
                'Put the answers after a tab, or in a column named "answers", with "|" between them.'
            )
    return questions


def as_question(item: Any, place: str) -> Question:
    """Check one question, given in any of the forms that `read_questions` lists."""
    if isinstance(item, Question):
        place = place if item.place == Question.place else item.place
        item = item.text, item.answers, item.topics, item.path
    elif isinstance(item, str):
        item = (item,)
    elif isinstance(item, Mapping):
        folded = {fold_heading(str(key)): value for key, value in item.items()}
        if not folded.keys() & HEADINGS["question"]:
            raise InputError(f'{place}: has no "question".{did_you_mean("question", map(str, item))}')
        item = [next((folded[name] for name in names if name in folded), None) for names in HEADINGS.values()]
    if not isinstance(item, Sequence) or not 1 <= len(item) <= len(HEADINGS):
        raise InputError(f"{place}: should be a text, a (text, answers) pair or a dict; got {item!r:.80}.")
    text = tidy(item[0]) if isinstance(item[0], str) else ""
    if not text:
        raise InputError(f"{place}: the question is empty, or is not text.")
    if len(text) > LONGEST_QUESTION:
        raise InputError(f"{place}: has {len(text):,} characters, and a question may have {LONGEST_QUESTION:,}.")
    answers, topics, path = (_names(value, place) for value in [*item[1:], None, None, None][:3])
    return Question(text, answers, topics, path, place)


def _names(value: Any, place: str) -> tuple[str, ...]:
    """The names in a list, or in a cell that holds a printed list or has "|" between them."""
    if isinstance(value, str):
        cell, value = value.strip(), value.split("|")
        if _PRINTED_LIST.fullmatch(cell):
            value = [re.sub(r"\\(.)", r"\1", name[1:-1]) for name in re.findall(_PRINTED, cell)]
        if re.match(r'\[\s*["\d\]]', cell):
            with suppress(ValueError, RecursionError):
                value = json.loads(cell)
    elif isinstance(value, Mapping) or not isinstance(value, Iterable):
        value = [value]
    names = []
    for name in value:
        if isinstance(name, Iterable) and not isinstance(name, str):
            raise InputError(f"{place}: answers, topics and paths should be lists of names; got {name!r:.80}.")
        if text := tidy(as_text(name)):
            names.append(text)
    return tuple(names)


def _read_file(path: PathLike) -> Iterator[tuple[str, Any]]:
    if file_format(path) in JSON_FORMATS:
        return ((f"{path}, {unit} {number}", record) for unit, number, record in read_records(path))
    if file_format(path) not in (".csv", *TABLE_FORMATS):
        lines = Lines(path)
        cells = (cell for _, line in lines.head()[:20] for cell in re.split("[\t,;|]", line)[:8] if "[" not in line)
        if not any(fold_heading(cell) == "question" for cell in cells):
            return _read_lines(lines)
    return _read_table(path)


def _read_lines(lines: Lines) -> Iterator[tuple[str, Any]]:
    for number, line in lines:
        if line.strip():
            text, answers, relations, *rest = *split_cells(line, "\t"), "", ""
            if "".join(rest).strip():
                raise InputError(
                    f"{lines.path}, line {number}: has too many tabs. Write the question, a tab, and the answers "
                    'with "|" between them. A gold path may follow one more tab.'
                )
            yield f"{lines.path}, line {number}", (text, answers, None, relations)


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
