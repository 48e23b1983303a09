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
    """What a training did.

    Attributes:
        losses: The mean loss of each epoch.
        scores: The validation score of each epoch, if there was one.
        best_epoch: The epoch whose weights were kept, from 0.
        seconds: The time that it took, over all the runs that it was resumed in.
    """

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0.0


class TrainingState:
    """All that the next step depends on.

    Attributes:
        steps: The steps that are done.
        epoch_start: How many of them came before this epoch.
        epoch_loss: The sum of this epoch's losses.
        waiting: The batches that are drawn and not yet taken.
        averages: The moving average of each trainable parameter, or none.
        best: The weights to keep, or none.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, averages: list[Tensor]) -> None:
        self.model = model
        self.optimizer = optimizer
        self.averages = averages
        self.history = History()
        self.steps = 0
        self.epoch_start = 0
        self.epoch_loss = torch.zeros(())
        self.finished = False
        self.waiting: deque[Tensor] = deque()
        self.best: dict[str, Tensor] = {}
        self._device = optimizer.param_groups[0]["params"][0].device
        self._started = time.perf_counter()

    def close_step(self, loss: Tensor) -> None:
        """Count a step and its loss."""
        self.epoch_loss = self.epoch_loss + loss.detach()  # not in place: the loss may lie on another device
        self.steps += 1

    def close_epoch(self) -> float:
        """Record the epoch's mean loss, and give it."""
        mean = float(self.epoch_loss) / max(self.steps - self.epoch_start, 1)
        self.history.losses.append(mean)
        self.epoch_loss = torch.zeros(())
        self.epoch_start = self.steps
        return mean

    def finish(self) -> None:
        """Give the model the weights to keep."""
        if self.best:
            self.model.load_state_dict(self.best)
        self.finished = True
        self.history.seconds = time.perf_counter() - self._started

    def snapshot(self) -> Snapshot:
        """Tensors named "part/name". Once finished, only what later work can see: weights, history, random state."""
        history = asdict(self.history) | {"seconds": time.perf_counter() - self._started}
        facts = {"history": history, "number": self.steps, "first": self.epoch_start, "finished": self.finished}
        loop = {
            "json": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8),
            "total": self.epoch_loss,
        }
        random = {"cpu": torch.get_rng_state()}
        if self._device.type != "cpu":
            random["device"] = torch.get_device_module(self._device).get_rng_state(self._device)
        parts = {"loop": loop, "random": random, "model": self.model.state_dict()}
        if not self.finished:
            loop["rows"] = torch.cat(list(self.waiting) or [torch.zeros(0)])
            loop["sizes"] = torch.tensor([rows.shape[0] for rows in self.waiting])
            parts["best"] = self.best
            parts["averages"] = {str(number): average for number, average in enumerate(self.averages)}
            for number, moments in self.optimizer.state_dict()["state"].items():
                parts[str(number)] = moments
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from what `snapshot` gave."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in snapshot.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor.clone()  # kernels may round differently on memory that is not aligned
        loop = parts["loop"]
        facts = json.loads(loop["json"].numpy().tobytes())
        self.history = History(**facts["history"])
        self.steps = facts["number"]
        self.epoch_start = facts["first"]
        self.finished = facts["finished"]
        self.epoch_loss = loop["total"]
        self.best = parts["best"]
        self._started -= self.history.seconds
        self.model.load_state_dict(parts["model"])
        torch.set_rng_state(parts["random"]["cpu"])
        if self._device.type != "cpu":
            torch.get_device_module(self._device).set_rng_state(parts["random"]["device"], self._device)
        if self.finished:
            return
        if sizes := loop["sizes"].tolist():
            self.waiting.extend(loop["rows"].split(sizes))
        for number, average in enumerate(self.averages):
            average.copy_(parts["averages"][str(number)])
        moments = {int(part): tensors for part, tensors in parts.items() if part.isdigit()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
