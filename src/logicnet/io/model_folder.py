"""The saved-model folder that every method uses: JSON, safetensors and plain files. Nothing is pickled."""

import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from logicnet.errors import InputError
from logicnet.io.files import PathLike, beside
from logicnet.io.model_format import check_model

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
REPORT = "report.html"  # written after the model, and never kept from an earlier one
DECLARE_SIZES = ("rules", "kbqa")  # kinds whose configuration says how large a network to build
Schema = TypeVar("Schema")


@dataclass(frozen=True)
class SavedModel:
    """A folder's contents. Its other files are read from `folder`."""

    folder: Path
    config: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int = FORMAT_VERSION

    def size_limit(self) -> AbstractContextManager[object]:
        """A context in which this thread cannot build a network far larger than the saved weights could fill."""
        return _no_larger_than(self.arrays)

    def settings(self, schema: type[Schema]) -> Schema:
        """The configuration, checked against the `msgspec.Struct` that its kind of model declares."""
        return msgspec.convert(self.config, schema)


def _manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else None
    except (OSError, ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == "logicnet" else None


def _listed(manifest: Mapping[str, Any]) -> list[str] | None:
    """The model's own files, or None if the list has anything but plain names of files in the folder."""
    names = manifest.get("files")
    plain = isinstance(names, list) and all(
        isinstance(name, str) and re.fullmatch(r"\w[\w .-]*", name) for name in names
    )
    return names if plain else None


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(
            array.reshape(-1).view(np.uint8).data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        )
    return f"{total:08x}"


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
    config: Mapping[str, Any] | msgspec.Struct,
    arrays: Mapping[str, np.ndarray],
    files: Mapping[str, str | bytes] | None = None,
) -> None:
    """Write a model beside `path` and rename it into place. Files that the user added to an earlier model stay."""
    check_destination(path)
    folder = Path(path).resolve()
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    contents = {**(files or {}), WEIGHTS: save(arrays, {"crc32": _checksum(arrays)} if arrays else None)}
    manifest = {"format": "logicnet", "version": FORMAT_VERSION, "kind": kind, "files": sorted(contents)}
    contents[MANIFEST] = json.dumps(
        {**manifest, "config": config}, indent=1, ensure_ascii=False, default=msgspec.to_builtins
    )
    draft, earlier = beside(folder), beside(folder)
    try:
        if previous := _manifest(folder):
            ours = [*(_listed(previous) or ()), *contents, REPORT]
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
    if manifest.get("version") not in READABLE_VERSIONS:
        raise InputError(
            f"{path}: has format version {manifest.get('version')!a:.20}, and this logicnet reads versions up to "
            f"{FORMAT_VERSION}. Upgrade logicnet."
        )
    return manifest


def model_files(path: PathLike) -> list[Path]:
    """The files that a saved model consists of, which no command may write its result over."""
    return [Path(path, name) for name in (MANIFEST, *(_listed(_checked_manifest(path)) or ()))]


def model_kind(path: PathLike) -> str:
    """Which method saved the folder."""
    return ascii(_checked_manifest(path).get("kind")).strip("'")[:40]


@contextmanager
def open_model(path: PathLike, kind: str) -> Iterator[SavedModel]:
    """Read a folder. Rebuild the model inside the block, where contents that do not fit become an `InputError`."""
    manifest = _checked_manifest(path)
    if manifest.get("kind") != kind:
        raise InputError(f'{path}: holds a "{model_kind(path)}" model, and this needs a "{kind}" model.')
    try:
        saved = _read(Path(path), manifest)
        with _no_larger_than(saved.arrays) if kind in DECLARE_SIZES and "torch" in sys.modules else nullcontext():
            yield saved
    except InputError:
        raise
    except Exception as error:  # the libraries that rebuild a model raise every kind
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{path}: the saved model is damaged ({cause:.400}). Fit it again, or copy it anew."
        ) from error


def _read(folder: Path, manifest: dict[str, Any]) -> SavedModel:
    json.dumps(manifest, ensure_ascii=False).encode()  # half a surrogate pair is valid JSON, and cannot be printed
    if _listed(manifest) is None:
        raise ValueError(f'"files" in {MANIFEST} should name files inside the folder')
    for entry in folder.iterdir():
        if entry.exists() and not (entry.is_file() or entry.is_dir()):
            raise ValueError(f"{entry.name} is a pipe or a device")
    with safe_open(folder / WEIGHTS, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (expected := (file.metadata() or {}).get("crc32")) and expected != _checksum(arrays):
            raise ValueError(f"{WEIGHTS} fails its checksum")
    check_model(manifest["kind"], manifest.get("config"), arrays)
    return SavedModel(folder, manifest["config"], arrays, int(manifest["version"]))


def _no_larger_than(arrays: Mapping[str, np.ndarray]) -> Any:
    """A context that stops this thread from building a network far larger than the saved weights could fill."""
    import torch

    class Budget(torch.overrides.TorchFunctionMode):
        numbers, tensors = 4 * sum(array.size for array in arrays.values()) + 20_000_000, 10 * len(arrays) + 1000

        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if args and func in (torch.empty, torch.zeros, torch.ones, torch.randn, torch.rand):
                self.numbers, self.tensors = self.numbers - torch.empty(*args, device="meta").numel(), self.tensors - 1
                if min(self.numbers, self.tensors) < 0:
                    raise ValueError(f"{MANIFEST} declares a larger network than {WEIGHTS} holds")
            return func(*args, **(kwargs or {}))

    return Budget()
