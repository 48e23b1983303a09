"""The saved-model folder that every method uses: JSON, safetensors and plain files. Nothing is pickled."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from logicnet.errors import InputError
from logicnet.io.files import PathLike, beside

FORMAT_VERSION = 1
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
REPORT = "report.html"  # written after the model, and never kept from an earlier one


@dataclass(frozen=True)
class SavedModel:
    """A folder's contents. Its other files are read from `folder`."""

    folder: Path
    config: dict[str, Any]
    arrays: dict[str, np.ndarray]


def _manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == "logicnet" else None


def check_destination(path: PathLike) -> None:
    """Refuse a destination that holds anything but a saved model. Call it before a long training run."""
    folder = Path(path).resolve()
    if folder.exists() and not (folder.is_dir() and (_manifest(folder) or not any(folder.iterdir()))):
        raise InputError(f"{path}: exists and is not a saved model, so it was left alone. Choose another --out.")
    parent = next(parent for parent in folder.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path}: cannot be written, since {parent} is not a folder that you may write to.")


def save_model(
    path: PathLike,
    kind: str,
    config: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    files: Mapping[str, str | bytes] | None = None,
) -> None:
    """Write a model beside `path` and rename it into place. Files that the user added to an earlier model stay."""
    check_destination(path)
    folder = Path(path).resolve()
    contents = {**(files or {}), WEIGHTS: save({name: np.asarray(a, order="C") for name, a in arrays.items()})}
    manifest = {"format": "logicnet", "version": FORMAT_VERSION, "kind": kind, "files": sorted(contents)}
    contents[MANIFEST] = json.dumps({**manifest, "config": config}, indent=1, ensure_ascii=False)
    draft, earlier = beside(folder), beside(folder)
    try:
        if previous := _manifest(folder):
            ours = [*previous.get("files", ()), *contents, REPORT]
            shutil.copytree(folder, draft, symlinks=True, ignore=lambda at, _: ours if Path(at) == folder else ())
        draft.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            with open(draft / name, "wb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
        if folder.exists():
            folder.rename(earlier)
        draft.rename(folder)
    except OSError as error:
        raise InputError(f"{path}: the model was not saved: {error.strerror or error}.") from error
    finally:
        if earlier.exists() and not folder.exists():
            earlier.rename(folder)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(earlier, ignore_errors=True)


def _checked_manifest(path: PathLike) -> dict[str, Any]:
    manifest = _manifest(Path(path))
    if manifest is None:
        raise InputError(f"{path}: is not a saved model: it has no readable {MANIFEST}. Give the --out of a fit.")
    if manifest.get("version") != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {manifest.get('version')}, and this logicnet reads version "
            f"{FORMAT_VERSION}. Upgrade logicnet."
        )
    return manifest


def model_kind(path: PathLike) -> str:
    """Which method saved the folder."""
    return str(_checked_manifest(path).get("kind"))


@contextmanager
def open_model(path: PathLike, kind: str) -> Iterator[SavedModel]:
    """Read a folder. Rebuild the model inside the block, where contents that do not fit become an `InputError`."""
    manifest = _checked_manifest(path)
    if manifest.get("kind") != kind:
        raise InputError(f'{path}: holds a "{manifest.get("kind")}" model, and this needs a "{kind}" model.')
    try:
        yield SavedModel(Path(path), manifest["config"], load_file(Path(path) / WEIGHTS))
    except InputError:
        raise
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path}: the saved model is damaged ({type(error).__name__}: {error}).") from error
