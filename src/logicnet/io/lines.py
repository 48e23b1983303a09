"""Text files as numbered lines, and lines as cells. Memory does not grow with the file."""

import re
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import islice

from logicnet.errors import InputError
from logicnet.io.cells import fold
from logicnet.io.files import PathLike, open_text

Line = tuple[int, str]  # with its number from 1; or many lines as one text, with the number of the first
CellRow = tuple[int, Sequence[str]]  # with the number of the line on which it starts
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": '"|"'}
HEAD_LINES = 200  # the separator and the header are looked for this far into a file
BLOCK_CHARACTERS = 1 << 20  # read at a time
MAX_LINE = 20_000_000  # characters in a line, in a quoted cell, or in a JSON object
MAX_CELL_LINES = 100_000
_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


def too_long(path: PathLike, number: int, unit: str = "line") -> InputError:
    """The error for a line, or a JSON object, past `MAX_LINE`."""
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
    """A file's lines without their ends, each with its number. They can be taken in blocks, and put back.

    Every iterator goes on from where the last one stopped.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._blocks = text_blocks(path)
        self._pending: deque[Line] = deque()

    def __iter__(self) -> Iterator[Line]:
        while True:
            if not self._pending:
                block = next(self._blocks, None)
                if block is None:
                    return
                self.put_back_block(block)
            yield self._pending.popleft()

    def block(self) -> Line | None:
        """Many lines as one text, and the number of the first. None at the end of the file."""
        if not self._pending:
            return next(self._blocks, None)
        block = self._pending[0][0], "\n".join(line for _, line in self._pending)
        self._pending.clear()
        return block

    def put_back(self, lines: Sequence[Line]) -> None:
        """Make these the next lines to be read."""
        self._pending.extendleft(reversed(lines))

    def put_back_block(self, block: Line) -> int:
        """`put_back` for what `block` gave. Returns how many lines it holds."""
        first, text = block
        lines = list(enumerate(text.split("\n"), first))
        self.put_back(lines)
        return len(lines)

    def peek(self, count: int) -> list[Line]:
        """The next lines, up to the last of `count` that are not blank; fewer if huge. They stay to be read."""
        taken = []
        filled = 0
        size = 0
        for line in self:
            taken.append(line)
            if line[1].strip():
                filled += 1
            size += len(line[1])
            if filled == count or len(taken) > 100 * count or size > MAX_LINE // 2:
                break
        self.put_back(taken)
        return taken

    def head(self) -> list[Line]:
        """The next `HEAD_LINES` lines that are not blank. They stay to be read."""
        return [line for line in self.peek(HEAD_LINES) if line[1].strip()]


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    """A cell in quotation marks, one whose mark is still open at the end of the line, or a plain one."""
    mark = re.escape(separator)
    return re.compile(rf' *+(?:("{_INSIDE_QUOTES}") *{mark}|("{_INSIDE_QUOTES})\Z|([^{mark}]*){mark})')


def _cut(line: str, separator: str) -> tuple[list[str], str]:
    """The line's finished cells, and the rest of it if that opens a quotation mark."""
    if '"' not in line:
        cells = line.split(separator)
        if f"{separator} " in line or line.startswith(" "):
            cells = [cell.lstrip(" ") for cell in cells]
        return cells, ""
    found = _cell_pattern(separator).findall(line + separator)
    opened = found[-1][1].removesuffix(separator)
    if opened:
        found.pop()
    return [quoted[1:-1].replace('""', '"') if quoted else plain for quoted, _, plain in found], opened


def split_cells(line: str, separator: str) -> list[str]:
    """Cut one line. Quotation marks that do not enclose a whole cell are plain text.

    >>> split_cells('"Lee, Ann", "Weird Al" Yankovic', ",")
    ['Lee, Ann', '"Weird Al" Yankovic']
    """
    cells, opened = _cut(line, separator)
    if opened:
        cells += opened.split(separator)
    return cells


def separated_rows(lines: Lines, separator: str) -> Iterator[CellRow]:
    """Rows of cells, where a cell in quotation marks may go on over several lines."""
    for number, line in lines:
        cells, opened = _cut(line, separator)
        if not opened:
            yield number, cells
            continue
        taken: list[Line] = []
        while opened and (closed := _read_to_closing_mark(lines, separator, taken)):
            inside, last_cells, reopened = closed
            beginning = "\n".join([opened[1:], *inside]).replace('""', '"')
            cells += [f"{beginning}\n{last_cells[0]}", *last_cells[1:]]
            opened = reopened
        # Tab-separated files seldom quote, so one line's text may open with a mark and a later line's end with one.
        if separator == "\t" and (opened or line.count("\t") == taken[-1][1].count("\t") > 0):
            lines.put_back(taken)
            cells = split_cells(line, separator)
        elif opened:
            raise InputError(
                f"{lines.path}, line {number}: a quotation mark is left open: {opened[:40]!r}.",
                hint="Close it, or double it.",
            )
        yield number, cells


def _read_to_closing_mark(lines: Lines, separator: str, taken: list[Line]) -> tuple[list[str], list[str], str] | None:
    """The lines inside an open cell, then `_cut` of its last; None if it has no sound end. Adds to `taken`."""
    inside: list[str] = []
    size = 0
    for number, line in lines:
        taken.append((number, line))
        match = _cell_pattern(separator).match(f'"{line}{separator}')
        if match and match[1]:
            return inside, *_cut(f'"{line}', separator)
        inside.append(line)
        size += len(line) + 1
        still_open = match and match[2]
        if not still_open or size > MAX_LINE or len(inside) >= MAX_CELL_LINES:
            break
    return None


def find_separator(lines: Lines, wanted: Collection[str] = (), width: int = 2) -> str:
    """The separator that reveals the most wanted names, or else cuts the most lines into one number of cells.

    Args:
        lines: A file. Excel's "sep=" line is believed, and taken out.
        wanted: Folded names that the header may have.
        width: Cuts into this many cells or more come first.
    """
    head = lines.head()
    if head and (match := re.fullmatch(r'"?sep=(.)"?\s*', head[0][1])):
        next(islice(lines, head[0][0] - 1, None))
        if match[1] in SEPARATORS:
            return match[1]
    texts = [text for _, text in head]
    cuts = {mark: [split_cells(text, mark) for text in texts if mark in text] for mark in SEPARATORS}
    widths = {mark: Counter(len(row) for row in rows if len(row) > 1) for mark, rows in cuts.items()}
    some_cuts_all_alike = any(len(texts) in counts.values() for counts in widths.values())

    def is_inside_cells(mark: str) -> bool:
        """Whether the mark only parts the items of lists, as in the cell a;b;c, whose items may be wanted names."""
        first = next((position for position, text in enumerate(texts) if mark in text), 0)
        return first > 0 and (some_cuts_all_alike or 2 * len(cuts[mark]) < len(texts) - first)

    def fit(mark: str) -> tuple[int, ...]:
        if is_inside_cells(mark):
            return (-1,)
        names = {cell for row in cuts[mark][:20] for cell in set(row) if wanted and fold(cell) in wanted}
        wide_alike = max((count for size, count in widths[mark].items() if size >= width), default=0)
        alike = max(widths[mark].values(), default=0)
        is_default = mark == "," and not widths[mark]
        return len(names), wide_alike, alike, is_default

    return max(SEPARATORS, key=fit)
