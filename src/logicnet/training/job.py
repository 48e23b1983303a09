"""The setting of one command's trainings: its device, the processes that share the work, and its checkpoints."""

import json
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cached_property
from typing import TypeVar

import torch
from safetensors.torch import load, save
from torch import distributed

from logicnet._version import __version__
from logicnet.errors import InputError, Message, Option
from logicnet.io.files import PathLike
from logicnet.io.model_folder import check_destination
from logicnet.training.checkpoints import Checkpoints, Snapshot, fingerprint
from logicnet.training.launch import Launch
from logicnet.training.process_group import process_group

Json = TypeVar("Json")


class Job:
    """`Job("cuda")` is one process with no checkpoints; `started` makes the job of a command.

    Every process must make the same calls in the same order. A resumed run makes them again from the start, and its
    trainings, counted in that order, pick up where they were.

    Args:
        device: "cpu", "cuda" or "cuda:N". By default the CPU, or under a launcher this process's GPU if it has one.
        launch: The processes.
        kept: Where checkpoints go.

    >>> Job().device
    device(type='cpu')
    """

    def __init__(
        self, device: str | torch.device | None = None, launch: Launch | None = None, kept: Checkpoints | None = None
    ) -> None:
        self.launch = launch or Launch()
        self.checkpoints = kept
        self.device = _device(device, self.launch)
        self._stage = -1
        self._resuming = True

    @property
    def first(self) -> bool:
        """Whether this is the process that writes and prints."""
        return self.launch.rank == 0

    @cached_property
    def group(self) -> "distributed.ProcessGroup | None":
        """Where gradients are exchanged. None is the default group, whose Gloo carries everything else."""
        if self.device.type == "cuda" and distributed.is_nccl_available():
            return distributed.new_group(backend="nccl")
        return None

    def identify(self, data: object, start: object = None) -> None:
        """Name all that the trainings depend on, in values that `fingerprint` reads and that do not change afterwards.

        `data` must be the same in every process. `start`, such as random weights, may round differently in each.
        """
        data = data, self.device.type, __version__, torch.__version__
        if self.checkpoints:
            self.checkpoints.subject = data, start
        if self.launch.count > 1 and (own := fingerprint(data)) != self.agreed(own):
            raise InputError(
                f"Process {self.launch.rank} has other data, rules, options, devices or versions of logicnet and torch "
                "than process 0. Give every machine the same files and the same command."
            )

    def agreed(self, value: Json) -> Json:
        """The first process's `value`, which is JSON. Decide on this where rounding could part the processes."""
        if self.launch.count == 1:
            return value
        return json.loads(self._broadcast(json.dumps(value).encode()))

    def _broadcast(self, content: bytes) -> bytes:
        """The first process's bytes. torch's own `broadcast_object_list` would unpickle them."""
        size = torch.tensor(len(content))
        distributed.broadcast(size, 0)
        if not size:
            return b""
        buffer = bytearray(content if self.first else int(size))
        distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)

    def begin(self) -> Snapshot | None:
        """Start the next training, and give the snapshot to go on from. No process but the first needs the file."""
        self._stage += 1
        snapshot = None
        if self.checkpoints and self._resuming:
            snapshot = self.checkpoints.read(self._stage)
        self._resuming = snapshot is not None  # once a training starts afresh, later checkpoints are stale
        if self.launch.count > 1:
            content = self._broadcast(save(snapshot) if snapshot else b"")
            if content and not self.first:
                snapshot = load(content)
        return snapshot

    def offer(self, take: Callable[[], Snapshot], finished: bool = False) -> None:
        """Let a checkpoint be taken of the training that has begun, if one is due."""
        if self.checkpoints:
            self.checkpoints.offer(self._stage, take, finished)


def _device(asked: str | torch.device | None, launch: Launch) -> torch.device:
    """Under a launcher, each process of a machine takes the GPU with its own number."""
    if asked is None:
        asked = "cuda" if launch.gpu and torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(str(asked).lower().replace("gpu", "cuda"))
    except RuntimeError:
        raise InputError(f'"{asked}" is not a device. Give cpu, cuda, or cuda:1 for the second GPU.') from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.index is not None and launch.count > 1:
        raise InputError(
            f'Each process takes its own GPU, so give "{device.type}", not "{asked}". Choose the GPUs with '
            "CUDA_VISIBLE_DEVICES."
        )
    index = launch.local if device.index is None else device.index
    module = getattr(torch, device.type, None)
    found = module.device_count() if module and module.is_available() else 0
    if index >= found:
        alternative = ", or start one process for each" if found and launch.count > 1 else ""
        raise InputError(
            f'There is no device "{device.type}:{index}": torch {torch.__version__} finds {found or "none"} of that '
            "kind.",
            hint=Message("Give ", Option("device", "cpu"), f"{alternative}."),
        )
    return torch.device(device.type, index)


@contextmanager
def started(
    out: PathLike,
    device: str | None = None,
    checkpoint_every: float | None = None,
    *,
    spell_option: Callable[[Option], str] = str,
) -> Iterator[Job]:
    """The job of a program that saves a model in `out`, with the processes that a launcher started for it.

    Read, train and save inside the block, and save only if `job.first`. The others' printing is dropped. The
    checkpoints are removed if the block ends without an error.

    Args:
        out: The folder that the model will be saved in. One that holds anything else is refused at once.
        device: As for `Job`.
        checkpoint_every: The seconds between checkpoints, `inf` for none, or None for 10 or more.
        spell_option: How the error that stops several processes names an option.
    """
    launch = Launch.read()
    checkpoints = None
    with ExitStack() as stack:
        if launch.count > 1:
            stack.enter_context(process_group(launch, spell_option))
        if launch.rank == 0:
            check_destination(out)
            checkpoints = Checkpoints(out, checkpoint_every)
        else:
            nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        job = Job(device, launch, checkpoints)
        if job.device.type == "cuda":
            stack.enter_context(torch.cuda.device(job.device))
        if launch.count > 1:
            where = f"Only the first, on {platform.node()}, keeps checkpoints and saves the model."
            print(f"Training in {launch.count} processes on {job.device.type}. {where}", file=sys.stderr)
        elif job.device.type != "cpu":
            print(f"Training on {job.device}.", file=sys.stderr)
        yield job
        if checkpoints:
            checkpoints.remove()
