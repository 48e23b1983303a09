"""Replacing a folder so that, wherever the process is killed, the earlier or the new one is there on its next use.

No portable call swaps two folders, so it takes three steps:

1. The new folder is written in full under a hidden name: the draft.
2. The earlier folder is renamed to the draft's name with `EARLIER` added.
3. The draft is renamed into place, and the earlier folder is deleted.

A draft that has an earlier folder beside it is therefore whole, and anyone may take the third step.
"""

import os
import re
import shutil
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from logicnet.io.files import beside

EARLIER = ".earlier"
ABANDONED_SECONDS = 3600  # a draft this old is no other process's work in progress


def replace_folder(folder: Path, contents: Mapping[str, str | bytes], dropped: Collection[str] = ()) -> None:
    """Give a folder new files, all at once.

    Args:
        folder: A resolved path, which need not exist.
        contents: The new files, by name.
        dropped: Files to remove. All others stay.
    """
    draft = beside(folder)
    earlier = _earlier(draft)
    left_out = [*dropped, *contents]
    try:
        if folder.exists():
            shutil.copytree(folder, draft, symlinks=True, ignore=lambda at, _: left_out if Path(at) == folder else ())
        draft.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with open(draft / name, "wb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
        if folder.exists():
            folder.rename(earlier)
        _move_into_place(draft, folder)
    except BaseException:
        if earlier.exists() and not folder.exists():
            earlier.rename(folder)
        shutil.rmtree(draft, ignore_errors=True)
        raise
    with suppress(OSError):
        _remove_leftovers(folder)


def finish_replacing(folder: Path) -> None:
    """If the folder is missing because a process was killed between its two renames, make the second."""
    if not folder.parent.is_dir() or (folder.exists() and any(folder.iterdir())):
        return
    for draft in _drafts(folder):
        if draft.is_dir() and _earlier(draft).is_dir():
            if folder.exists():  # a script made it again, empty
                folder.rmdir()
            _move_into_place(draft, folder)
            _remove_leftovers(folder)
            return


def _earlier(draft: Path) -> Path:
    return draft.with_name(draft.name + EARLIER)


def _drafts(folder: Path) -> set[Path]:
    """The drafts of a folder that exist, or whose earlier folder does."""
    pattern = re.compile(rf"(\.[0-9a-f]{{8}}-{re.escape(folder.name)})(?:{re.escape(EARLIER)})?")
    matches = map(pattern.fullmatch, os.listdir(folder.parent))
    return {folder.with_name(match[1]) for match in matches if match}


def _move_into_place(draft: Path, folder: Path) -> None:
    try:
        draft.rename(folder)
    except FileNotFoundError:
        if not folder.exists():  # or else another process has just taken this step
            raise


def _remove_leftovers(folder: Path) -> None:
    for draft in _drafts(folder):
        if not draft.exists():  # it was moved into place
            shutil.rmtree(_earlier(draft), ignore_errors=True)
        elif not _earlier(draft).exists() and time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
            shutil.rmtree(draft, ignore_errors=True)
