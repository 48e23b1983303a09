"""Text files as numbered lines, and lines as cells. Memory does not grow with the file."""

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import islice

from logicnet.errors import InputError
from logicnet.io.cells import fold
from logicnet.io.files import PathLike, Spool, open_text

Line = tuple[int, str]
CellRow = tuple[int, Sequence[str]]
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": '"|"'}
HEAD_LINES = 200  # the separator and the header are looked for this far into a file
BLOCK_CHARACTERS = 1 << 20  # read at a time
MAX_LINE = 20_000_000  # characters in a line, in a quoted cell, or in a JSON object
MAX_CELL_LINES = 100_000
_INSIDE = r'(?:[^"]++|"")*+'


def too_long(path: PathLike, number: int, unit: str = "line") -> InputError:
    return InputError(f"{path}, {unit} {number}: passes {MAX_LINE:,} characters, which is the limit for one {unit}.")


def text_blocks(path: PathLike) -> Iterator[Line]:
    """Many whole lines at a time, as one text without its last line end, and the number of the first."""
    with open_text(path) as stream:
        number = 1
        while text := stream.read(BLOCK_CHARACTERS):
            text = (text + stream.readline(MAX_LINE + 1)).removesuffix("\n")
            count = text.count("\n")
            if len(text) - text.rfind("\n") > MAX_LINE + 1:
                raise too_long(path, number + count)
            yield number, text
            number += count + 1


class Lines:
    """A file's lines without their ends, each with its number. They can be taken in blocks, and put back."""

    def __init__(self, path: PathLike, blocks: Iterator[Line] | None = None) -> None:
        self.path, self._blocks, self._pending = path, blocks or text_blocks(path), deque[Line]()

    def __iter__(self) -> Iterator[Line]:
        while self._pending or self.put_back_block(next(self._blocks, None)):
            yield self._pending.popleft()

    def block(self) -> Line | None:
        """Many lines as one text, and the number of the first. None at the end of the file."""
        if not self._pending:
            return next(self._blocks, None)
        block = self._pending[0][0], "\n".join(line for _, line in self._pending)
        self._pending.clear()
        return block

    def put_back(self, lines: Sequence[Line]) -> None:
        self._pending.extendleft(reversed(lines))

    def put_back_block(self, block: Line | None) -> int:
        """Returns how many lines the block holds."""
        lines = list(enumerate(block[1].split("\n"), block[0])) if block else []
        self.put_back(lines)
        return len(lines)

    def head(self) -> list[Line]:
        """The next lines that are not blank, which stay to be read."""
        taken, filled = [], list[Line]()
        for line in self:
            taken.append(line)
            filled += [line] if line[1].strip() else []
            if len(filled) == HEAD_LINES or len(taken) > 100 * HEAD_LINES:
                break
        self.put_back(taken)
        return filled


def rereadable(path: PathLike) -> Callable[[], Lines]:
    """A function that gives the file's lines from the start, as often as it is called, even if the file is a pipe."""
    spool, starts = Spool(), []
    for number, text in text_blocks(path):
        spool.put(text.encode())
        starts.append(number)
    return lambda: Lines(path, zip(starts, map(bytes.decode, spool), strict=True))


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    """A cell in quotation marks, one whose mark is still open at the end of the line, or a plain one."""
    mark = re.escape(separator)
    return re.compile(rf' *+(?:("{_INSIDE}") *{mark}|("{_INSIDE})\Z|([^{mark}]*){mark})')


def _cut(line: str, separator: str) -> tuple[list[str], str]:
    """The line's finished cells, and the rest of it if that opens a quotation mark."""
    if '"' not in line:
        cells = line.split(separator)
        return [cell.lstrip(" ") for cell in cells] if f"{separator} " in line or line[:1] == " " else cells, ""
    found = _cell_pattern(separator).findall(line + separator)
    opened = found.pop()[1][:-1] if found[-1][1] else ""
    return [quoted[1:-1].replace('""', '"') if quoted else plain for quoted, _, plain in found], opened


def split_cells(line: str, separator: str) -> list[str]:
    """Cut one line. Quotation marks that do not enclose a whole cell, as in `"Weird Al" Yankovic`, are plain text."""
    cells, opened = _cut(line, separator)
    return cells + opened.split(separator) if opened else cells


def separated_rows(lines: Lines, separator: str) -> Iterator[CellRow]:
    """Rows of cells, where a cell in quotation marks may go on over several lines."""
    for number, line in lines:
        cells, opened = _cut(line, separator)
        taken: list[Line] = []
        while opened and (closed := _closing(lines, separator, taken)):
            between, (last, *more), reopened = closed
            cells += ["\n".join([opened[1:], *between]).replace('""', '"') + "\n" + last, *more]
            opened = reopened
        # Tab-separated files seldom quote, so one line's text may open with a mark and a later line's end with one.
        if separator == "\t" and (opened or (taken and line.count("\t") == taken[-1][1].count("\t") > 0)):
            lines.put_back(taken)
            cells = split_cells(line, separator)
        elif opened:
            raise InputError(
                f"{lines.path}, line {number}: a quotation mark is left open: {opened[:40]!r}. Close it, or double it."
            )
        yield number, cells


def _closing(lines: Lines, separator: str, taken: list[Line]) -> tuple[list[str], list[str], str] | None:
    """Read on to the end of an open cell: the lines inside it, then `_cut` of the last. None if it has no sound end."""
    between, size = list[str](), 0
    for number, line in lines:
        taken.append((number, line))
        match = _cell_pattern(separator).match(f'"{line}{separator}')
        if match and match[1]:
            return between, *_cut(f'"{line}', separator)
        between.append(line)
        if not (match and match[2]) or (size := size + len(line) + 1) > MAX_LINE or len(between) >= MAX_CELL_LINES:
            break
    return None


def find_separator(lines: Lines, wanted: Collection[str] = (), width: int = 2) -> str:
    """The separator that reveals the most `wanted` names, or else cuts the most lines into one number of cells.

    Cuts into `width` cells or more come first. Excel's "sep=" line is believed, and taken out of `lines`.
    """
    head = lines.head()
    if head and (match := re.fullmatch(r'"?sep=(.)"?\s*', head[0][1])):
        next(islice(lines, head[0][0] - 1, None))
        if match[1] in SEPARATORS:
            return match[1]

    def fit(separator: str) -> tuple[int, ...]:
        rows = [split_cells(line, separator) for _, line in head if separator in line]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        named = sum(fold(cell) in wanted for cell in {cell for row in rows[:20] for cell in row}) if wanted else 0
        usual = [max((n for size, n in widths.items() if size >= least), default=0) for least in (width, 2)]
        return named, *usual, not widths and separator == ","

    return max(SEPARATORS, key=fit)
