"""Arrow columns as text, and back. Each works on a whole column at once, which is why tables are quick."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def arrow_cells(cells: pd.Series) -> pa.Array:
    """A column as one Arrow array. Python objects of several types become text."""
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        texts = [str(cell).encode(errors="replace").decode() for cell in cells]
        column = pa.array(texts, mask=cells.isna().to_numpy())
    if isinstance(column, pa.ChunkedArray):
        return column.combine_chunks()
    return column


def to_numpy(column: pa.Array) -> np.ndarray:
    """A writable copy, with NaN for null."""
    return column.to_numpy(zero_copy_only=False, writable=True)


def spelled(column: pa.Array) -> pa.Array:
    """Values of any type as text, each without regard to the others. Gaps stay null.

    >>> spelled(pa.array([1.0, 2.5, None])).to_pylist()
    ['1.0', '2.5', None]
    """
    kind = column.type
    text = pa.large_string()
    if pa.types.is_dictionary(kind):
        return spelled(column.dictionary).take(column.indices)
    if pa.types.is_boolean(kind):
        return pc.if_else(column, "True", "False").cast(text)
    if pa.types.is_floating(kind):
        return _spelled_floats(column)
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(column.cast(text), r"\.0+($|[Z+-])", r"\1")
    try:
        if not pa.types.is_duration(kind) and not isinstance(kind, pa.BaseExtensionType):
            return column.cast(text)
    except pa.ArrowException:
        pass
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], text)


def _spelled_floats(column: pa.Array) -> pa.Array:
    """As Python does: Arrow would write 1.0 as 1, and 123456789012.0 with an exponent."""
    if column.type == pa.float16():
        column = column.cast(pa.float32())
    text = column.cast(pa.large_string())
    whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 1e16))
    if not whole.true_count:
        return text
    digits = column.cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(whole, pc.binary_join_element_wise(digits, ".0", "").cast(text.type), text)


def normalized(cells: pa.Array) -> pa.Array:
    """Text cells trimmed and in one Unicode form, with "" for null."""
    if cells.null_count:
        cells = cells.fill_null("")
    if pc.string_is_ascii(cells).false_count:
        distinct = cells.dictionary_encode()
        forms = [unicodedata.normalize("NFKC", cell) for cell in distinct.dictionary.to_pylist()]
        cells = pa.array(forms, cells.type).take(distinct.indices)
    return pc.utf8_trim_whitespace(cells)


def holds(column: pa.Array | pa.ChunkedArray, characters: str) -> bool:
    """False if no cell is text with one of these ASCII characters. It looks at the bytes alone, which is quick."""
    if isinstance(column, pa.ChunkedArray):
        return any(holds(chunk, characters) for chunk in column.chunks)
    if isinstance(column, pa.StringArray | pa.LargeStringArray):
        content = bytes(column.buffers()[2] or b"")
        return any(code in content for code in characters.encode())
    if isinstance(column, pa.DictionaryArray):
        return holds(column.dictionary, characters)
    return not (pa.types.is_primitive(column.type) or pa.types.is_null(column.type))
