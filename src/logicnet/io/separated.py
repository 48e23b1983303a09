"""CSV and its kin. Arrow reads the blocks that are regular, and `separated_rows` the others."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from logicnet.io.blocks import Block, check_width
from logicnet.io.files import PathLike
from logicnet.io.header import TableHeader, filled_rows, refusing_totals
from logicnet.io.lines import HEAD_LINES, Line, Lines, find_separator, separated_rows


def separated_blocks(path: PathLike, wanted: Collection[str]) -> Iterator[Block]:
    """A file's rows. `wanted` holds folded names, which pick out the header under a title."""
    return refusing_totals(_blocks(path, wanted), str(path))


def _blocks(path: PathLike, wanted: Collection[str]) -> Iterator[Block]:
    lines = Lines(path)
    separator = find_separator(lines, wanted)
    rows = separated_rows(lines, separator)
    head = []
    for row in islice(filled_rows(rows), HEAD_LINES):
        check_width(len(row[1]), str(path))
        head.append(row)
    header = TableHeader(head, str(path), wanted, "line")
    yield header.block(header.body)
    # Each block costs a fixed time for every column, so a wide table takes several at once.
    at_once = min(len(header.names) // 100 + 1, 16)
    while text := _next_text(lines, at_once):
        if found := _by_arrow(text, separator, len(header.names)):
            yield header.checked(*found)
            continue
        last_line = text[0] + lines.put_back_block(text) - 1
        taken = []
        for row in rows:
            taken.append(row)
            if row[0] >= last_line:
                break
        yield header.block(taken)


def _next_text(lines: Lines, count: int) -> Line | None:
    """Some blocks of lines as one, which ends outside a quoted cell if it can."""
    blocks = list(islice(iter(lines.block, None), count))
    if not blocks:
        return None
    parts = [text for _, text in blocks]
    marks = sum(text.count('"') for text in parts)
    if marks % 2:
        for _, line in islice(lines, HEAD_LINES):
            parts.append(line)
            marks += line.count('"')
            if marks % 2 == 0:
                break
    return blocks[0][0], "\n".join(parts)


def _by_arrow(block: Line, separator: str, width: int) -> tuple[pa.Table, np.ndarray] | None:
    """Cells and line numbers, far faster, if all rows are full and Arrow cuts them as `separated_rows` does."""
    first_line, text = block
    mark = re.escape(separator)

    def all_cells_match(quoted: str, plain: str) -> bool:
        """The arguments are the characters allowed in each kind of cell."""
        cell = rf'(?:"(?:{quoted}|"")*"|[^" \n\x{{feff}}{mark}]{plain}*|)'
        return pc.match_substring_regex(pa.array([text]), rf"^{cell}(?:[\n{mark}]{cell})*$")[0].as_py()

    # The two differ on a leading space or byte-order mark, and on quotation marks that enclose no whole cell.
    may_differ = any(character in text for character in '" \ufeff')
    spans_lines = may_differ and not all_cells_match(r'[^"\n]', rf"[^\n{mark}]")
    if spans_lines and (separator == "\t" or not all_cells_match('[^"]', rf'[^"\n{mark}]')):
        return None
    content = text.encode()
    names = list(map(str, range(width)))
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=spans_lines),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow gives no line numbers. A row starts on each line that is not empty and not inside quotation marks.
    codes = np.frombuffer(content, np.uint8)
    line_starts = np.flatnonzero(np.append(True, codes == ord("\n")))
    starts_row = np.diff(line_starts, append=len(content) + 1) > 1
    if spans_lines:
        starts_row &= np.flatnonzero(codes == ord('"')).searchsorted(line_starts) % 2 == 0
    return cells, first_line + np.flatnonzero(starts_row)
