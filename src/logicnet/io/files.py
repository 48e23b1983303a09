"""Opening users' files, and writing ours whole or not at all."""

import io
import lzma
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xopen import xopen

from logicnet.errors import InputError

PathLike = str | os.PathLike[str]
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def file_format(path: PathLike) -> str:
    """The lower-case extension under any compression: ".csv" for "Data.CSV.gz"."""
    name = Path(Path(path).name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


@contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    """Read a file, compressed or not. A missing or damaged one is an `InputError`."""
    try:
        with xopen(path, "rb", threads=0) as stream:
            yield stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_text(path: PathLike, newline: str | None = None) -> Iterator[IO[str]]:
    """Read a UTF-8 file, compressed or not, with or without a byte-order mark."""
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline=newline)
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 5]
            raise InputError(f"{path}: is not UTF-8 text (near {near!r}). Save it as UTF-8.") from error


def beside(path: Path) -> Path:
    """An unused hidden name in the same folder, with the same extensions."""
    return path.with_name(f".{secrets.token_hex(4)}-{path.name}")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block ends without an error."""
    target = Path(path).resolve()
    draft = beside(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def refuse_overwrite(output: PathLike, *inputs: PathLike) -> None:
    """Stop a command from writing its result over one of the files it reads."""
    for source in inputs:
        if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise InputError(f"{output}: is also an input, which would be lost. Choose another --out.")
