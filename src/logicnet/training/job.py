"""The setting of one command's trainings: its device, the processes that share the work, and its checkpoints."""

import gc
import json
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cached_property
from typing import Any

import torch
from safetensors.torch import load, save
from torch import distributed

from logicnet import __version__
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.model_folder import check_destination
from logicnet.training.checkpoints import Checkpoints, Snapshot, fingerprint
from logicnet.training.launch import Launch

GRACE = 2.0  # seconds that a process which has failed waits for the others to hear why


class Job:
    """`Job("cuda")` is one process with no checkpoints; `started` makes the job of a command.

    Every process must make the same calls in the same order. A resumed run makes them again from the start, and its
    trainings, counted in that order, pick up where they were.
    """

    def __init__(
        self, device: str | torch.device | None = None, launch: Launch | None = None, kept: Checkpoints | None = None
    ) -> None:
        self.launch, self.checkpoints = launch or Launch(), kept
        self.device = _device(device, self.launch)
        self._stage, self._resuming = -1, True

    @property
    def first(self) -> bool:
        """Whether this is the process that writes and prints."""
        return self.launch.rank == 0

    @cached_property
    def group(self) -> "distributed.ProcessGroup | None":
        """Where gradients are exchanged. None is the default group, whose Gloo carries everything else."""
        nccl = self.device.type == "cuda" and distributed.is_nccl_available()
        return distributed.new_group(backend="nccl") if nccl else None

    def identify(self, data: Any, start: Any = None) -> None:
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

    def agreed(self, value: Any) -> Any:
        """The first process's `value`, which is JSON. Decide on this where rounding could part the processes."""
        return value if self.launch.count == 1 else json.loads(self._sent(json.dumps(value).encode()))

    def _sent(self, content: bytes) -> bytes:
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
        snapshot = self.checkpoints.read(self._stage) if self.checkpoints and self._resuming else None
        self._resuming = snapshot is not None
        if self.launch.count > 1 and (content := self._sent(save(snapshot) if snapshot else b"")):
            return snapshot or load(content)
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
    module, index = getattr(torch, device.type, None), launch.local if device.index is None else device.index
    found = module.device_count() if module and module.is_available() else 0
    if index >= found:
        raise InputError(
            f'There is no device "{device.type}:{index}": torch {torch.__version__} finds {found or "none"} of that '
            f"kind. Give --device cpu{', or start one process for each' * (found > 0 and launch.count > 1)}."
        )
    return torch.device(device.type, index)


@contextmanager
def started(out: PathLike, device: str | None = None, checkpoint_every: float | None = None) -> Iterator[Job]:
    """The job of a program that saves a model in `out`, with the processes that a launcher started for it.

    Read, train and save inside the block, and save only if `job.first`. The others' printing is dropped. The
    checkpoints are removed if the block ends without an error.
    """
    launch, checkpoints = Launch.read(), None
    with ExitStack() as stack:
        if launch.count > 1:
            stack.enter_context(_joined(launch))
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


@contextmanager
def _joined(launch: Launch) -> Iterator[None]:
    """A process that fails leaves its message and closes its connections, which stops the others. All then exit."""
    try:
        store = next(distributed.rendezvous("env://", launch.rank, launch.count))[0]
    except distributed.DistError as error:
        raise InputError(f"The {launch.count} processes did not meet: {str(error).splitlines()[0]}") from error
    # torchrun keeps its store when it restarts the processes.
    store = distributed.PrefixStore(f"logicnet {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    distributed.init_process_group("gloo", store=store, rank=launch.rank, world_size=launch.count)
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError):
            message = f"{error} (Reported by process {launch.rank}.)" if launch.rank else str(error)
        elif isinstance(error, distributed.DistError) or isinstance(error, RuntimeError) and "gloo" in str(error):
            message = f"Another process stopped. Run the same command to resume. ({error})"
        else:
            traceback.print_exc()
            message = f"Process {launch.rank} failed with {error!r}."
        status = 2 if isinstance(error, InputError) else 1
    else:
        distributed.destroy_process_group()
        return
    with suppress(distributed.DistError):
        message, status = json.loads(store.compare_set("error", "", json.dumps([message, status])))
    # Out here the error has let go of DDP, which would keep the connections open.
    gc.collect()
    distributed.destroy_process_group()
    _report(store, launch, message)
    raise SystemExit(status)


def _report(store: "distributed.Store", launch: Launch, message: str) -> None:
    """Print once on each machine, and give the others time to: when a process exits, the launcher ends them all."""
    first = True
    with suppress(distributed.DistError):
        first = store.add(f"machine {os.environ.get('GROUP_RANK') or platform.node()}", 1) == 1
    if first:
        print(f"error: {message}", file=sys.stderr, flush=True)
    with suppress(distributed.DistError):
        # The first process may hold the store, so it leaves last.
        for turn, enough in ("heard", launch.count), ("left", launch.count * (launch.rank == 0)):
            count, deadline = store.add(turn, 1), time.monotonic() + GRACE
            while count < enough and time.monotonic() < deadline:
                time.sleep(0.02)
                count = store.add(turn, 0)
