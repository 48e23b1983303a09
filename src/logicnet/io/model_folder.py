"""The saved-model folder that every method uses: JSON, safetensors and plain files. Nothing is pickled."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from logicnet.errors import InputError, Message, Option
from logicnet.io.files import PathLike
from logicnet.io.folders import finish_replacing, replace_folder

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
REPORT = "report.html"  # written after the model, and never kept from an earlier one
_PLAIN_NAME = re.compile(r"\w[\w .-]*")
Schema = TypeVar("Schema")


@dataclass(frozen=True)
class SavedModel:
    """A folder's contents.

    Attributes:
        folder: Where its other files are.
        config: The configuration, as JSON. `settings` gives it checked and typed.
        arrays: The weights, by name.
        version: The format version that it was saved in, from which each kind of model migrates.
    """

    folder: Path
    config: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int = FORMAT_VERSION

    def settings(self, schema: type[Schema]) -> Schema:
        """The configuration, checked against the `msgspec.Struct` that its kind of model declares."""
        return msgspec.convert(self.config, schema)

    def size_limit(self) -> AbstractContextManager[object]:
        """A context in which this thread cannot build a network far larger than the saved weights could fill."""
        import torch

        class AllocationLimit(torch.overrides.TorchFunctionMode):
            # Modules allocate some scratch as they initialise, and tied weights are saved once.
            numbers = 4 * sum(array.size for array in self.arrays.values()) + 20_000_000
            tensors = 10 * len(self.arrays) + 1000

            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if args and func in (torch.empty, torch.zeros, torch.ones, torch.randn, torch.rand):
                    self.numbers -= torch.empty(*args, device="meta").numel()
                    self.tensors -= 1
                    if self.numbers < 0 or self.tensors < 0:
                        raise ValueError(f"{MANIFEST} declares a larger network than {WEIGHTS} holds")
                return func(*args, **(kwargs or {}))

        return AllocationLimit()


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """A CRC-32 of the arrays' names, types, shapes and bytes."""
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def check_destination(path: PathLike) -> None:
    """Refuse a destination that holds anything but a saved model. Call it before a long training run."""
    folder = Path(path).resolve()
    holds_model = _manifest(folder) is not None
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not holds_model and not is_free:
        raise InputError(
            f"{path}: exists and is not a saved model, so it was left alone.",
            hint=Message("Choose another ", Option("out"), "."),
        )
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
    """Write a model whole or not at all. Files that the user added to an earlier model stay.

    Args:
        path: The folder.
        kind: Which method's model it is; `open_model` asks for the same.
        config: What rebuilds the model.
        arrays: Its weights.
        files: Other contents, by file name.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(folder, "line", {"slope": 2}, {"w": np.ones(3)})
    ...     with open_model(folder, "line") as saved:
    ...         print(saved.config, saved.arrays)
    {'slope': 2} {'w': array([1., 1., 1.])}
    """
    check_destination(path)
    folder = Path(path).resolve()
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    contents = dict(files or {})
    contents[WEIGHTS] = save(arrays, {"crc32": _checksum(arrays)} if arrays else None)
    manifest = {
        "format": "logicnet",
        "version": FORMAT_VERSION,
        "kind": kind,
        "files": sorted(contents),
        "config": config,
    }
    contents[MANIFEST] = json.dumps(manifest, indent=1, ensure_ascii=False, default=msgspec.to_builtins)
    outdated = _listed_files(_manifest(folder) or {}) or []
    try:
        replace_folder(folder, contents, dropped=[*outdated, REPORT])
    except OSError as error:
        raise InputError(f"{path}: the model was not saved: {error.strerror or error}.") from error


def model_files(path: PathLike) -> list[Path]:
    """The files that a saved model consists of, which no command may write its result over."""
    listed = _listed_files(_checked_manifest(path)) or []
    return [Path(path, name) for name in (MANIFEST, *listed)]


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
        yield _read(Path(path), manifest)
    except InputError:
        raise
    except Exception as error:  # the libraries that rebuild a model raise every kind
        cause = str(error)
        if type(error) not in (ValueError, msgspec.ValidationError):
            cause = f"{type(error).__name__}: {cause}"
        raise InputError(
            f"{path}: the saved model is damaged ({cause:.400}).", hint="Fit it again, or copy it anew."
        ) from error


def _manifest(folder: Path) -> dict[str, Any] | None:
    """What model.json holds, or None if the folder is no saved model. Every use of a folder starts here."""
    try:
        if not (folder / MANIFEST).is_file():
            finish_replacing(folder.resolve())
        if not (folder / MANIFEST).is_file():
            return None
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if isinstance(manifest, dict) and manifest.get("format") == "logicnet":
        return manifest
    return None


def _checked_manifest(path: PathLike) -> dict[str, Any]:
    manifest = _manifest(Path(path))
    if manifest is None:
        raise InputError(
            f"{path}: is not a saved model: it has no readable {MANIFEST}.", hint="Give the folder that a fit saved."
        )
    if manifest.get("version") not in READABLE_VERSIONS:
        raise InputError(
            f"{path}: has format version {manifest.get('version')!a:.20}, and this logicnet reads versions up to "
            f"{FORMAT_VERSION}.",
            hint="Upgrade logicnet.",
        )
    return manifest


def _listed_files(manifest: Mapping[str, Any]) -> list[str] | None:
    """The model's own files, or None if the list has anything but plain names of files in the folder."""
    names = manifest.get("files")
    if isinstance(names, list) and all(isinstance(name, str) and _PLAIN_NAME.fullmatch(name) for name in names):
        return names
    return None


def _read(folder: Path, manifest: dict[str, Any]) -> SavedModel:
    json.dumps(manifest, ensure_ascii=False).encode()  # half a surrogate pair is valid JSON, and cannot be printed
    if _listed_files(manifest) is None:
        raise ValueError(f'"files" in {MANIFEST} should name files inside the folder')
    if not isinstance(manifest.get("config"), dict):
        raise ValueError(f'"config" in {MANIFEST} should be an object')
    for entry in folder.iterdir():
        if entry.exists() and not (entry.is_file() or entry.is_dir()):
            raise ValueError(f"{entry.name} is a pipe or a device")
    with safe_open(folder / WEIGHTS, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        expected = (file.metadata() or {}).get("crc32")
    if expected and expected != _checksum(arrays):
        raise ValueError(f"{WEIGHTS} fails its checksum")
    for name, array in arrays.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ValueError(f'the array "{name}" holds NaN')
    return SavedModel(folder, manifest["config"], arrays, int(manifest["version"]))
