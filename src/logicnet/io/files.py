"""Opening users' files, and writing ours whole or not at all."""

import io
import os
import secrets
import shutil
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from logicnet.errors import InputError, Message, Option
from logicnet.io.encodings import HINT, decoded

PathLike = str | os.PathLike[str]
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
JSON_FORMATS = (".jsonl", ".ndjson", ".json")
PARQUET_FORMATS = (".parquet", ".pq")
WORKBOOK_FORMATS = (".xlsx", ".xlsm")
# Files that only a reader of whole tables can make sense of.
TABLE_FORMATS = (*JSON_FORMATS, *PARQUET_FORMATS, *WORKBOOK_FORMATS, ".xls", ".ods", ".arff")
# Formats that are not written. Any other unknown extension gets separated text.
UNWRITTEN_FORMATS = (".xls", ".xlsm", ".ods", ".arff", ".feather", ".arrow", ".orc", ".avro", ".h5", ".pkl", ".npz")
_DECOMPRESSORS_ERRORS = ("error", "IsalError", "LZMAError", "ZstdError")
SPOOL_BYTES = 4 << 20  # temporary data under this size stays in memory


@dataclass(frozen=True)
class DataFile:
    """A path, with how to read it. Every function that takes the path of a data file takes this too.

    Attributes:
        path: The file.
        encoding: Any text encoding that Python knows. Without one, UTF-8, UTF-16, UTF-32 and Windows-1252 are read.
        sheet: The sheet of a workbook, by name or by number from 1.
        token_column: Where tagged sentences have their tokens: a column's number from 1, its name, or a JSON key.
        tag_column: Where they have their tags.

    >>> print(DataFile("sales.csv", encoding="cp1251"))
    sales.csv
    """

    path: PathLike
    encoding: str | None = None
    sheet: str | int | None = None
    token_column: str | int | None = None
    tag_column: str | int | None = None

    @classmethod
    def of(cls, path: PathLike) -> "DataFile":
        """The path with its options, which for a plain path are the defaults."""
        return path if isinstance(path, DataFile) else cls(path)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)


def data_file(
    path: PathLike | None,
    encoding: str | None = None,
    sheet: str | None = None,
    token_column: str | None = None,
    tag_column: str | None = None,
) -> DataFile | None:
    """A `DataFile` for a path that may not have been given."""
    if path is None:
        return None
    return DataFile(path, encoding, sheet, token_column, tag_column)


def read_like(path: PathLike, source: PathLike) -> DataFile:
    """`path` with the options of `source`, the index or the folder through which it was found."""
    return replace(DataFile.of(source), path=os.fspath(path))


def file_format(path: PathLike) -> str:
    """The lower-case extension under any compression.

    >>> file_format("Data.CSV.gz")
    '.csv'
    """
    name = Path(Path(path).name.lower())
    if name.suffix in COMPRESSED:
        name = name.with_suffix("")
    return name.suffix


@contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """Read a file, compressed or not. A missing or damaged one is an `InputError`."""
    try:
        with xopen(os.fspath(path), "rb", threads=0) as stream:
            yield stream
    except Exception as error:
        # xopen takes whichever decompressors are installed, and each has an error class of its own.
        if not isinstance(error, OSError | EOFError) and type(error).__name__ not in _DECOMPRESSORS_ERRORS:
            raise
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_seekable(path: PathLike) -> Iterator[IO[bytes]]:
    """`open_bytes` for formats that are read out of order. A pipe or a compressed file is first copied."""
    with open_bytes(path) as stream, tempfile.SpooledTemporaryFile(SPOOL_BYTES) as copy:
        if os.path.isfile(path) and isinstance(getattr(stream, "raw", None), io.FileIO):
            yield stream
        else:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


@contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """Read a text file, compressed or not, in the encoding that a `DataFile` names or else in a common one."""
    with open_bytes(path) as stream:
        text = decoded(stream, DataFile.of(path).encoding, str(path))
        try:
            yield text
        except UnicodeError as error:
            place = ""
            if isinstance(error, UnicodeDecodeError):
                place = f" (near {error.object[max(error.start - 20, 0) : error.end + 5]!r})"
            elif isinstance(error, UnicodeEncodeError):  # the caller's own
                raise
            raise InputError(f"{path}: is not {text.encoding} text{place}.", hint=HINT) from error


def beside(path: Path) -> Path:
    """An unused hidden name in the same folder, with the same extensions."""
    return path.with_name(f".{secrets.token_hex(4)}-{path.name}")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block ends without an error.

    A pipe or a device, such as /dev/stdout, is written to then, and stays what it is.
    """
    if os.path.isdir(path):
        raise InputError(f"{path}: is a folder. Name a file to write.")
    special = os.path.exists(path) and not os.path.isfile(path)
    target = Path(os.path.realpath(path))
    if special:
        target = Path(tempfile.gettempdir(), Path(path).name)
    draft = beside(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The file that is replaced may be private, so the draft is until it gets that file's mode.
        draft.touch(0o600 if os.path.exists(path) else 0o666, exist_ok=False)
        yield draft
        if special:
            with open(draft, "rb") as source, open(path, "wb") as sink:
                shutil.copyfileobj(source, sink)
        else:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all, compressed if its name says so."""
    with replacing(path) as draft, xopen(draft, "wb", threads=0) as stream:
        yield stream


class Spool:
    """Pieces of bytes, by number, in a nameless temporary file that goes when this object does."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115
        self._ends = array("q", [0])
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[bytes]:
        return map(self.get, range(len(self)))

    def put(self, content: Any) -> None:
        """Add bytes, or any other buffer, as the next piece."""
        try:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(content))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()}: cannot hold a temporary file: {error.strerror}. Point TMPDIR elsewhere."
            ) from error

    def get(self, number: int) -> bytes:
        """A piece, by its number from 0."""
        self._file.seek(self._ends[number])
        return self._file.read(self._ends[number + 1] - self._ends[number])


def refuse_overwrite(output: PathLike, *inputs: PathLike) -> None:
    """Stop a command from writing its result over one of the files it reads."""
    for source in inputs:
        if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise InputError(
                f"{output}: is also an input, which would be lost.", hint=Message("Choose another ", Option("out"), ".")
            )
