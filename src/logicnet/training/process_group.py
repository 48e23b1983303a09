"""Joining the other processes of a launcher, and leaving together with one message when any of them fails."""

import gc
import json
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from torch import distributed

from logicnet.errors import InputError, Option
from logicnet.training.launch import Launch

GRACE = 2.0  # seconds that a process which has failed waits for the others to hear why
CLEAN_UP = 0.1  # seconds that Gloo's threads get to free the last exchange's tensors


@contextmanager
def process_group(launch: Launch, spell_option: Callable[[Option], str]) -> Iterator[None]:
    """The default group, over Gloo, inside the block.

    A process that fails leaves its message and closes its connections, which stops the others. All then exit.
    """
    try:
        store = next(distributed.rendezvous("env://", launch.rank, launch.count))[0]
    except distributed.DistError as error:
        raise InputError(f"The {launch.count} processes did not meet: {str(error).splitlines()[0]}") from error
    # torchrun keeps its store when it restarts the processes.
    store = distributed.PrefixStore(f"logicnet {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    distributed.init_process_group("gloo", store=store, rank=launch.rank, world_size=launch.count)
    try:
        yield
    except InputError as error:
        status = 2
        message = error.message.spelled(spell_option)
        if launch.rank:
            message += f" (Reported by process {launch.rank}.)"
    except Exception as error:
        status = 1
        if _is_lost_connection(error):
            message = f"Another process stopped. Run the same command to resume. ({error})"
        else:
            traceback.print_exc()
            message = f"Process {launch.rank} failed with {error!r}."
    else:
        _leave_group()
        return
    with suppress(distributed.DistError):  # the first message to be left is the cause of the others
        message, status = json.loads(store.compare_set("error", "", json.dumps([message, status])))
    # Out here the error has let go of DDP, which would keep the connections open.
    gc.collect()
    _leave_group()
    _report(store, launch, message)
    raise SystemExit(status)


def _leave_group() -> None:
    # A thread of Gloo's needs the GIL to free the last tensor, and torch may hold it while joining that thread.
    time.sleep(CLEAN_UP)
    distributed.destroy_process_group()


def _is_lost_connection(error: Exception) -> bool:
    # Gloo has no error class: torch raises a plain RuntimeError that names Gloo's source file.
    return isinstance(error, distributed.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error))


def _report(store: "distributed.Store", launch: Launch, message: str) -> None:
    """Print once on each machine, and give the others time to: when a process exits, the launcher ends them all."""
    first_on_machine = True
    with suppress(distributed.DistError):
        first_on_machine = store.add(f"machine {os.environ.get('GROUP_RANK') or platform.node()}", 1) == 1
    if first_on_machine:
        print(f"error: {message}", file=sys.stderr, flush=True)
    with suppress(distributed.DistError):
        store.add("heard", 1)
        _wait_for(store, "heard", launch.count)
        store.add("left", 1)
        if launch.rank == 0:  # it may hold the store, so it leaves last
            _wait_for(store, "left", launch.count)


def _wait_for(store: "distributed.Store", counter: str, count: int) -> None:
    deadline = time.monotonic() + GRACE
    while store.add(counter, 0) < count and time.monotonic() < deadline:
        time.sleep(0.02)
