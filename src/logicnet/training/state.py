"""Where a training stands between two steps, and how that is put into tensors and taken out again."""

import json
import time
from collections import defaultdict, deque
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor, nn

from logicnet.training.checkpoints import Snapshot


@dataclass
class History:
    """The mean loss and the validation score of each epoch, and the epoch whose weights were kept."""

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0.0


class State:
    """`number` steps are done, `first` of them before this epoch, whose losses add up to `total`.

    `waiting` holds the batches that are drawn and not yet taken, and `best` the weights to keep.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, averages: list[Tensor]) -> None:
        self.model, self.optimizer, self.averages = model, optimizer, averages
        self.history, self.number, self.first, self.finished = History(), 0, 0, False
        self.total, self.waiting, self.best = torch.zeros(()), deque[Tensor](), dict[str, Tensor]()
        self._device, self._started = optimizer.param_groups[0]["params"][0].device, time.perf_counter()

    def close_epoch(self) -> float:
        """Record the epoch's mean loss, and give it."""
        self.history.losses.append(float(self.total) / max(self.number - self.first, 1))
        self.total, self.first = torch.zeros(()), self.number
        return self.history.losses[-1]

    def finish(self) -> None:
        """Give the model the weights to keep."""
        if self.best:
            self.model.load_state_dict(self.best)
        self.finished, self.history.seconds = True, time.perf_counter() - self._started

    def snapshot(self) -> Snapshot:
        """Once finished, only what later work can see: the weights, the history and the random state."""
        history = asdict(self.history) | {"seconds": time.perf_counter() - self._started}
        facts = {"history": history, "number": self.number, "first": self.first, "finished": self.finished}
        random = {"cpu": torch.get_rng_state()}
        if self._device.type != "cpu":
            random["device"] = torch.get_device_module(self._device).get_rng_state(self._device)
        loop = {"json": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8), "total": self.total}
        parts = {"loop": loop, "random": random, "model": self.model.state_dict()}
        if not self.finished:
            loop["rows"] = torch.cat([*self.waiting] or [torch.zeros(0)])
            loop["sizes"] = torch.tensor([rows.shape[0] for rows in self.waiting])
            parts |= {"best": self.best, "averages": {str(i): average for i, average in enumerate(self.averages)}}
            parts |= {str(i): moments for i, moments in self.optimizer.state_dict()["state"].items()}
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, snapshot: Snapshot) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in snapshot.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor.clone()  # kernels may round differently on memory that is not aligned
        loop, facts = parts["loop"], json.loads(snapshot["loop/json"].numpy().tobytes())
        self.history, self.total, self.best = History(**facts["history"]), loop["total"], parts["best"]
        self.number, self.first, self.finished = facts["number"], facts["first"], facts["finished"]
        self._started -= self.history.seconds
        self.model.load_state_dict(parts["model"])
        torch.set_rng_state(parts["random"]["cpu"])
        if self._device.type != "cpu":
            torch.get_device_module(self._device).set_rng_state(parts["random"]["device"], self._device)
        if self.finished:
            return
        if sizes := loop["sizes"].tolist():
            self.waiting.extend(loop["rows"].split(sizes))
        for i, average in enumerate(self.averages):
            average.copy_(parts["averages"][str(i)])
        moments = {int(part): tensors for part, tensors in parts.items() if part.isdigit()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
