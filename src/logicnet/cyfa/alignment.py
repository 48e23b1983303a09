"""CyFA: a readout trained by gradient, and a calibration matrix aligned to the class prototypes every few steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.cyfa.closed_form import judged
from logicnet.cyfa.head import Alignment, Fit, Head, blocks
from logicnet.cyfa.targets import Targets
from logicnet.training.loop import Settings, Step, train


def project(features: Tensor, prototypes: Tensor) -> Tensor:
    """The part of each row that lies in the span of the prototypes."""
    return features @ torch.linalg.pinv(prototypes) @ prototypes


def projection_energy(features: Tensor, prototypes: Tensor) -> float:
    """The share of the features' squared length that lies in the span of the prototypes."""
    return float(project(features, prototypes).square().sum() / features.square().sum().clamp(min=1e-30))


def alignment_loss(features: Tensor, prototypes: Tensor, settings: Alignment) -> Tensor:
    """1 - the cosine to the nearest prototype, or the mean squared distance from their span.

    A temperature replaces the nearest prototype by a softmax over all of them. Only the prototypes are held
    constant: the original sample code detaches the features too, which leaves no gradient at all.
    """
    prototypes = prototypes.detach()
    if settings.metric == "mse":
        return functional.mse_loss(features, project(features, prototypes))
    cosines = functional.normalize(features) @ functional.normalize(prototypes).T
    if settings.temperature is None:
        return 1 - cosines.amax(1).mean()
    return 1 - ((cosines / settings.temperature).softmax(1) * cosines).sum(1).mean()


def _layer_norm(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[1:])


class Trainer:
    """One run of the method on cached features [rows, d], which follow the rows of `targets`.

    To update a backbone now and then, pass it with `embed`, which computes the features of some rows afresh.
    """

    def __init__(
        self,
        features: np.ndarray,
        targets: Targets,
        settings: Alignment,
        backbone: nn.Module | None = None,
        embed: Callable[[np.ndarray], Tensor] | None = None,
    ) -> None:
        self.targets, self.settings, self.embed = targets, settings, embed
        self.calibration = nn.Linear(features.shape[1], settings.width, bias=False)
        self.readout = nn.Linear(settings.width, targets.width)
        self.model = nn.ModuleList([self.calibration, self.readout])
        groups = [
            {"params": self.calibration.parameters(), "lr": settings.calibration_rate},
            {"params": self.readout.parameters(), "lr": settings.readout_rate},
        ]
        if backbone is not None:
            self.model.append(backbone)
            groups.append({"params": backbone.requires_grad_().parameters(), "lr": settings.backbone_rate})
        # Adam leaves alone whatever has no gradient, so one optimiser serves all three kinds of step.
        self.optimizer = torch.optim.Adam(groups)
        self.watched = judged(np.arange(targets.train), targets.width)
        self.energy: dict[float, float] = {}
        self.aligned_steps: list[int] = []
        self.steps = 0
        self._cache(torch.from_numpy(features))

    def _cache(self, features: Tensor) -> None:
        self.features = _layer_norm(features)
        sums, counts = torch.zeros(self.targets.width, features.shape[1]), torch.zeros(self.targets.width)
        for rows in blocks(self.targets.train, self.targets.width):
            members = torch.from_numpy(self.targets.indicators(rows) == 1).float()
            sums, counts = sums + members.T @ self.features[rows], counts + members.sum(0)
        self.class_means = (sums / counts[:, None])[counts > 0]

    def prototypes(self) -> Tensor:
        """The mean calibrated feature of each class. The calibration is linear, so the rows need not be visited."""
        return self.calibration(self.class_means)

    def _loss(self, step: Step) -> Tensor:
        calibrated = self.calibration(self.features[step.rows])
        if self.settings.schedule == "periodic":
            calibrated = calibrated.detach()
        return self.targets.loss(self.readout(calibrated), step.rows.numpy())

    def _after_step(self, step: Step) -> None:
        settings, done = self.settings, step.number + 1
        if settings.weight and done >= settings.warmup and (done - settings.warmup) % settings.period == 0:
            self.optimizer.zero_grad()
            loss = alignment_loss(self.calibration(self.features[step.rows]), self.prototypes(), settings)
            (settings.weight * loss).backward()
            self.optimizer.step()
            self.aligned_steps.append(done)
        if self.embed and settings.backbone_period and done % settings.backbone_period == 0:
            self.optimizer.zero_grad()
            logits = self.readout(self.calibration(_layer_norm(self.embed(step.rows.numpy()))))
            self.targets.loss(logits, step.rows.numpy()).backward(inputs=list(self.model[2].parameters()))
            self.optimizer.step()
            with torch.no_grad():
                self._cache(self.embed(np.arange(len(self.features))))
        self.steps = done

    @torch.no_grad()
    def _record_energy(self, epoch: int = 0) -> None:
        self.energy[self.steps] = projection_energy(self.calibration(self.features[self.watched]), self.prototypes())

    def run(self, progress: bool = False) -> Fit:
        """Train for all the epochs, and keep the one with the best validation accuracy, or else the last."""
        settings, targets = self.settings, self.targets
        validation = judged(np.arange(targets.train, len(self.features)), targets.width)

        def accuracy() -> float:
            return targets.accuracy(self.readout(self.calibration(self.features[validation])).numpy(), validation)

        self._record_energy()
        history = train(
            self.model,
            self._loss,
            targets.train,
            Settings(settings.epochs, settings.batch_size, patience=settings.epochs, progress=progress),
            accuracy if len(validation) else None,
            optimizer=self.optimizer,
            after_step=self._after_step,
            after_epoch=self._record_energy,
        )
        arrays = [p.detach().numpy().T for p in (self.calibration.weight, self.readout.weight, self.readout.bias)]
        head = Head("layer", np.zeros(len(arrays[0]), np.float32), *arrays)
        best = history.scores[history.best_epoch] if history.scores else float("nan")
        steps, energy = list(self.energy), list(self.energy.values())
        return Fit(head, "cyfa", np.zeros(0), best, energy, steps, steps[history.best_epoch + 1], self.aligned_steps)
