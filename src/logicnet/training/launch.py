"""What a launcher told this process about the others. It loads no torch."""

import os
from dataclasses import dataclass

from logicnet.errors import InputError

# The variables of torchrun, and of the two kinds of MPI through which Accelerate starts processes on CPUs.
_VARIABLES = (
    ("WORLD_SIZE", "RANK", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
)


@dataclass(frozen=True)
class Launch:
    """This is process `rank` of `count`, and number `local` on its machine. `gpu` is whether to use one, if any."""

    count: int = 1
    rank: int = 0
    local: int = 0
    gpu: bool = False

    @classmethod
    def read(cls) -> "Launch":
        """What the environment says. With no launcher, that is one process."""
        accelerate_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower()
        for names in _VARIABLES:
            if not all(name in os.environ for name in (*names[:2], "MASTER_ADDR", "MASTER_PORT")):
                continue
            values = [os.environ.get(name, "0") for name in names]
            if not all(map(str.isdecimal, values)) or int(values[1]) >= int(values[0]):
                raise InputError(f"The variables {', '.join(names)} do not describe a process: {values}.")
            count, rank, local = map(int, values)
            return cls(count, rank, local, gpu=accelerate_cpu != "true")
        return cls(gpu=accelerate_cpu == "false")


def refuse_several(command: str) -> None:
    """Stop a command that would do and write everything once in each process. One on each machine says why."""
    launch = Launch.read()
    if launch.local:
        raise SystemExit
    if launch.count > 1:
        raise InputError(
            f'"logicnet {command}" runs in one process, and {launch.count} were started. Run it without a launcher: '
            'only "fit" and "kbqa fit" share their training.'
        )
