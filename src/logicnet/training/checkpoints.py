"""The checkpoints of one command: a safetensors file for each of its trainings, in a folder beside the model's."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from logicnet.errors import InputError
from logicnet.io.files import PathLike, replacing

SUFFIX = ".logicnet-checkpoint"
LEAST_WAIT, WAIT_PER_WRITE = 10.0, 50  # seconds, and a multiple of the last write, which so costs 2% at most
_OURS = re.compile(r"(\.[0-9a-f]{8}-)?[0-9a-f]{32}-\d+\.safetensors")  # with the drafts that a kill leaves
Snapshot = dict[str, Tensor]


def fingerprint(value: Any) -> str:
    """A digest of tensors, arrays and plain values, nested in dicts, lists, tuples and dataclasses."""
    digest = hashlib.sha256()

    def add(item: Any) -> None:
        if isinstance(item, Tensor):
            item = item.numpy(force=True)
        elif is_dataclass(item):
            item = [getattr(item, field.name) for field in fields(item)]
        elif isinstance(item, dict):
            item = list(item.items())
        if isinstance(item, np.ndarray):
            digest.update(f"{item.dtype.str}{item.shape}".encode())
            digest.update(np.ascontiguousarray(item).data)
        elif isinstance(item, list | tuple) and not set(map(type, item)) <= {str, int, float}:
            digest.update(f"[{len(item)}]".encode())
            for part in item:
                add(part)
        else:
            digest.update(f"{item!a},".encode())

    add(value)
    return digest.hexdigest()[:32]


class Checkpoints:
    """Nothing is hashed or written until `every` seconds have passed; None chooses the wait from the cost of a write.

    A file is named by the fingerprint of `subject`, so no other work finds it, and by the number of its training.
    With no subject there are no checkpoints.
    """

    def __init__(self, out: PathLike, every: float | None) -> None:
        if every is not None and not every >= 0:
            raise InputError(f"--checkpoint-every should be a number of seconds, or inf for never; got {every}.")
        self.folder, self.every = Path(f"{Path(out).resolve()}{SUFFIX}"), every
        self.subject: Any = None
        self._unwritten: dict[int, Snapshot] = {}
        self._next = inf
        if os.path.lexists(self.folder) and not self._files() and not self._empty():
            raise InputError(f"{self.folder}: is where checkpoints go, and holds something else. Choose another --out.")

    def _files(self) -> list[Path]:
        found = self.folder.glob("*.safetensors") if os.path.isdir(self.folder) else ()
        return [path for path in found if _OURS.fullmatch(path.name)]

    def _empty(self) -> bool:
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
            snapshot = load(self._path(stage).read_bytes())
        except FileNotFoundError:
            if stage == 0 and not any(self._name in path.name for path in self._files()):
                _say(
                    f"{self.folder} is from other data, rules, options or another version, so training starts afresh. "
                    "It will be removed when the model is saved."
                )
            return None
        except (OSError, SafetensorError) as error:
            _say(f"{self._path(stage)} cannot be read ({error}), so that part is trained again.")
            return None
        if stage == 0:
            _say(f"Resuming from {self.folder}.")
        return snapshot

    def offer(self, stage: int, take: Callable[[], Snapshot], finished: bool) -> None:
        """Write a snapshot if it is time. That of a `finished` training waits in memory until then."""
        started = time.monotonic()
        due = started >= self._next
        if due or finished and self._next < inf:
            self._unwritten[stage] = {
                name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
                for name, tensor in take().items()
            }
        if not due:
            return
        try:
            for number in sorted(self._unwritten):
                with replacing(self._path(number)) as draft, open(draft, "wb") as stream:
                    stream.write(save(self._unwritten.pop(number)))
                    stream.flush()
                    os.fsync(stream.fileno())
        except (InputError, OSError) as error:
            _say(f"{error} Training goes on without checkpoints.")
            self.every, self._unwritten = inf, {}
        self._wait(time.monotonic() - started)

    def _wait(self, spent: float) -> None:
        self._next = time.monotonic() + (max(LEAST_WAIT, WAIT_PER_WRITE * spent) if self.every is None else self.every)

    def remove(self) -> None:
        """Delete every checkpoint in the folder, and the folder unless it holds anything else."""
        with suppress(OSError):
            for path in self._files():
                path.unlink()
            self.folder.rmdir()


def _say(message: str) -> None:
    print(message, file=sys.stderr)
