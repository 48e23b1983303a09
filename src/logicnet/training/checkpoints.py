"""The checkpoints of one command: a safetensors file for each of its trainings, in a folder beside the model's."""

import hashlib
import os
import re
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from math import inf
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from logicnet.errors import InputError, Message, Option
from logicnet.io.files import PathLike, replacing

SUFFIX = ".logicnet-checkpoint"
LEAST_WAIT = 10.0  # seconds
WAIT_PER_WRITE = 50  # times as long as the last write took, so that checkpoints cost 2% at most
CHECKSUM = "checksum"  # the name of a tensor in each file; those of a snapshot all have a "/"
_OURS = re.compile(r"(\.[0-9a-f]{8}-)?[0-9a-f]{32}-\d+\.safetensors")  # with the drafts that a kill leaves
Snapshot = dict[str, Tensor]


def fingerprint(value: object) -> str:
    """A digest of tensors, arrays and plain values, nested in dicts, lists, tuples, dataclasses and structs.

    >>> fingerprint({"w": torch.ones(2)}) == fingerprint({"w": torch.ones(2)}) != fingerprint({"w": torch.ones(3)})
    True
    """
    digest = hashlib.sha256()

    def add(item: object) -> None:
        if isinstance(item, Tensor):
            item = item.numpy(force=True)
        elif is_dataclass(item):
            item = [getattr(item, field.name) for field in fields(item)]
        elif isinstance(item, msgspec.Struct):
            item = [type(item).__name__, *msgspec.structs.astuple(item)]
        elif isinstance(item, dict):
            item = list(item.items())
        if isinstance(item, np.ndarray):
            digest.update(f"{item.dtype.str}{item.shape}".encode())
            digest.update(np.ascontiguousarray(item).data)
        elif isinstance(item, list | tuple) and not set(map(type, item)) <= {str, int, float}:
            digest.update(f"[{len(item)}]".encode())
            for part in item:
                add(part)
        else:  # a list of plain values is spelled at once, which is far quicker
            digest.update(f"{item!a},".encode())

    add(value)
    return digest.hexdigest()[:32]


class Checkpoints:
    """Writes snapshots of a command's trainings, which are numbered by `stage`, and finds them again.

    Nothing is hashed or written until the first wait has passed.

    Args:
        out: The folder that the model will be saved in.
        every: The seconds between checkpoints, or None to choose them from the cost of a write.

    Attributes:
        subject: All that the trainings depend on. Files are named by its fingerprint, so that no other work finds
            them. While it is None there are no checkpoints.
    """

    def __init__(self, out: PathLike, every: float | None) -> None:
        if every is not None and not every >= 0:
            raise InputError(
                Option("checkpoint_every"), f" should be a number of seconds, or inf for never; got {every}."
            )
        self.folder = Path(f"{Path(out).resolve()}{SUFFIX}")
        self.every = every
        self.subject: object = None
        self._unwritten: dict[int, Snapshot] = {}
        self._next_time = inf
        if os.path.lexists(self.folder) and not self._files() and not self._is_empty():
            raise InputError(
                f"{self.folder}: is where checkpoints go, and holds something else.",
                hint=Message("Choose another ", Option("out"), "."),
            )

    def _files(self) -> list[Path]:
        if not os.path.isdir(self.folder):
            return []
        return [path for path in self.folder.glob("*.safetensors") if _OURS.fullmatch(path.name)]

    def _is_empty(self) -> bool:
        return self.folder.is_dir() and not any(self.folder.iterdir())

    @cached_property
    def _name(self) -> str:
        return fingerprint(self.subject)

    def _path(self, stage: int) -> Path:
        return self.folder / f"{self._name}-{stage}.safetensors"

    def read(self, stage: int) -> Snapshot | None:
        """Where an earlier run left a training, if it did. Reading the first one starts the clock."""
        if self.subject is None:
            return None
        if stage == 0:
            self._wait(0)
        if not self._files():
            return None
        try:
            snapshot = _decode(self._path(stage).read_bytes())
        except FileNotFoundError:
            if stage == 0 and not any(self._name in path.name for path in self._files()):
                _say(
                    f"{self.folder} is from other data, rules, options or another version, so training starts afresh. "
                    "It will be removed when the model is saved."
                )
            return None
        except (OSError, SafetensorError, ValueError, KeyError) as error:
            _say(f"{self._path(stage)} cannot be read ({error}), so that part is trained again.")
            return None
        if stage == 0:
            _say(f"Resuming from {self.folder}.")
        return snapshot

    def offer(self, stage: int, take: Callable[[], Snapshot], finished: bool) -> None:
        """Write a snapshot if it is time. That of a `finished` training waits in memory until then."""
        started = time.monotonic()
        due = started >= self._next_time
        if due or (finished and self._next_time < inf):
            self._unwritten[stage] = {
                name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
                for name, tensor in take().items()
            }
        if not due:
            return
        try:
            for number in sorted(self._unwritten):
                with replacing(self._path(number)) as draft, open(draft, "wb") as stream:
                    stream.write(_encode(self._unwritten.pop(number)))
                    stream.flush()
                    os.fsync(stream.fileno())
        except (InputError, OSError) as error:
            _say(f"{error} Training goes on without checkpoints.")
            self.every = inf
            self._unwritten.clear()
        self._wait(time.monotonic() - started)

    def _wait(self, spent: float) -> None:
        seconds = self.every
        if seconds is None:
            seconds = max(LEAST_WAIT, WAIT_PER_WRITE * spent)
        self._next_time = time.monotonic() + seconds

    def remove(self) -> None:
        """Delete every checkpoint in the folder, and the folder unless it holds anything else."""
        with suppress(OSError):
            for path in self._files():
                path.unlink()
            self.folder.rmdir()


def _checksum(snapshot: Snapshot) -> int:
    total = 0
    for name, tensor in sorted(snapshot.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def _encode(snapshot: Snapshot) -> bytes:
    return save({**snapshot, CHECKSUM: torch.tensor(_checksum(snapshot))})


def _decode(content: bytes) -> Snapshot:
    snapshot = load(content)
    expected = snapshot.pop(CHECKSUM, None)
    if expected is None or expected.tolist() != _checksum(snapshot):
        raise ValueError("it fails its checksum")
    return snapshot


def _say(message: str) -> None:
    print(message, file=sys.stderr)
